"""Gather along a dim: through shared memory for long last-dim rows, otherwise directly."""

from __future__ import annotations

import math

import torch
import triton
import triton.language as tl
from torch import Tensor

from .._checks import Scalar
from . import tuning
from .launch import INTERPRETED, kernel, power_of_two, tiles
from .layout import Layout, first_position, fold, layout_of, narrow, offsets
from .payload import by_parts, fill_bits, from_bits, movable


def gather(x: Tensor, dim: int, index: Tensor, fill: Scalar | None) -> Tensor:
    if x.dtype == torch.complex128:
        return by_parts(lambda x, fill: gather(x, dim, index, fill), x, fill)
    out = x.new_empty(size=index.shape)
    n = out.numel()
    if n == 0:
        return out
    bits = fill_bits(fill, x.dtype)
    x, shape = movable(x), index.shape or (1,)
    layout, stride, size = lines(x, dim, shape)
    if fill is None and INTERPRETED:  # the interpreter skips device assertions
        _check_range(index, dim, size)

    taken = shape[dim]
    if _is_staged(stride, size, x.itemsize, taken) and math.prod(shape[dim + 1 :]) == 1:
        row = power_of_two(size)
        tile, warps = tuning.STAGED.get(row, tuning.STAGED_LONG)
        segment_length = tuning.STAGED_SEGMENT_ROWS * row
        segments = tiles(taken, segment_length)
        x_rows = (x, fold(shape[:dim], x.stride()[:dim]), size)
        index_rows = (index, fold(shape[:dim], index.stride()[:dim]), index.stride(dim))
        _gather_staged.launch(
            n // taken * segments,
            (*x_rows, *index_rows, movable(out), taken, segments, bits),
            (row, segment_length, tile),
            warps,
        )
    else:
        arguments = (x, layout, stride, size, index, layout_of(index), movable(out), n, bits)
        tile = tuning.GATHER_TILE
        _gather_direct.launch(tiles(n, tile), arguments, (tile,), tuning.GATHER_WARPS)
    return out


def lines(x: Tensor, dim: int, index_shape: tuple[int, ...]) -> tuple[Layout, int, int]:
    """Return where each index's line along `dim` starts in `x`, and a line's stride and size."""
    strides = x.stride() or (1,)
    starts = fold(index_shape or (1,), (*strides[:dim], 0, *strides[dim + 1 :]))
    return starts, strides[dim], (x.shape or (1,))[dim]


def _is_staged(stride: int, size: int, itemsize: int, taken: int) -> bool:
    return (
        stride == 1
        and tuning.STAGED_ABOVE < size <= tuning.STAGED_MAX_BYTES // itemsize
        and taken >= size * tuning.STAGED_MIN_USE
    )


def _check_range(index: Tensor, dim: int, size: int) -> None:
    for extreme in map(int, index.aminmax()):
        if not 0 <= extreme < size:
            raise RuntimeError(
                f"index {extreme} is out of bounds for dimension {dim} with size {size}"
            )


@triton.jit
def load_index(index_ptr: tl.tensor, inside: tl.tensor, size: tl.tensor) -> tl.tuple:
    """Return the indices, and which are both `inside` and in range, judged at full width."""
    index = tl.load(index_ptr, inside, 0)
    return index, inside & (index >= 0) & (index < size)


@triton.jit
def _store(
    out_ptr: tl.tensor, value: tl.tensor, inside: tl.tensor, valid: tl.tensor, fill: tl.tensor
) -> None:
    if fill is None:
        tl.store(out_ptr, value, inside)
        tl.device_assert(valid | ~inside, "gather: index out of bounds")
    else:
        tl.store(out_ptr, tl.where(valid, value, from_bits(fill, out_ptr)), inside)


@kernel(unspecialized="size fill", asserts=True)
def _gather_direct(
    x_ptr: tl.tensor,
    layout: tl.tuple,
    stride: tl.tensor,
    size: tl.tensor,
    index_ptr: tl.tensor,
    index_layout: tl.tuple,
    out_ptr: tl.tensor,
    n: tl.tensor,
    fill: tl.tensor,
    TILE: tl.constexpr,
) -> None:
    first = first_position(TILE)
    position = narrow(first, n) + tl.arange(0, TILE)
    line_ptr = x_ptr + offsets(position, layout)
    index_ptr += offsets(position, index_layout)
    # Only the last tile is masked, so that the others are vectorised whatever `n` is.
    if first + TILE <= n:
        everywhere = tl.full((TILE,), 1, tl.int1)
        _pick(line_ptr, stride, size, index_ptr, out_ptr + position, everywhere, fill)
    else:
        _pick(line_ptr, stride, size, index_ptr, out_ptr + position, position < n, fill)


@triton.jit
def _pick(
    line_ptr: tl.tensor,
    stride: tl.tensor,
    size: tl.tensor,
    index_ptr: tl.tensor,
    out_ptr: tl.tensor,
    inside: tl.tensor,
    fill: tl.tensor,
) -> None:
    index, valid = load_index(index_ptr, inside, size)
    _store(out_ptr, tl.load(line_ptr + index.to(tl.int64) * stride, valid), inside, valid, fill)


@kernel(unspecialized="segments fill", asserts=True)
def _gather_staged(
    x_ptr: tl.tensor,
    rows_layout: tl.tuple,
    size: tl.tensor,
    index_ptr: tl.tensor,
    index_rows_layout: tl.tuple,
    index_stride: tl.tensor,
    out_ptr: tl.tensor,
    taken: tl.tensor,
    segments: tl.tensor,
    fill: tl.tensor,
    ROW: tl.constexpr,
    SEGMENT: tl.constexpr,
    TILE: tl.constexpr,
) -> None:
    row, segment = tl.program_id(0) // segments, tl.program_id(0) % segments
    column = tl.arange(0, ROW)
    staged = tl.load(x_ptr + offsets(row, rows_layout) + column, column < size)
    index_ptr += offsets(row, index_rows_layout)
    out_ptr += row.to(tl.int64) * taken

    first = segment.to(tl.int64) * SEGMENT
    stop = tl.minimum(first + SEGMENT, taken)
    while first < stop:
        at = tl.multiple_of(first, TILE) + tl.arange(0, TILE)
        inside = at < taken
        index, valid = load_index(index_ptr + at * index_stride, inside, size)
        value = tl.gather(staged, tl.where(valid, index, 0).to(tl.int32), 0)
        _store(out_ptr + at, value, inside, valid, fill)
        first += TILE
