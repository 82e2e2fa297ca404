"""Carrying every dtype through the kernels, bit for bit."""

from __future__ import annotations

import functools
from typing import Any, Callable

import torch
import triton
import triton.language as tl
from torch import Tensor

from ..._checks.values import Scalar
from ..._runtime.launch import INTERPRETED

_TRUNCATES_BF16 = tl.constexpr(INTERPRETED)
_INTEGER_OF_SIZE = {1: torch.int8, 2: torch.int16, 4: torch.int32, 8: torch.int64}

# Triton copies these unchanged on every target. Skipping their view saves host time.
_NATIVE = {*_INTEGER_OF_SIZE.values(), torch.float16, torch.bfloat16, torch.float32, torch.float64}


def movable(x: Tensor) -> Tensor:
    """Return `x`, or its bits, in a dtype that Triton loads and stores exactly.

    A pending conjugation or negation is applied to a copy, so read strides from the result.
    """
    if x.dtype not in _NATIVE:
        return as_integers(x)
    return x.resolve_neg() if x.is_neg() else x


def as_integers(x: Tensor) -> Tensor:
    return x.resolve_conj().resolve_neg().view(_INTEGER_OF_SIZE[x.itemsize])


def sum_dtype(dtype: torch.dtype) -> torch.dtype:
    return dtype if dtype is torch.float64 else torch.float32


def by_parts(run: Callable[..., Tensor], *operands: Any) -> Tensor:
    """Run on the real parts, then on the imaginary ones: Triton has no 128-bit type."""
    real, imag = (
        run(*(None if x is None else getattr(x, part) for x in operands))
        for part in ("real", "imag")
    )
    return torch.complex(real, imag)


def fill_bits(value: Scalar | None, dtype: torch.dtype) -> int | None:
    """Return the bits of `value` in `dtype`, as a signed integer."""
    return None if value is None else _fill_bits(value, dtype, repr(value))


@functools.lru_cache(maxsize=256)
def _fill_bits(value: Scalar, dtype: torch.dtype, spelling: str) -> int:
    # `spelling` keeps 0.0 and -0.0, which compare equal, apart in the cache.
    return int(as_integers(torch.full((1,), value, dtype=dtype, device="cpu")))


@triton.jit
def from_bits(bits: tl.tensor, like_ptr: tl.tensor) -> tl.tensor:
    """The inverse of `fill_bits`."""
    dtype: tl.constexpr = like_ptr.dtype.element_ty
    return bits.to(tl.core.get_int_dtype(dtype.primitive_bitwidth, True)).to(dtype, bitcast=True)


@triton.jit
def widened(value: tl.tensor) -> tl.tensor:
    """In `sum_dtype`."""
    return value if value.dtype == tl.float64 else value.to(tl.float32)


@triton.jit
def rounded(value: tl.tensor, like_ptr: tl.tensor) -> tl.tensor:
    """To the nearest of the pointer's elements, in the interpreter too."""
    if _TRUNCATES_BF16 and like_ptr.dtype.element_ty == tl.bfloat16:
        bits = value.to(tl.uint32, bitcast=True)
        bits = tl.where(value == value, bits + 0x7FFF + (bits >> 16 & 1), bits)
        value = (bits >> 16).to(tl.uint16).to(tl.bfloat16, bitcast=True)
    return value.to(like_ptr.dtype.element_ty)


@triton.jit
def pad(
    out_ptr: tl.tensor,
    first: tl.tensor,
    count: tl.tensor,
    size: tl.tensor,
    fill: tl.tensor,
    TILE: tl.constexpr,
) -> None:
    """Fill the part of `out[count:size]` that lies in the tile starting at `first`."""
    value = from_bits(fill, out_ptr)
    position = first + tl.arange(0, TILE)
    if (first >= count) & (first + TILE <= size):
        tl.store(out_ptr + position, value)  # unmasked, so that it is vectorised
    elif (first + TILE > count) & (first < size):
        tl.store(out_ptr + position, value, (position >= count) & (position < size))
