"""Summing rows of values in the order of their targets, with no buffer of the result's size.

A stable sort brings equal targets together in a run, and one lane for each column adds the run up.
Chunks that lie inside one run are summed beforehand, so that a long run is not one long chain.
"""

from __future__ import annotations

import torch
import triton
import triton.language as tl
from torch import Tensor

from ..._runtime.launch import kernel, power_of_two, tiles
from .. import tuning
from ..primitives.flags import as_mask
from ..primitives.layout import known_multiple, layout_of, offsets
from ..primitives.payload import rounded, sum_dtype
from ..primitives.rows import row_tile, row_tiling, tile_origin
from .walk import Dims, Walk, positions, targets

CHUNK = tl.constexpr(tuning.RUN_CHUNK)


def add(values: Tensor, index: Tensor, shape: Dims, walk: Walk, width: int, factor: int) -> Tensor:
    """The last three are those of `Geometry.rows`."""
    out = values.new_zeros(shape)
    tile, chunks = tuning.RUN_TILE, tiles(walk.n, tuning.RUN_CHUNK)
    listed = index.new_empty(walk.n, dtype=torch.int32 if out.numel() < 2**31 else torch.int64)
    _list_targets.launch(tiles(walk.n, tile), (index, listed, *walk), (tile,))

    chunk_sums = values.new_empty(chunks, width, dtype=sum_dtype(values.dtype))
    arguments = values, layout_of(values), *listed.sort(stable=True), chunk_sums, walk.n, width
    if width >= tuning.RUN_ALONE_WIDTH:
        tile = min(power_of_two(width), tile)
    warps = tiles(tile, tuning.RUN_COLUMNS_PER_WARP)
    programs, columns = row_tiling(chunks * width, width, tile)
    _sum_chunks.launch(programs, arguments, (factor, columns, tile), warps)
    programs, columns = row_tiling(walk.n * width, width, tile)
    _sum_runs.launch(programs, (*arguments, out), (factor, columns, tile), warps)
    return out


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
    values_layout: tl.tuple,
    sorted_ptr: tl.tensor,
    order_ptr: tl.tensor,
    chunk_sums_ptr: tl.tensor,
    n: tl.tensor,
    width: tl.tensor,
    FACTOR: tl.constexpr,
    COLUMNS: tl.constexpr,
    TILE: tl.constexpr,
) -> None:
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
    values_layout: tl.tuple,
    sorted_ptr: tl.tensor,
    order_ptr: tl.tensor,
    chunk_sums_ptr: tl.tensor,
    n: tl.tensor,
    width: tl.tensor,
    out_ptr: tl.tensor,
    FACTOR: tl.constexpr,
    COLUMNS: tl.constexpr,
    TILE: tl.constexpr,
) -> None:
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
