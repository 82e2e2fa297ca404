"""Addressing any strided tensor in place, by its elements' row-major positions.

A layout is `(stride, size, stride, ..., stride)`, innermost dim first. The outermost dim needs no
size. Neighbouring dims that one stride can step through are folded, that is, merged into one.

Triton compiles each argument of 1 as a constant. So a contiguous tensor's `(1,)` gives plain vector
loads, and so does a slice whose sizes and strides are multiples of 16.
"""

from __future__ import annotations

from collections.abc import Sequence
from functools import reduce
from operator import or_

import triton
import triton.language as tl
from torch import Tensor

from ..._symbolic import pinned

Dims = tuple[int, ...]
Layout = tuple[int, ...]

CONTIGUOUS: Layout = (1,)


def layout_of(x: Tensor) -> Layout:
    return CONTIGUOUS if x.is_contiguous() else fold(x.shape, x.stride())


def is_aligned(x: Tensor) -> bool:
    """Whether `x` starts at a multiple of 16 bytes. Triton vectorises no access to it otherwise."""
    return x.data_ptr() % 16 == 0


def fold(shape: Dims, strides: Sequence[int]) -> Layout:
    """The layout of these dims. It drops those of size 1, and merges neighbours where it can."""
    layout: list[int] = []
    dim, span = len(shape), None
    while dim:
        dim -= 1
        if (size := shape[dim]) == 0:
            return CONTIGUOUS
        if size > 1:
            if (stride := strides[dim]) == span:
                layout[-1] *= size
            else:
                layout += stride, size
            span = stride * size
    return tuple(layout[:-1]) or CONTIGUOUS


def fold_pair(shape: Dims, first: Dims, second: Sequence[int]) -> tuple[Layout, Layout]:
    """The layouts of one shape under two sets of strides, for `paired_offsets`.

    If both have several dims, they are folded to the same sizes, so that they share the divisions.
    """
    apart = fold(shape, first), fold(shape, second)
    if len(apart[0]) == 1 or len(apart[1]) == 1:
        return apart
    a: list[int] = []
    b: list[int] = []
    for size, a_stride, b_stride in reversed(list(zip(shape, first, second))):
        if size == 1:
            continue
        if a and a_stride == a[-2] * a[-1] and b_stride == b[-2] * b[-1]:
            a[-1] = b[-1] = a[-1] * size
        else:
            a += a_stride, size
            b += b_stride, size
    return tuple(a[:-1]), tuple(b[:-1])


def common_factor(most: int, width: int, columns: Layout, *row_strides: int) -> int:
    """The largest power of two, up to `most`, that cuts rows into contiguous and aligned blocks.

    A row has `width` columns with the layout `columns`. Each block starts at an offset that is a
    multiple of its length, so a kernel can move it as a vector.
    """
    if columns[0] != 1:
        return 1
    return dividing_all(most, width, *row_strides, *columns[1:3], *columns[4::2])


def dividing_all(most: int, *numbers: int) -> int:
    """The largest power of two that divides all `numbers`, up to the power of two `most`."""
    bits = reduce(or_, numbers) | most
    return pinned(bits & -bits)


@triton.constexpr_function
def integers_of(bits: int, signed: bool) -> tl.dtype:
    return tl.dtype(f"int{bits}" if signed else f"uint{bits}")


@triton.jit
def offsets(position: tl.tensor, layout: tl.tuple) -> tl.tensor:
    """Where the elements at these positions lie, counted in elements from the first."""
    return _offsets(position, layout, layout)


@triton.jit
def paired_offsets(position: tl.tensor, first: tl.tuple, second: tl.tuple) -> tl.tuple:
    """`offsets` in both layouts of a `fold_pair`.

    Both divide by the first's sizes where they can, so the compiler divides only once.
    """
    sizes_from = first if len(first) == len(second) else second
    return offsets(position, first), _offsets(position, second, sizes_from)


@triton.jit
def _offsets(position: tl.tensor, layout: tl.tuple, sizes_from: tl.tuple) -> tl.tensor:
    offset = 0
    for i in tl.static_range(0, len(layout) - 1, 2):
        outer = divide(position, sizes_from[i + 1])
        offset += (position - outer * sizes_from[i + 1]).to(tl.int64) * layout[i]
        position = outer
    return offset + position.to(tl.int64) * layout[len(layout) - 1]


@triton.jit
def divide(a: tl.tensor, b: tl.tensor) -> tl.tensor:
    """`a // b` where neither is negative. An unsigned division takes fewer instructions."""
    signed: tl.constexpr = (a + b).dtype
    unsigned: tl.constexpr = integers_of(signed.primitive_bitwidth, False)
    return (a.to(unsigned) // tl.cast(b, unsigned)).to(signed)


@triton.jit
def unsigned_64(value: tl.tensor) -> tl.tensor:
    """Widen a non-negative value to int64. Two that were int32 multiply in one instruction."""
    value += tl.zeros((), tl.int32)  # A stride of 1 comes as a constant.
    return (value.to(tl.uint32) if value.dtype == tl.int32 else value).to(tl.int64)


@triton.jit
def first_position(TILE: tl.constexpr) -> tl.tensor:
    """Where this program's tile starts, in 64 bits."""
    return tl.program_id(0).to(tl.int64) * TILE


@triton.jit
def narrow(position: tl.tensor, n: tl.tensor) -> tl.tensor:
    """Cast positions among `n` elements to 32 bits if `n` has 32, where division is far cheaper."""
    return position.to((tl.program_id(0) + n).dtype)


@triton.jit
def known_multiple(value: tl.tensor, FACTOR: tl.constexpr) -> tl.tensor:
    """Round down to a multiple of `FACTOR`, which tells the compiler that the result is one.

    Most callers pass a multiple already. By itself, the compiler only looks for multiples of 16.
    """
    return value // FACTOR * FACTOR


@triton.jit
def column_offsets(column: tl.tensor, layout: tl.tuple, FACTOR: tl.constexpr) -> tl.tensor:
    """`offsets`, written so that the compiler sees each `FACTOR` columns as one aligned vector."""
    return known_multiple(offsets(known_multiple(column, FACTOR), layout), FACTOR) + column % FACTOR
