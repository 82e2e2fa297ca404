"""Reducing rows in the order of their targets: no atomics, and no buffer of the result's size."""

from __future__ import annotations

from typing import Optional

import torch
import triton.language as tl
from torch import Tensor

from ..._runtime import Run, Sizes, allocator
from ..._runtime.launch import Launch, kernel
from ..primitives.flags import as_mask
from ..primitives.layout import narrow
from ..primitives.matrix import at_columns, at_rows
from ..primitives.payload import sum_dtype
from ..primitives.rows import lanes_up_to, tiles
from .folds import Reading, fold_runs, no_row
from .pieces import bind_join, delivery
from .runs import (
    Cut,
    Reduction,
    Tile,
    find_run,
    onto_base,
    store_rows,
    stretch,
    take_turn,
    target_at,
    turns,
)
from .sort import Lines, position_dtype
from .tuning import SortedRuns, Ways

# It takes the source, the starts, the pairs, any base, the result, and any second result.
Reduce = Run[[Tensor, Tensor, Tensor, Optional[Tensor], Tensor, Optional[Tensor]], None]


def is_sparse(lines: Lines) -> bool:
    """Whether so few targets have entries that it pays to fill the result, and visit only those."""
    return lines.size > lines.taken * SortedRuns.TARGETS_PER_ENTRY


def prepare_reduce(like: Tensor, job: Reduction) -> Reduce:
    """Prepare the launches of a fold. The `run` may be given one tensor as both base and result."""
    tile = _tile(job, like.itemsize)
    cut = Cut.of(job, Ways.SHORTEST_CHUNK if tile.ways > 1 else SortedRuns.SHORTEST_CHUNK)
    reduce_runs = _bind_reduce(job, like.dtype, tile, cut)
    if not cut.chunks:
        return lambda sizes, *tensors: reduce_runs(sizes, *tensors, None, None)
    join_pieces, shape = bind_join(job, like.dtype, cut), (cut.chunks, job.width)
    wide, positions = sum_dtype(like.dtype), position_dtype(job.lines.taken, job.lines.size)
    new_pieces = allocator(like, shape, wide)
    new_pairs = allocator(like, (cut.chunks, 2), positions)
    new_seconds = allocator(like, shape, positions if job.fold.keeps_entries else wide)
    in_order = job.in_order

    def run(
        sizes: Sizes,
        source: Tensor,
        starts: Tensor,
        pairs: Tensor,
        base: Tensor | None,
        out: Tensor,
        second_out: Tensor | None,
    ) -> None:
        seconds = None if second_out is None else new_seconds(sizes)
        pairs = new_pairs(sizes) if in_order else pairs
        shared = starts, pairs, base, out, second_out, new_pieces(sizes), seconds
        if out is base:  # Build before any write, so that a failure leaves the base unchanged.
            join_pieces.build(sizes, *shared)
        reduce_runs(sizes, source, *shared)
        join_pieces(sizes, *shared)

    return run


def _tile(job: Reduction, itemsize: int) -> Tile:
    _, taken, size = job.lines
    policy = next(each for each in SortedRuns.TILES if taken >= each.mean_run * size)
    tile = policy.nbytes // max(itemsize, 2)
    if job.source.factor * itemsize < 8:  # Each element then takes a register and a load.
        tile = min(tile, SortedRuns.MOST_SCALARS)
    columns = lanes_up_to(tile, min(max(job.adjacent, SortedRuns.FEWEST_COLUMNS), job.width))
    rows = min(tile // columns, policy.most_runs)
    if job.width * itemsize <= Ways.MOST_BYTES and taken >= Ways.MEAN_RUN * size:
        if job.fold.second is not None:
            return Tile(max(rows // Ways.TWO_TILES.ways, 1), columns, *Ways.TWO_TILES)
        if job.in_order:
            return Tile(max(rows // Ways.IN_ORDER.ways, 1), columns, *Ways.IN_ORDER)
    return Tile(rows, columns, policy.unroll)


def _bind_reduce(job: Reduction, dtype: torch.dtype, tile: Tile, cut: Cut) -> Launch:
    (lines, taken, size), source = job.lines, job.source
    is_streamed = min(tile.columns, job.adjacent) * dtype.itemsize >= SortedRuns.STREAMED_BYTES
    by_heads = is_sparse(job.lines) and not job.fills
    runs = lines * (taken if by_heads else size)
    order = turns(runs, cut, tile.rows)
    return _reduce_runs.bind(
        order["down"] * tiles(job.width, tile.columns),
        1,
        **delivery(job, dtype, cut),
        **order,
        source_rows=source.row_layout,
        source_columns=source.column_layout,
        IDENTITY=job.fold.identity_bits(dtype),
        runs=runs,
        LOAD=job.fold.load,
        READING=Reading(source.factor, tile.unroll, tile.ways, is_streamed),
        BY_HEADS=by_heads,
        FILLS=job.fills,
        ROWS=tile.rows,
        COLUMNS=tile.columns,
    )


@kernel(
    pointers=8,
    unspecialized="n taken size chunk width alpha second runs chunk_tiles period down",
)
def _reduce_runs(
    source_ptr: tl.tensor,
    starts_ptr: tl.tensor,
    pairs_ptr: tl.tensor,
    base_ptr: tl.tensor,
    out_ptr: tl.tensor,
    second_ptr: tl.tensor,
    pieces_ptr: tl.tensor,
    second_pieces_ptr: tl.tensor,
    n: tl.tensor,
    taken: tl.tensor,
    size: tl.tensor,
    chunk: tl.tensor,
    width: tl.tensor,
    alpha: tl.tensor,
    second: tl.tensor,
    base_rows: tl.tuple,
    base_columns: tl.tuple,
    out_rows: tl.tuple,
    out_columns: tl.tuple,
    source_rows: tl.tuple,
    source_columns: tl.tuple,
    runs: tl.tensor,
    chunk_tiles: tl.tensor,
    period: tl.tensor,
    down: tl.tensor,
    LOAD: tl.constexpr,
    IDENTITY: tl.constexpr,
    COMBINE: tl.constexpr,
    FINISH: tl.constexpr,
    READING: tl.constexpr,
    BY_ENTRY: tl.constexpr,
    IN_ORDER: tl.constexpr,
    FACTOR: tl.constexpr,
    BY_HEADS: tl.constexpr,
    FILLS: tl.constexpr,
    ROWS: tl.constexpr,
    COLUMNS: tl.constexpr,
) -> None:
    """Fold short runs into the result, and the chunks of long runs into pieces.

    Each lane takes a target and finds its run. With `BY_HEADS` it takes a sorted position instead,
    and folds a run only if that position is the run's first. With `IN_ORDER` there are no sorted
    pairs, and `pairs_ptr` is scratch space for each chunk's target, which the join reads too.
    """
    is_chunk, item, left = take_turn(chunk_tiles, period, down, width, ROWS, COLUMNS)
    column, position = left + tl.arange(0, COLUMNS), tl.where(is_chunk, item * chunk, item)
    if is_chunk | BY_HEADS:
        line = (narrow(position, n) // taken).to(tl.int64)
        pair_ptr, exists = pairs_ptr + 2 * (item if IN_ORDER else position), position < n
        if IN_ORDER:
            # The target goes through memory. In registers it would keep the bisection's layout,
            # which would cost every later load a shuffle.
            tl.store(pair_ptr, target_at(starts_ptr, position, exists, size), exists)
            tl.debug_barrier()
        target = tl.load(pair_ptr, exists, size).to(tl.int64)
    else:
        line = (narrow(item, runs) // size).to(tl.int64)
        target = tl.where(item < runs, item - line * size, size)
    row, start, length = find_run(starts_ptr, position, line, target, size, BY_ENTRY)
    is_mine = (target < size) & ((length > chunk) == is_chunk)
    if BY_HEADS:
        is_mine &= is_chunk | (position == start)
    first, count = stretch(is_chunk, position, start, length, chunk)
    is_stored = as_mask(is_mine & ~is_chunk & ((length > 0) | FILLS))

    base = None
    if base_ptr is not None:
        base_ptr, in_row = at_columns(base_ptr, column, width, base_columns, FACTOR)
        base = tl.load(base_ptr + at_rows(row, base_rows, FACTOR), in_row & is_stored[None, :], 0)
    nothing = no_row(IDENTITY, source_ptr, second, second_ptr, starts_ptr)
    source = at_columns(source_ptr, column, width, source_columns, READING.factor)
    if not IN_ORDER:
        source += (pairs_ptr,)
    count = tl.where(is_mine, count, 0)
    total = fold_runs(source, source_rows, first, count, nothing, LOAD, COMBINE, READING)

    if is_chunk:
        store_rows(
            pieces_ptr, total[0], item, is_mine, column, width, (width,), (1,), READING.factor
        )
        if second_ptr is not None:
            store_rows(
                second_pieces_ptr, total[1], item, is_mine, column, width, (width,), (1,), FACTOR
            )
    else:
        total = FINISH(total, length, nothing)
        result = onto_base(total[0], length, base, alpha, out_ptr)
        store_rows(out_ptr, result, row, is_stored, column, width, out_rows, out_columns, FACTOR)
        if second_ptr is not None:
            store_rows(
                second_ptr, total[1], row, is_stored, column, width, out_rows, out_columns, FACTOR
            )
