"""Gather: whole rows, a line staged in shared memory, or element by element."""

from __future__ import annotations

import functools
import math
from typing import Any

import torch
import triton
import triton.language as tl
from torch import Tensor

from ..._checks.values import Scalar
from ..._runtime.launch import INTERPRETED, Kernel, kernel, power_of_two, tiles
from .. import tuning
from ..primitives.layout import fold, known_multiple, narrow, offsets, paired_offsets
from ..primitives.payload import by_parts, fill_bits, from_bits, movable
from ..primitives.rows import row_tile
from .walk import Geometry, load_index, positions, targets


def gather(
    x: Tensor, dim: int, index: Tensor, fill: Scalar | None, out: Tensor | None = None
) -> Tensor:
    """`out` is contiguous, has the index's shape, and shares no memory with the operands."""
    dtype, shape = x.dtype, index.shape
    if dtype is torch.complex128:
        result = by_parts(lambda x, fill: gather(x, dim, index, fill), x, fill)
        return result if out is None else out.copy_(result)
    if out is None:
        out = x.new_empty(size=shape)
    if 0 in shape:
        return out
    if INTERPRETED and fill is None:  # the interpreter skips device assertions
        _check_range(index, dim, (x.shape or (1,))[dim])
    x = movable(x)
    path, programs, sizes, constants, warps = _choose_path(
        x.shape or (1,), x.stride() or (1,), x.itemsize, dim, shape or (1,), index.stride() or (1,)
    )
    target, bits = out if x.dtype is dtype else movable(out), fill_bits(fill, dtype)
    path.launch(programs, (x, index, target, bits, *sizes), constants, warps)
    return out


@functools.lru_cache(maxsize=1024)
def _choose_path(*fields: Any) -> tuple[Kernel, int, tuple[Any, ...], tuple[int, ...], int]:
    """Return a kernel, and how to launch it on a `Geometry` with these fields."""
    geometry = _, strides, itemsize, dim, index_shape, index_strides = Geometry(*fields)

    walk, width, factor = geometry.rows()
    if width * itemsize >= tuning.GATHER_ROWS_MIN_BYTES:
        tile = tuning.GATHER_ROWS_TILE[itemsize]
        # Rows that are not aligned lose more at a panel's edges than they gain.
        narrowest = tuning.ROWS_PANEL_MIN_BYTES // itemsize
        panel = geometry.panel(narrowest, tile) if factor * itemsize >= 16 else 0
        columns = min(power_of_two(width), panel or tile)
        programs = tiles(walk.n, tile // columns) * tiles(width, columns)
        return _gather_rows, programs, (*walk, width), (factor, bool(panel), columns, tile), 4

    walk, taken = geometry.walk(), index_shape[dim]
    reuses_lines = (
        walk.stride == 1
        and math.prod(index_shape[dim + 1 :]) == 1
        and taken >= walk.size * tuning.STAGED_MIN_USE
        and walk.n >= walk.size * tuning.STAGED_MIN_LINES
    )
    if reuses_lines and tuning.STAGED_ABOVE < walk.size <= tuning.STAGED_MAX_BYTES // itemsize:
        line = power_of_two(walk.size)
        tile, warps = tuning.STAGED.get(line, tuning.STAGED_LONG)
        segment = tuning.STAGED_SEGMENT_LINES * line
        if walk.n < segment * tuning.STAGED_MIN_LINES:
            segment = line
        segments = tiles(taken, segment)
        lines = fold(index_shape[:dim], strides[:dim]), walk.size
        indices = fold(index_shape[:dim], index_strides[:dim]), index_strides[dim], taken
        sizes = (*lines, *indices, segments)
        return _gather_staged, walk.n // taken * segments, sizes, (line, segment, tile), warps

    if reuses_lines and tuning.STAGED_MAX_BYTES < walk.size * itemsize <= tuning.L1_BYTES:
        tile, warps = tuning.GATHER_FROM_L1
    else:
        divisions = max(len(walk.index_layout), len(walk.line_layout)) // 2
        tile, warps = tuning.GATHER_DIVIDING if divisions > 1 else tuning.GATHER_DIRECT
    programs, inner, panel = geometry.tiling(tile)
    return _gather_direct, programs, (*walk, inner), (panel, tile), warps


def _check_range(index: Tensor, dim: int, size: int) -> None:
    for extreme in map(int, index.aminmax()):
        if not 0 <= extreme < size:
            raise RuntimeError(
                f"index {extreme} is out of bounds for dimension {dim} with size {size}"
            )


@triton.jit
def _store(
    out_ptr: tl.tensor, value: tl.tensor, inside: tl.tensor, valid: tl.tensor, fill: tl.tensor
) -> None:
    if fill is not None:
        value = tl.where(valid, value, from_bits(fill, out_ptr))
    tl.store(out_ptr, value, inside, eviction_policy="evict_first")
    if fill is None:
        tl.device_assert(valid | ~inside, "gather: index out of bounds")


@kernel(unspecialized="fill size", asserts=True)
def _gather_direct(
    x_ptr: tl.tensor,
    index_ptr: tl.tensor,
    out_ptr: tl.tensor,
    fill: tl.tensor,
    n: tl.tensor,
    index_layout: tl.tuple,
    line_layout: tl.tuple,
    stride: tl.tensor,
    size: tl.tensor,
    inner: tl.tensor,
    PANEL: tl.constexpr,
    TILE: tl.constexpr,
) -> None:
    position, inside, is_whole = positions(n, inner, PANEL, TILE)
    at, line = paired_offsets(position, index_layout, line_layout)
    index_ptr, line_ptr = index_ptr + at, x_ptr + line
    # Only edge tiles are masked, so that the others are vectorised whatever the sizes are.
    if is_whole:
        everywhere = tl.full((TILE,), 1, tl.int1)
        _pick(line_ptr, stride, size, index_ptr, out_ptr + position, everywhere, fill)
    else:
        _pick(line_ptr, stride, size, index_ptr, out_ptr + position, inside, fill)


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


@kernel(unspecialized="fill size", asserts=True)
def _gather_rows(
    x_ptr: tl.tensor,
    index_ptr: tl.tensor,
    out_ptr: tl.tensor,
    fill: tl.tensor,
    n: tl.tensor,
    index_layout: tl.tuple,
    line_layout: tl.tuple,
    stride: tl.tensor,
    size: tl.tensor,
    width: tl.tensor,
    FACTOR: tl.constexpr,
    BY_PANELS: tl.constexpr,
    COLUMNS: tl.constexpr,
    TILE: tl.constexpr,
) -> None:
    width = known_multiple(width, FACTOR)
    if BY_PANELS:
        down = (n - 1) // (TILE // COLUMNS) + 1
        row = (tl.program_id(0) % down).to(tl.int64) * (TILE // COLUMNS)
        row += tl.arange(0, TILE // COLUMNS)[:, None]
        column = tl.program_id(0) // down * COLUMNS + tl.arange(0, COLUMNS)[None, :]
    else:
        row, column = row_tile(width, COLUMNS, TILE)
    walk = index_layout, line_layout, stride, size
    source, valid = targets(index_ptr, narrow(row, n), row < n, walk)
    in_row = column < width
    value = tl.load(x_ptr + known_multiple(source, FACTOR) + column, valid & in_row)
    _store(out_ptr + row * width + column, value, (row < n) & in_row, valid, fill)


@kernel(unspecialized="fill segments", asserts=True)
def _gather_staged(
    x_ptr: tl.tensor,
    index_ptr: tl.tensor,
    out_ptr: tl.tensor,
    fill: tl.tensor,
    line_layout: tl.tuple,
    size: tl.tensor,
    index_line_layout: tl.tuple,
    index_stride: tl.tensor,
    taken: tl.tensor,
    segments: tl.tensor,
    LINE: tl.constexpr,
    SEGMENT: tl.constexpr,
    TILE: tl.constexpr,
) -> None:
    line, segment = tl.program_id(0) // segments, tl.program_id(0) % segments
    column = tl.arange(0, LINE)
    staged = tl.load(x_ptr + offsets(line, line_layout) + column, column < size)
    index_ptr += offsets(line, index_line_layout)
    out_ptr += line.to(tl.int64) * taken

    first = segment.to(tl.int64) * SEGMENT
    stop = tl.minimum(first + SEGMENT, taken)
    while first < stop:
        at = tl.multiple_of(first, TILE) + tl.arange(0, TILE)
        inside = at < taken
        index, valid = load_index(index_ptr + at * index_stride, inside, size)
        value = tl.gather(staged, tl.where(valid, index, 0).to(tl.int32), 0)
        _store(out_ptr + at, value, inside, valid, fill)
        first += TILE
