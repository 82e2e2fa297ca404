"""Reducing rows in the order of their targets: no atomics, and no buffer of the result's size.

A lane adds up one column of one target's run, row after row. So that a long run is not one long
chain, the positions are cut into chunks. Each chunk that begins inside a long run adds up its piece
of that run, and a second launch adds up the pieces. No order depends on strides or on timing.
"""

from __future__ import annotations

import math
from typing import Any, NamedTuple, TypedDict

import torch
import triton
import triton.language as tl
from torch import Tensor

from ..._checks.values import Scalar
from ..._runtime import Run, Sizes, allocator
from ..._runtime.launch import Launch, kernel
from ..primitives.flags import as_mask
from ..primitives.layout import Layout, dividing_all, narrow
from ..primitives.matrix import Matrix, at_columns, at_rows
from ..primitives.payload import plus_scaled, rounded, sum_dtype, widened
from ..primitives.rows import lanes_up_to, tiles
from .folds import Fold, Reading, fold_runs, load_rows
from .sort import Lines
from .sums import alpha_bits
from .tuning import SortedRuns


class Reduction(NamedTuple):
    """`out = base + alpha * fold(source)`, over a sorted index's runs. With no base, alpha is 1.

    Attributes:
        adjacent: how many of the `width` columns lie together in the source, between its rows.
        fills: whether a target with no entries is written too.
        by_entry: how `starts` goes, as the sort was told.
    """

    lines: Lines
    width: int
    adjacent: int
    source: Matrix
    base: Matrix
    out: Matrix
    fold: Fold
    alpha: Scalar = 1
    fills: bool = True
    by_entry: bool = False


class _Common(TypedDict):
    """The arguments of both kernels."""

    n: int
    taken: int
    size: int
    chunk: int
    width: int
    alpha: int | None
    base_rows: Layout
    base_columns: Layout
    out_rows: Layout
    out_columns: Layout
    COMBINE: Any
    FINISH: Any
    BY_ENTRY: bool
    FACTOR: int


def is_sparse(lines: Lines) -> bool:
    """Whether to start from a filled result, and visit only the targets that have entries."""
    return lines.size > lines.taken * SortedRuns.TARGETS_PER_ENTRY


def prepare_reduce(
    like: Tensor, job: Reduction
) -> Run[[Tensor, Tensor, Tensor, Tensor | None, Tensor], None]:
    """`run(sizes, source, pairs, starts, base, out)`. The base may be None, or `out` itself."""
    (lines, taken, size), wide = job.lines, sum_dtype(like.dtype)
    n = lines * taken
    most_chunks = min(SortedRuns.MOST_CHUNKS, tiles(SortedRuns.MOST_PIECES, job.width))
    chunk = max(tiles(n, most_chunks), SortedRuns.SHORTEST_CHUNK)
    chunks = tiles(n, chunk) if taken > max(chunk, SortedRuns.UNCUT) else 0
    common = _Common(
        n=n,
        taken=taken,
        size=size,
        chunk=chunk if chunks else taken,
        width=job.width,
        alpha=alpha_bits(job.alpha, like.dtype),
        base_rows=job.base.row_layout,
        base_columns=job.base.column_layout,
        out_rows=job.out.row_layout,
        out_columns=job.out.column_layout,
        COMBINE=job.fold.combine,
        FINISH=job.fold.finish,
        BY_ENTRY=job.by_entry,
        FACTOR=math.gcd(job.base.factor, job.out.factor),
    )
    reduce_runs = _bind_reduce(job, like.dtype, chunks, common)
    if not chunks:
        return lambda sizes, *tensors: reduce_runs(sizes, *tensors, None)
    join_pieces = _bind_join(job, wide, chunks, common)
    new_pieces = allocator(like, (chunks, job.width), wide)

    def run(
        sizes: Sizes,
        source: Tensor,
        pairs: Tensor,
        starts: Tensor,
        base: Tensor | None,
        out: Tensor,
    ) -> None:
        pieces = new_pieces(sizes)
        if out is base:  # A kernel that cannot be built must leave it as it was.
            join_pieces.build(sizes, pairs, starts, base, out, pieces)
        reduce_runs(sizes, source, pairs, starts, base, out, pieces)
        join_pieces(sizes, pairs, starts, base, out, pieces)

    return run


def _bind_reduce(job: Reduction, dtype: torch.dtype, chunks: int, common: _Common) -> Launch:
    (lines, taken, size), source, itemsize = job.lines, job.source, dtype.itemsize
    policy = next(each for each in SortedRuns.TILES if taken >= each.mean_run * size)
    tile = policy.nbytes // max(itemsize, 2)
    if source.factor * itemsize < 8:  # each element then takes a register and a load
        tile = min(tile, SortedRuns.MOST_SCALARS)
    columns = lanes_up_to(tile, min(max(job.adjacent, SortedRuns.FEWEST_COLUMNS), job.width))
    rows = min(tile // columns, policy.most_runs)
    is_streamed = min(columns, job.adjacent) * itemsize >= SortedRuns.STREAMED_BYTES

    by_heads = is_sparse(job.lines) and not job.fills
    runs, chunk_tiles = lines * (taken if by_heads else size), tiles(chunks, rows)
    down = chunk_tiles + tiles(runs, rows)
    within = down * SortedRuns.CHUNKS_WITHIN_PERCENT // 100
    return _reduce_runs.bind(
        down * tiles(job.width, columns),
        1,
        **common,
        source_rows=source.row_layout,
        source_columns=source.column_layout,
        identity=job.fold.identity_bits(dtype),
        runs=runs,
        chunk_tiles=chunk_tiles,
        period=max(within // max(chunk_tiles, 1), 1),
        down=down,
        LOAD=job.fold.load,
        READING=Reading(source.factor, policy.unroll, "evict_first" if is_streamed else ""),
        BY_HEADS=by_heads,
        FILLS=job.fills,
        ROWS=rows,
        COLUMNS=columns,
    )


def _bind_join(job: Reduction, wide: torch.dtype, chunks: int, common: _Common) -> Launch:
    """A run's pieces are added in two steps, each about as long as the root of their number."""
    is_few = chunks <= SortedRuns.FEW_CHUNKS * job.lines.lines
    rows = SortedRuns.FEW_JOINED_ROWS if is_few else SortedRuns.MANY_JOINED_ROWS
    tile, warps = SortedRuns.JOIN
    columns = lanes_up_to(tile // rows, job.width)
    reading = Reading(dividing_all(4, job.width), SortedRuns.JOIN_UNROLL)
    return _join_pieces.bind(
        tiles(chunks, rows) * tiles(job.width, columns),
        warps,
        **common,
        identity=job.fold.identity_bits(wide),
        ACROSS_TILES=reading._replace(step=rows),
        READING=reading,
        ROWS=rows,
        COLUMNS=columns,
    )


@triton.jit
def _find_run(
    starts_ptr: tl.tensor,
    position: tl.tensor,
    line: tl.tensor,
    target: tl.tensor,
    size: tl.tensor,
    BY_ENTRY: tl.constexpr,
) -> tl.tuple:
    """Return a target's row of the result, and its run's start and length: 0 for `size`."""
    row = line.to(tl.int64) * size + target
    starts_ptr += 2 * (position if BY_ENTRY else line).to(tl.int64) + (0 if BY_ENTRY else row)
    start = tl.load(starts_ptr, target < size, 0)
    return row, start, tl.load(starts_ptr + 1, target < size, 0) - start


@triton.jit
def _onto_base(
    total: tl.tensor,
    length: tl.tensor,
    base: tl.tensor,
    alpha: tl.tensor,
    out_ptr: tl.tensor,
) -> tl.tensor:
    """Round once. A target with no entries gets the bits of its base, or 0."""
    if base is None:
        return rounded(tl.where(length[None, :] > 0, total, 0), out_ptr)
    else:
        total = plus_scaled(widened(base), total, alpha)
        return tl.where(length[None, :] > 0, rounded(total, out_ptr), base)


@kernel(
    pointers=6, unspecialized="n taken size chunk width alpha identity runs chunk_tiles period down"
)
def _reduce_runs(
    source_ptr: tl.tensor,
    pairs_ptr: tl.tensor,
    starts_ptr: tl.tensor,
    base_ptr: tl.tensor,
    out_ptr: tl.tensor,
    pieces_ptr: tl.tensor,
    n: tl.tensor,
    taken: tl.tensor,
    size: tl.tensor,
    chunk: tl.tensor,
    width: tl.tensor,
    alpha: tl.tensor,
    base_rows: tl.tuple,
    base_columns: tl.tuple,
    out_rows: tl.tuple,
    out_columns: tl.tuple,
    source_rows: tl.tuple,
    source_columns: tl.tuple,
    identity: tl.tensor,
    runs: tl.tensor,
    chunk_tiles: tl.tensor,
    period: tl.tensor,
    down: tl.tensor,
    LOAD: tl.constexpr,
    COMBINE: tl.constexpr,
    FINISH: tl.constexpr,
    READING: tl.constexpr,
    BY_ENTRY: tl.constexpr,
    FACTOR: tl.constexpr,
    BY_HEADS: tl.constexpr,
    FILLS: tl.constexpr,
    ROWS: tl.constexpr,
    COLUMNS: tl.constexpr,
) -> None:
    """For some columns, programs go down the runs, and each `period`-th one down the chunks.

    So long runs, which need bandwidth, overlap short ones, which wait, and none is left for last.
    A lane finds a run by its target, or with `BY_HEADS` by standing on its first position.
    """
    tile = tl.program_id(0) % down
    column = narrow(tl.program_id(0) // down, width) * COLUMNS + tl.arange(0, COLUMNS)
    is_chunk = (tile % period == 0) & (tile // period < chunk_tiles)
    tile = tl.where(is_chunk, tile // period, tile - tl.minimum(tile // period + 1, chunk_tiles))
    item = tile.to(tl.int64) * ROWS + tl.arange(0, ROWS)
    position = tl.where(is_chunk, item * chunk, item)
    has_position = as_mask((position < n) & (is_chunk | BY_HEADS))
    line = narrow(position, n) // taken
    target = tl.load(pairs_ptr + 2 * position, has_position, size)
    if not BY_HEADS:
        line = tl.where(is_chunk, line, narrow(item, runs) // size)
        target = tl.where(is_chunk | (item >= runs), target, narrow(item, runs) % size)
    row, start, length = _find_run(starts_ptr, position, line, target, size, BY_ENTRY)

    is_mine = (target < size) & ((length > chunk) == is_chunk)
    if BY_HEADS:
        is_mine &= is_chunk | (position == start)
    # A long run's first piece also takes the rows before its chunk.
    first = tl.where(is_chunk & (position - start >= chunk), position, start).to(start.dtype)
    stop = tl.where(is_chunk, tl.minimum(start + length, position + chunk), start + length)
    count = tl.where(is_mine, stop - first, 0).to(tl.int32)
    is_stored = as_mask(is_mine & ~is_chunk & ((length > 0) | FILLS))[None, :]

    base = None
    if base_ptr is not None:
        base_ptr, in_row = at_columns(base_ptr, column, width, base_columns, FACTOR)
        base = tl.load(base_ptr + at_rows(row, base_rows, FACTOR), in_row & is_stored, 0)
    source_ptr, in_source = at_columns(source_ptr, column, width, source_columns, READING.factor)
    last = tl.where(count > 0, first + count - 1, 0)
    source = source_ptr, in_source, pairs_ptr, last
    total = fold_runs(source, source_rows, first, count, identity, LOAD, COMBINE, READING)
    if is_chunk:
        if pieces_ptr is not None:
            piece_ptr, in_piece = at_columns(pieces_ptr, column, width, (1,), READING.factor)
            piece_ptr += at_rows(item, (width,), READING.factor)
            tl.store(piece_ptr, total, in_piece & is_mine[None, :])
    else:
        to_ptr, in_out = at_columns(out_ptr, column, width, out_columns, FACTOR)
        result = _onto_base(FINISH(total, length), length, base, alpha, out_ptr)
        tl.store(to_ptr + at_rows(row, out_rows, FACTOR), result, in_out & is_stored)


@kernel(pointers=5, unspecialized="n taken size chunk width alpha identity")
def _join_pieces(
    pairs_ptr: tl.tensor,
    starts_ptr: tl.tensor,
    base_ptr: tl.tensor,
    out_ptr: tl.tensor,
    pieces_ptr: tl.tensor,
    n: tl.tensor,
    taken: tl.tensor,
    size: tl.tensor,
    chunk: tl.tensor,
    width: tl.tensor,
    alpha: tl.tensor,
    base_rows: tl.tuple,
    base_columns: tl.tuple,
    out_rows: tl.tuple,
    out_columns: tl.tuple,
    identity: tl.tensor,
    COMBINE: tl.constexpr,
    FINISH: tl.constexpr,
    READING: tl.constexpr,
    ACROSS_TILES: tl.constexpr,
    BY_ENTRY: tl.constexpr,
    FACTOR: tl.constexpr,
    ROWS: tl.constexpr,
    COLUMNS: tl.constexpr,
) -> None:
    """The first chunk of each long run adds up its pieces."""
    across, lane = tl.cdiv(width, COLUMNS), tl.arange(0, ROWS)
    column = tl.program_id(0) % across * COLUMNS + tl.arange(0, COLUMNS)
    piece = tl.program_id(0) // across * ROWS + lane
    position = piece.to(tl.int64) * chunk
    line = narrow(position, n) // taken
    target = tl.load(pairs_ptr + 2 * position, position < n, size)
    row, start, length = _find_run(starts_ptr, position, line, target, size, BY_ENTRY)
    is_first = (length > chunk) & (position - start < chunk)
    count = tl.where(is_first, tl.cdiv(start + length, chunk) - piece, 0).to(tl.int32)
    most = tl.max(count)
    if most > 0:
        piece_ptr, in_piece = at_columns(pieces_ptr, column, width, (1,), READING.factor)
        pieces, layout = (piece_ptr, in_piece), (width,)
        if most > ROWS:  # one run at most reaches so far: fold all its pieces into its first few
            kept = tl.max(tl.where(count == most, piece, 0)) + lane
            each = tl.cdiv(most - lane, ROWS)
            folded = fold_runs(
                pieces, layout, kept, each, identity, load_rows, COMBINE, ACROSS_TILES
            )
            tl.debug_barrier()
            tl.store(piece_ptr + at_rows(kept, layout, READING.factor), folded, in_piece)
            tl.debug_barrier()
        count = tl.minimum(count, ROWS)
        total = fold_runs(pieces, layout, piece, count, identity, load_rows, COMBINE, READING)

        base = None
        if base_ptr is not None:
            from_ptr, in_base = at_columns(base_ptr, column, width, base_columns, FACTOR)
            base = tl.load(
                from_ptr + at_rows(row, base_rows, FACTOR), in_base & is_first[None, :], 0
            )
        to_ptr, in_out = at_columns(out_ptr, column, width, out_columns, FACTOR)
        result = _onto_base(FINISH(total, length), length, base, alpha, out_ptr)
        tl.store(to_ptr + at_rows(row, out_rows, FACTOR), result, in_out & is_first[None, :])
