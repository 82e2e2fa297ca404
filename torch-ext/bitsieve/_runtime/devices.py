"""Which tensors the kernels take, their GPU's caches, and the cheapest way to allocate there."""

from __future__ import annotations

from collections.abc import Sequence
from functools import cache
from typing import Any, Callable, NamedTuple

import torch
from torch import Tensor

from .._internals import (
    TESTED_TRITONS,
    TRITON,
    current_gpu,
    empty_on_cpu,
    empty_on_gpu,
    shared_memory_limit,
)
from .._symbolic import Sizes, contiguous_strides, later
from .building import building

if HAS_TRITON := bool(TRITON):
    from triton import knobs

INTERPRETED = HAS_TRITON and bool(knobs.runtime.interpret)
NO_TRITON = "GPU tensors need Triton, which is not installed: pip install triton"
# The fast launch keeps each compiled kernel, and starts it without Triton's lookup. It is off on
# ROCm, where Triton also compiles a kernel apart for tensors with large storages.
HAS_FAST_LAUNCH = TRITON in TESTED_TRITONS and not INTERPRETED and torch.version.hip is None


def runs_kernels(value: Any) -> bool:
    """Whether this argument goes to the kernels, and not to the reference.

    The reference takes CPU tensors, except in Triton's interpreter. It also takes anything that is
    not a tensor, for which it raises the error.
    """
    if not isinstance(value, Tensor):
        return False
    if value.is_cuda or value.is_meta:
        return True
    if not value.is_cpu:
        raise NotImplementedError(
            f"tensors must be on a CUDA, ROCm or CPU device, got {value.device}"
        )
    return INTERPRETED


class Caches(NamedTuple):
    """In bytes: a GPU's L2, one SM's L1, and the shared memory that one program may use."""

    l2: int
    l1: int
    shared: int

    def of_l2(self, share: float) -> int:
        """The bytes in this share of L2."""
        return round(share * self.l2)


def caches(beside: Tensor) -> Caches:
    """The cache sizes of the GPU that the tensor is on."""
    return _caches_of(beside.get_device())


@cache
def _caches_of(device: int) -> Caches:
    if device < 0:
        # The interpreter gets an H100's caches, so that it picks the same kernels, and the least
        # shared memory of any GPU.
        return Caches(l2=50 << 20, l1=256 << 10, shared=64 << 10)
    # No GPU reports its L1. On NVIDIA's it is about 29 KiB more than a program's shared memory.
    with building("its driver"):
        shared = shared_memory_limit(device)
    return Caches(
        torch.cuda.get_device_properties(device).L2_cache_size, shared + (29 << 10), shared
    )


def capability(beside: Tensor) -> tuple[int, int]:
    """The compute capability of the tensor's GPU. The interpreter counts as an H100."""
    return _capability_of(beside.get_device())


def _capability_of(device: int) -> tuple[int, int]:
    return torch.cuda.get_device_capability(device) if device >= 0 else (9, 0)


def empty_beside(x: Tensor) -> Callable[[tuple[int, ...], tuple[int, ...], torch.dtype], Tensor]:
    """Return `empty(shape, strides, dtype)` for the type of device that `x` is on.

    For a GPU it allocates on the current one, which `entry` sets.
    """
    if x.is_cuda:
        return empty_on_gpu
    return _empty_on_meta if x.device.type == "meta" else empty_on_cpu


def _empty_on_meta(shape: tuple[int, ...], strides: tuple[int, ...], dtype: torch.dtype) -> Tensor:
    return torch.empty_strided(shape, strides, dtype=dtype, device="meta")


def allocator(
    beside: Tensor, shape: Sequence[int], dtype: torch.dtype
) -> Callable[[Sizes], Tensor]:
    """Return a function of `sizes` that makes a contiguous tensor on the device of `beside`."""
    empty, arguments = empty_beside(beside), later((tuple(shape), contiguous_strides(shape), dtype))
    return lambda sizes: empty(*arguments(sizes))


def on_device(device: int, run: Callable[..., Any], *operands: Any) -> Any:
    """Call `run` with GPU number `device` as the current one. The CPU is -1."""
    if device < 0 or device == current_gpu():
        return run(*operands)
    with torch.cuda.device(device):
        return run(*operands)
