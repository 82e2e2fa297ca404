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
    return _fold_alike(shape, strides)[0]


@functools.lru_cache(maxsize=1024)
def fold_pair(shape: tuple[int, ...], *strides: tuple[int, ...]) -> list[Layout]:
    """Two layouts for `paired_offsets`. If both need divisions, they get the same sizes."""
    apart = [fold(shape, own) for own in strides]
    return apart if min(map(len, apart)) == 1 else _fold_alike(shape, *strides)


def _fold_alike(shape: tuple[int, ...], *strides: tuple[int, ...]) -> list[Layout]:
    layouts: list[list[int]] = [[] for _ in strides]
    for size, *steps in reversed(list(zip(shape, *strides))):
        if size == 1:
            continue
        joins = all(own and step == own[-2] * own[-1] for own, step in zip(layouts, steps))
        for layout, step in zip(layouts, steps):
            if joins:
                layout[-1] *= size
            else:
                layout += [step, size]
    return [tuple(own[:-1]) if own and 0 not in shape else CONTIGUOUS for own in layouts]


@triton.jit
def offsets(position: tl.tensor, layout: tl.tuple) -> tl.tensor:
    """Where the elements at these positions lie, counted in elements from the first."""
    return _offsets(position, layout, layout)


@triton.jit
def paired_offsets(position: tl.tensor, first: tl.tuple, second: tl.tuple) -> tl.tuple:
    """With both dividing by the first's sizes, the compiler divides only once."""
    sizes_from = first if len(first) == len(second) else second
    return offsets(position, first), _offsets(position, second, sizes_from)


@triton.jit
def _offsets(position: tl.tensor, layout: tl.tuple, sizes_from: tl.tuple) -> tl.tensor:
    offset = 0
    for i in tl.static_range(0, len(layout) - 1, 2):
        outer = _divide(position, sizes_from[i + 1])
        offset += (position - outer * sizes_from[i + 1]).to(tl.int64) * layout[i]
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
