"""Summing rows of values in the order of their targets, with no buffer of the result's size.

A stable sort brings equal targets together in a run, and one lane for each column adds the run up.
Chunks that lie inside one run are summed beforehand, so that a long run is not one long chain.
"""

from __future__ import annotations

import math

import torch
import triton
import triton.language as tl
from torch import Tensor

from ..._runtime import Run, allocator
from ..._runtime.launch import kernel
from ..primitives.flags import as_mask
from ..primitives.layout import Dims, known_multiple, layout_of, offsets
from ..primitives.payload import rounded, sum_dtype
from ..primitives.rows import power_of_two, row_tile, row_tiling, tile_origin, tiles
from ..tuning import SortedRuns
from .walk import Rows, positions, targets

CHUNK = tl.constexpr(SortedRuns.CHUNK)


def prepare_add(values: Tensor, rows: Rows, shape: Dims) -> Run:
    (walk, width, factor), tile = rows, SortedRuns.TILE
    chunks = tiles(walk.n, SortedRuns.CHUNK)
    new_out = allocator(values, shape, values.dtype)
    new_list = allocator(
        values, (walk.n,), torch.int32 if math.prod(shape) < 2**31 else torch.int64
    )
    new_chunk_sums = allocator(values, (chunks, width), sum_dtype(values.dtype))
    list_targets = _list_targets.bind(tiles(walk.n, tile), (*walk,), (tile,)).into(new_list)

    if width >= SortedRuns.ALONE_WIDTH:
        tile = min(power_of_two(width), tile)
    scalars, warps = (layout_of(values), walk.n, width), tiles(tile, SortedRuns.COLUMNS_PER_WARP)
    programs, columns = row_tiling(chunks * width, width, tile)
    sum_chunks = _sum_chunks.bind(programs, scalars, (factor, columns, tile), warps)
    programs, columns = row_tiling(walk.n * width, width, tile)
    sum_runs = _sum_runs.bind(programs, scalars, (factor, columns, tile), warps)

    def run(values: Tensor, index: Tensor) -> Tensor:
        out = new_out().zero_()
        (ordered, order), chunk_sums = list_targets(index).sort(stable=True), new_chunk_sums()
        sum_chunks(values, ordered, order, chunk_sums)
        sum_runs(values, ordered, order, chunk_sums, out)
        return out

    return run


@kernel(unspecialized="n size")
def _list_targets(
    index_ptr: tl.tensor,
    out_ptr: tl.tensor,
    n: tl.tensor,
    index_layout: tl.tuple,
    line_layout: tl.tuple,
    stride: tl.tensor,
    size: tl.tensor,
    TILE: tl.constexpr,
) -> None:
    """The offset of each row's target, or -1, as the key to sort by."""
    position, inside, _ = positions(n, 1, 0, TILE)
    target, valid = targets(index_ptr, position, inside, (index_layout, line_layout, stride, size))
    tl.store(out_ptr + position, tl.where(valid, target, -1), inside)


@triton.jit
def _any(flags: tl.tensor) -> tl.tensor:
    return flags if len(flags.shape) == 0 else tl.max(flags.to(tl.int32)) > 0


@triton.jit
def _target_at(sorted_ptr: tl.tensor, at: tl.tensor, n: tl.tensor) -> tl.tensor:
    return tl.load(sorted_ptr + at, (at >= 0) & (at < n), -1)


@kernel(unspecialized="n")
def _sum_chunks(
    values_ptr: tl.tensor,
    sorted_ptr: tl.tensor,
    order_ptr: tl.tensor,
    chunk_sums_ptr: tl.tensor,
    values_layout: tl.tuple,
    n: tl.tensor,
    width: tl.tensor,
    FACTOR: tl.constexpr,
    COLUMNS: tl.constexpr,
    TILE: tl.constexpr,
) -> None:
    """Sum each chunk whose first and last rows have the same target."""
    width = known_multiple(width, FACTOR)
    chunk, column = row_tile(width, COLUMNS, TILE)
    first = chunk * CHUNK
    target = _target_at(sorted_ptr, first, n)
    is_uniform = (target >= 0) & (target == _target_at(sorted_ptr, first + CHUNK - 1, n))
    if _any(is_uniform):
        wanted = is_uniform & (column < width)
        total = tl.zeros(wanted.shape, chunk_sums_ptr.dtype.element_ty)
        for step in tl.range(CHUNK, loop_unroll_factor=4):
            position = tl.load(order_ptr + first + step, is_uniform, 0) * width + column
            total += tl.load(values_ptr + offsets(position, values_layout), wanted, 0).to(
                total.dtype
            )
        tl.store(chunk_sums_ptr + chunk * width + column, total, wanted)


@kernel(unspecialized="n")
def _sum_runs(
    values_ptr: tl.tensor,
    sorted_ptr: tl.tensor,
    order_ptr: tl.tensor,
    chunk_sums_ptr: tl.tensor,
    out_ptr: tl.tensor,
    values_layout: tl.tuple,
    n: tl.tensor,
    width: tl.tensor,
    FACTOR: tl.constexpr,
    COLUMNS: tl.constexpr,
    TILE: tl.constexpr,
) -> None:
    """The first row of each run adds it up: row by row, with a leap over each whole chunk."""
    width = known_multiple(width, FACTOR)
    at, column = row_tile(width, COLUMNS, TILE)
    if COLUMNS == TILE:  # a thread loads a scalar once, but a 1 x 1 tile once for each column
        at, _ = tile_origin(width, COLUMNS, TILE)
    in_row = column < width
    target = _target_at(sorted_ptr, at, n)
    is_head = (target >= 0) & (target != _target_at(sorted_ptr, at - 1, n))
    total = tl.zeros((TILE // COLUMNS, COLUMNS), chunk_sums_ptr.dtype.element_ty)
    running = is_head
    while _any(running):
        leaps = running & (at % CHUNK == 0) & (_target_at(sorted_ptr, at + CHUNK - 1, n) == target)
        position = tl.load(order_ptr + at, running, 0) * width + column
        steps = as_mask(running & ~leaps & in_row)
        total += tl.load(values_ptr + offsets(position, values_layout), steps, 0).to(total.dtype)
        total += tl.load(chunk_sums_ptr + at // CHUNK * width + column, as_mask(leaps & in_row), 0)
        at += tl.where(leaps, CHUNK, 1)
        running &= _target_at(sorted_ptr, at, n) == target
    total = rounded(total, out_ptr)
    tl.store(out_ptr + known_multiple(target, FACTOR) + column, total, as_mask(is_head & in_row))
