"""Carrying every dtype through the kernels, bit for bit."""

from __future__ import annotations

from typing import Any, Callable, Optional

import torch
import triton
import triton.language as tl
from torch import Tensor

from ..._checks.values import Scalar, scalar_tensor
from ..._runtime import INTERPRETED, Run, Sizes
from ..._symbolic import Outline
from .layout import integers_of

Fills = tuple[Optional[int], Optional[int]]

_TRUNCATES_BF16 = tl.constexpr(INTERPRETED)


def sum_dtype(dtype: torch.dtype) -> torch.dtype:
    """The dtype to add in. A narrow integer's sum is exact in int32, as both wrap around alike."""
    if dtype in (torch.float64, torch.int64):
        return dtype
    return torch.float32 if dtype.is_floating_point or dtype.is_complex else torch.int32


def is_summed_as_copy(dtype: torch.dtype) -> bool:
    """Bool and float8, which the kernels move but do not add."""
    return dtype is torch.bool or (dtype.is_floating_point and dtype.itemsize == 1)


def as_parts(x: Tensor) -> tuple[Tensor, int]:
    """Return `x` as a kernel sees it, and the parts of an element: complex128 is two float64."""
    return (torch.view_as_real(x), 2) if x.dtype is torch.complex128 else (x, 1)


def by_parts(
    prepare: Callable[..., Run[..., Any]], *arguments: Any, join: Callable[..., Any] = torch.complex
) -> Run[..., Any]:
    """Run on the real parts of all complex arguments, then on the imaginary parts, and `join` them.

    Triton has no 128-bit type, and no complex arithmetic.
    """

    def parts(name: str, values: tuple[Any, ...]) -> list[Any]:
        return [getattr(x, name) if _is_complex(x) else x for x in values]

    real, imag = prepare(*parts("real", arguments)), prepare(*parts("imag", arguments))
    return lambda sizes, *operands: join(
        real(sizes, *parts("real", operands)), imag(sizes, *parts("imag", operands))
    )


def _is_complex(x: Any) -> bool:
    return x.is_complex() if isinstance(x, (Tensor, Outline)) else isinstance(x, complex)


def complex_fill(fill: Scalar | None) -> complex | None:
    """Make a fill value complex, so that `by_parts` gives each part its own half of it."""
    return None if fill is None else complex(fill)


def in_float32(
    prepare: Callable[..., Run[..., Any]], data: Tensor, *others: Any, narrows: bool = True
) -> Run[..., Any]:
    """Compute on a float32 copy of each tensor in `data`'s dtype: not every GPU converts float8.

    With `narrows`, the result, or the first of several, is cast back to that dtype.
    """
    dtype = data.dtype

    def widen(values: tuple[Any, ...]) -> list[Any]:
        return [as_float32(x) if getattr(x, "dtype", None) is dtype else x for x in values]

    compute = prepare(*widen((data, *others)))

    def run(sizes: Sizes, *tensors: Tensor | None) -> Any:
        result = compute(sizes, *widen(tensors))
        if not narrows:
            return result
        return (
            result.to(dtype) if isinstance(result, Tensor) else (result[0].to(dtype), *result[1:])
        )

    return run


def as_float32(x: Tensor) -> Tensor:
    """A contiguous copy."""
    return x.to(torch.float32, memory_format=torch.contiguous_format)


def fill_bits(value: Scalar | None, dtype: torch.dtype) -> int | None:
    """Return the bits of `value` in `dtype`, as a signed integer."""
    if value is None or (type(value) is int and value == 0):
        return value
    raw = scalar_tensor(value, dtype, "cpu")[None].view(torch.uint8)
    return int.from_bytes(raw.tolist(), "little", signed=True)


def fill_parts(value: Scalar | None, dtype: torch.dtype) -> Fills:
    """`fill_bits` of the real and imaginary parts for complex128. Else the second is None."""
    if value is None or dtype is not torch.complex128:
        return fill_bits(value, dtype), None
    number = complex(value)
    return fill_bits(number.real, torch.float64), fill_bits(number.imag, torch.float64)


@triton.jit
def from_bits(bits: tl.tensor, like: tl.tensor) -> tl.tensor:
    """The inverse of `fill_bits`, in the dtype of a value or of what a pointer points to."""
    dtype: tl.constexpr = like.dtype.element_ty if like.dtype.is_ptr() else like.dtype
    return bits.to(integers_of(dtype.primitive_bitwidth, True)).to(dtype, bitcast=True)


@triton.jit
def widened(value: tl.tensor) -> tl.tensor:
    """Convert to the dtype that `sum_dtype` names."""
    if value.dtype == tl.bfloat16:  # For a pair, this takes two instructions and a cast three.
        value = (value.to(tl.uint16, bitcast=True).to(tl.uint32) << 16).to(tl.float32, bitcast=True)
    elif value.dtype.primitive_bitwidth < 64:
        value = value.to(tl.float32 if value.dtype.is_floating() else tl.int32)
    return value


@triton.jit
def plus_scaled(base: tl.tensor, value: tl.tensor, factor: tl.tensor) -> tl.tensor:
    """`base + value * factor`, rounded once. `factor` comes from `fill_bits`, or is None for 1."""
    if factor is None:
        total = base + value
    elif value.dtype.is_floating():
        total = tl.fma(value, from_bits(factor, value), base)
    else:
        total = base + value * from_bits(factor, value)
    return total


@triton.jit
def divided(a: tl.tensor, b: tl.tensor) -> tl.tensor:
    """`a / b`, correctly rounded. Triton's own `/` is that only in float64."""
    return a / b if a.dtype == tl.float64 else tl.div_rn(a, b)


@triton.jit
def rounded(value: tl.tensor, like_ptr: tl.tensor) -> tl.tensor:
    """Round to the nearest value of the pointer's dtype. The interpreter would truncate to bf16."""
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
        tl.store(out_ptr + position, value)  # With no mask, the store is vectorised.
    elif (first + TILE > count) & (first < size):
        tl.store(out_ptr + position, value, (position >= count) & (position < size))
