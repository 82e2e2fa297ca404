"""Which tensors the kernels take, and the cheapest way to allocate beside them."""

from __future__ import annotations

from collections.abc import Sequence
from functools import cache, partial
from typing import Any, Callable

import torch
from torch import Tensor

try:
    from triton import knobs

    HAS_TRITON, INTERPRETED = True, bool(knobs.runtime.interpret)
except ImportError:
    HAS_TRITON = INTERPRETED = False

NO_TRITON = "GPU tensors need Triton, which is not installed: pip install triton"
LEAST_SHARED_MEMORY = 64 << 10

# What Inductor's generated code allocates with, in half the time of `new_empty`.
_guards: Any = torch._C._dynamo.guards


def runs_kernels(value: Any) -> bool:
    """False for what the reference takes: CPU tensors, and non-tensors, which it rejects."""
    if not isinstance(value, Tensor):
        return False
    if value.is_cuda or value.is_meta:
        return True
    if not value.is_cpu:
        raise NotImplementedError(
            f"tensors must be on a CUDA, ROCm or CPU device, got {value.device}"
        )
    return INTERPRETED


def shared_memory(beside: Tensor) -> int:
    """The bytes that one program may use on this tensor's GPU."""
    if not beside.is_cuda:
        return LEAST_SHARED_MEMORY
    return _shared_memory(beside.get_device())


@cache
def _shared_memory(device: int) -> int:
    from triton.runtime import driver

    return driver.active.utils.get_device_properties(device)["max_shared_mem"]


def empty_beside(x: Tensor) -> Callable[[tuple[int, ...], tuple[int, ...], torch.dtype], Tensor]:
    """Return `empty(shape, strides, dtype)`. It uses the current GPU, which `entry` sets."""
    return _guards._empty_strided_cuda if x.is_cuda else _guards._empty_strided_cpu


def allocator(beside: Tensor, shape: Sequence[int], dtype: torch.dtype) -> Callable[[], Tensor]:
    """Return a function that makes a new contiguous tensor."""
    return partial(empty_beside(beside), tuple(shape), contiguous_strides(shape), dtype)


def contiguous_strides(shape: Sequence[int]) -> tuple[int, ...]:
    strides, step = (), 1
    for size in shape[::-1]:
        strides = (step, *strides)  # type: ignore[assignment]
        step *= size or 1
    return strides


def on_device(device: int, run: Callable[..., Any], *operands: Any) -> Any:
    """Call `run` with this GPU as the current one. The CPU is -1."""
    if device < 0 or device == torch._C._cuda_getDevice():
        return run(*operands)
    with torch.cuda.device(device):
        return run(*operands)
