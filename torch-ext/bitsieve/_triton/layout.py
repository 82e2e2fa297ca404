"""Addressing any strided tensor in place, by its elements' row-major positions.

A layout is `(stride, size, stride, ..., stride)`, innermost dim first, with neighbours folded
where they are contiguous. Triton makes a constant of each 1, so a contiguous tensor's `(1,)`
compiles to plain vector loads, and so does a slice whose sizes and strides are multiples of 16.
"""

from __future__ import annotations

import functools

import triton
import triton.language as tl
from torch import Tensor

Layout = tuple[int, ...]

CONTIGUOUS: Layout = (1,)


def layout_of(x: Tensor) -> Layout:
    return CONTIGUOUS if x.is_contiguous() else fold(x.shape, x.stride())


@functools.lru_cache(maxsize=1024)
def fold(shape: tuple[int, ...], strides: tuple[int, ...]) -> Layout:
    layout: list[int] = []
    for size, stride in zip(reversed(shape), reversed(strides)):
        if size == 1:
            continue
        if layout and stride == layout[-2] * layout[-1]:
            layout[-1] *= size
        else:
            layout += [stride, size]
    return tuple(layout[:-1]) if layout and 0 not in shape else CONTIGUOUS


@triton.jit
def offsets(position: tl.tensor, layout: tl.tuple) -> tl.tensor:
    """Where the elements at these positions lie, counted in elements from the first."""
    offset = 0
    for i in tl.static_range(0, len(layout) - 1, 2):
        outer = _divide(position, layout[i + 1])
        offset += (position - outer * layout[i + 1]).to(tl.int64) * layout[i]
        position = outer
    return offset + position.to(tl.int64) * layout[len(layout) - 1]


@triton.jit
def _divide(a: tl.tensor, b: tl.tensor) -> tl.tensor:
    """Neither is negative, and an unsigned division takes fewer instructions."""
    signed: tl.constexpr = (a + b).dtype
    unsigned: tl.constexpr = tl.core.get_int_dtype(signed.primitive_bitwidth, False)
    return (a.to(unsigned) // b.to(unsigned)).to(signed)


@triton.jit
def first_position(TILE: tl.constexpr) -> tl.tensor:
    return tl.program_id(0).to(tl.int64) * TILE


@triton.jit
def narrow(position: tl.tensor, n: tl.tensor) -> tl.tensor:
    """Positions among `n` elements, in 32 bits if `n` came in 32 bits: division is far cheaper."""
    return position.to((tl.program_id(0) + n).dtype)


@triton.jit
def known_multiple(value: tl.tensor, FACTOR: tl.constexpr) -> tl.tensor:
    """Tell the compiler of a factor. By itself it only looks for 16."""
    return value // FACTOR * FACTOR
