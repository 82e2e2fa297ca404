"""Which tensors the kernels take, and the cheapest way to allocate beside them."""

from __future__ import annotations

from collections.abc import Sequence
from functools import cache, partial
from typing import Any, Callable

import torch
from torch import Tensor

from .._internals import TRITON, current_gpu, empty_on_cpu, empty_on_gpu, shared_memory_limit

if HAS_TRITON := bool(TRITON):
    from triton import knobs

INTERPRETED = HAS_TRITON and bool(knobs.runtime.interpret)
NO_TRITON = "GPU tensors need Triton, which is not installed: pip install triton"
LEAST_SHARED_MEMORY = 64 << 10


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
    return shared_memory_limit(device)


def empty_beside(x: Tensor) -> Callable[[tuple[int, ...], tuple[int, ...], torch.dtype], Tensor]:
    """Return `empty(shape, strides, dtype)`. It uses the current GPU, which `entry` sets."""
    return empty_on_gpu if x.is_cuda else empty_on_cpu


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
    if device < 0 or device == current_gpu():
        return run(*operands)
    with torch.cuda.device(device):
        return run(*operands)
