"""Reducing rows in the order of their targets: no atomics, and no buffer of the result's size.

A lane adds up one column of one target's run, row after row. So that a long run is not one long
chain, the positions are cut into chunks. Each chunk that begins inside a long run adds up its piece
of that run, and a second launch adds up the pieces. No order depends on strides or on timing.
"""

from __future__ import annotations

import math
from typing import NamedTuple

import torch
import triton
import triton.language as tl
from torch import Tensor

from ..._checks.values import Scalar
from ..._runtime import Run, allocator
from ..._runtime.launch import Launch, kernel
from ..primitives.flags import as_mask
from ..primitives.layout import narrow
from ..primitives.matrix import Matrix, at_columns, at_rows
from ..primitives.payload import fill_bits, from_bits, plus_scaled, rounded, sum_dtype, widened
from ..primitives.rows import power_of_two, tiles
from ..tuning import SortedRuns
from .sort import Lines
from .sums import alpha_bits


class Reduction(NamedTuple):
    """`out = base + alpha * op(source)`, over a sorted index's runs. With no base, alpha is 1.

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
    op: str = "sum"
    alpha: Scalar = 1
    fills: bool = True
    by_entry: bool = False


class _Common(NamedTuple):
    """The first arguments of both kernels."""

    scalars: tuple[object, ...]
    constants: tuple[object, ...]


def is_sparse(lines: Lines) -> bool:
    """Whether to start from a filled result, and visit only the targets that have entries."""
    return lines.size > lines.taken * SortedRuns.TARGETS_PER_ENTRY


def prepare_reduce(like: Tensor, job: Reduction) -> Run:
    """`run(source, pairs, starts, base, out)`. The base may be None, or `out` itself."""
    (lines, taken, size), wide = job.lines, sum_dtype(like.dtype)
    n = lines * taken
    most_chunks = min(SortedRuns.MOST_CHUNKS, tiles(SortedRuns.MOST_PIECES, job.width))
    chunk = max(tiles(n, most_chunks), SortedRuns.SHORTEST_CHUNK)
    chunks = tiles(n, chunk) if taken > max(chunk, SortedRuns.UNCUT) else 0
    alpha = alpha_bits(job.alpha, like.dtype)
    common = _Common(
        (n, taken, size, chunk if chunks else taken, job.width, alpha, *job.base[:2], *job.out[:2]),
        (job.op, job.by_entry, math.gcd(job.base.factor, job.out.factor)),
    )
    reduce_runs = _bind_reduce(job, like.dtype, chunks, common)
    if not chunks:
        return lambda *tensors: reduce_runs(*tensors, None)
    join_pieces = _bind_join(job, wide, chunks, common)
    new_pieces = allocator(like, (chunks, job.width), wide)

    def run(
        source: Tensor, pairs: Tensor, starts: Tensor, base: Tensor | None, out: Tensor
    ) -> None:
        tensors = pairs, starts, base, out, new_pieces()
        if out is base:  # a kernel that cannot be built must leave it as it was
            join_pieces.build(*tensors)
        reduce_runs(source, *tensors)
        join_pieces(*tensors)

    return run


def _bind_reduce(job: Reduction, dtype: torch.dtype, chunks: int, common: _Common) -> Launch:
    (lines, taken, size), source, itemsize = job.lines, job.source, dtype.itemsize
    fitting = (rest for mean_run, *rest in SortedRuns.TILES if taken >= mean_run * size)
    tile_bytes, most_rows, unroll = next(fitting)
    tile = tile_bytes // max(itemsize, 2)
    if source.factor * itemsize < 8:  # each element then takes a register and a load
        tile = min(tile, SortedRuns.MOST_SCALARS)
    columns = min(power_of_two(min(max(job.adjacent, SortedRuns.FEWEST_COLUMNS), job.width)), tile)
    rows = min(tile // columns, most_rows)
    is_streamed = min(columns, job.adjacent) * itemsize >= SortedRuns.STREAMED_BYTES

    by_heads = is_sparse(job.lines) and not job.fills
    runs, chunk_tiles = lines * (taken if by_heads else size), tiles(chunks, rows)
    down = chunk_tiles + tiles(runs, rows)
    period = max(int(down * SortedRuns.CHUNKS_WITHIN) // max(chunk_tiles, 1), 1)
    return _reduce_runs.bind(
        down * tiles(job.width, columns),
        (*common.scalars, *source[:2], _identity(job.op, dtype), runs, chunk_tiles, period, down),
        (*common.constants, source.factor, by_heads, job.fills, is_streamed, unroll, rows, columns),
        warps=1,
    )


def _bind_join(job: Reduction, wide: torch.dtype, chunks: int, common: _Common) -> Launch:
    """A run's pieces are added in two steps, each about as long as the root of their number."""
    rows = next(rows for rows, most in SortedRuns.JOINED_ROWS if chunks <= most * job.lines.lines)
    tile, warps, unroll = SortedRuns.JOIN
    columns = min(power_of_two(job.width), tile // rows)
    return _join_pieces.bind(
        tiles(chunks, rows) * tiles(job.width, columns),
        (*common.scalars, _identity(job.op, wide)),
        (*common.constants, math.gcd(4, job.width), unroll, rows, columns),
        warps,
    )


def _identity(op: str, dtype: torch.dtype) -> int | None:
    """The bits of what changes no result."""
    if op in ("sum", "mean"):
        return 0
    if dtype.is_floating_point:
        return fill_bits(-math.inf if op == "amax" else math.inf, dtype)
    return fill_bits(torch.iinfo(dtype).min if op == "amax" else torch.iinfo(dtype).max, dtype)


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
def _reduce(
    columns: tl.tuple,
    row_layout: tl.tuple,
    pairs_ptr: tl.tensor,
    first: tl.tensor,
    count: tl.tensor,
    identity: tl.tensor,
    OP: tl.constexpr,
    FACTOR: tl.constexpr,
    UNROLL: tl.constexpr,
    STREAMED: tl.constexpr = False,
    STEP: tl.constexpr = 1,
) -> tl.tensor:
    """Reduce `count` rows from each `first`, through the pairs if there are any."""
    EVICTION: tl.constexpr = "evict_first" if STREAMED else ""
    columns_ptr, in_row = columns
    nothing = from_bits(identity, columns_ptr)
    total = tl.broadcast_to(widened(nothing), (in_row.numel, first.numel))
    done, most, last = 0, tl.max(count), tl.where(count > 0, first + count - 1, 0)
    while done < most:
        # All loads of one kind are issued before any is awaited.
        rows, values = (), ()  # type: tuple[tl.tensor, ...], tuple[tl.tensor, ...]
        for i in tl.static_range(UNROLL):
            row = first + (done + i) * STEP
            if pairs_ptr is not None:  # given a mask here, Triton 3.6 fails to compile some tiles
                row = tl.load(pairs_ptr + 2 * tl.minimum(row, last) + 1)
            rows += (row,)
        for i in tl.static_range(UNROLL):
            wanted = in_row & (done + i < count)[None, :]
            row_ptr = columns_ptr + at_rows(rows[i], row_layout, FACTOR)
            values += (tl.load(row_ptr, wanted, nothing, eviction_policy=EVICTION),)
        for i in tl.static_range(UNROLL):
            if OP == "amax":
                total = tl.maximum(total, widened(values[i]), tl.PropagateNan.ALL)
            elif OP == "amin":
                total = tl.minimum(total, widened(values[i]), tl.PropagateNan.ALL)
            else:
                total += widened(values[i])
        done += UNROLL
    return total


@triton.jit
def _finish(
    total: tl.tensor,
    length: tl.tensor,
    base: tl.tensor,
    alpha: tl.tensor,
    out_ptr: tl.tensor,
    OP: tl.constexpr,
) -> tl.tensor:
    """Round once. A target with no entries gets the bits of its base, or 0."""
    if OP == "mean":
        entries = tl.maximum(length, 1).to(total.dtype)[None, :]
        total = total / entries if total.dtype == tl.float64 else tl.div_rn(total, entries)
    if base is None:
        return rounded(tl.where(length[None, :] > 0, total, 0), out_ptr)
    else:
        total = plus_scaled(widened(base), total, alpha)
        return tl.where(length[None, :] > 0, rounded(total, out_ptr), base)


@kernel(unspecialized="n taken size chunk width alpha identity runs chunk_tiles period down")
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
    OP: tl.constexpr,
    BY_ENTRY: tl.constexpr,
    FACTOR: tl.constexpr,
    SOURCE_FACTOR: tl.constexpr,
    BY_HEADS: tl.constexpr,
    FILLS: tl.constexpr,
    STREAMED: tl.constexpr,
    UNROLL: tl.constexpr,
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
    source = at_columns(source_ptr, column, width, source_columns, SOURCE_FACTOR)
    total = _reduce(
        source, source_rows, pairs_ptr, first, count, identity, OP, SOURCE_FACTOR, UNROLL, STREAMED
    )
    if is_chunk:
        if pieces_ptr is not None:
            piece_ptr, in_piece = at_columns(pieces_ptr, column, width, (1,), SOURCE_FACTOR)
            piece_ptr += at_rows(item, (width,), SOURCE_FACTOR)
            tl.store(piece_ptr, total, in_piece & is_mine[None, :])
    else:
        to_ptr, in_out = at_columns(out_ptr, column, width, out_columns, FACTOR)
        result = _finish(total, length, base, alpha, out_ptr, OP)
        tl.store(to_ptr + at_rows(row, out_rows, FACTOR), result, in_out & is_stored)


@kernel(unspecialized="n taken size chunk width alpha identity")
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
    OP: tl.constexpr,
    BY_ENTRY: tl.constexpr,
    FACTOR: tl.constexpr,
    PIECE_FACTOR: tl.constexpr,
    UNROLL: tl.constexpr,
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
        pieces, rows = at_columns(pieces_ptr, column, width, (1,), PIECE_FACTOR), (width,)
        if most > ROWS:  # one run at most reaches so far: fold all its pieces into its first few
            kept = tl.max(tl.where(count == most, piece, 0)) + lane
            each = tl.cdiv(most - lane, ROWS)
            folded = _reduce(
                pieces, rows, None, kept, each, identity, OP, PIECE_FACTOR, UNROLL, STEP=ROWS
            )
            tl.debug_barrier()
            tl.store(pieces[0] + at_rows(kept, rows, PIECE_FACTOR), folded, pieces[1])
            tl.debug_barrier()
        count = tl.minimum(count, ROWS)
        total = _reduce(pieces, rows, None, piece, count, identity, OP, PIECE_FACTOR, UNROLL)

        base = None
        if base_ptr is not None:
            from_ptr, in_base = at_columns(base_ptr, column, width, base_columns, FACTOR)
            base = tl.load(
                from_ptr + at_rows(row, base_rows, FACTOR), in_base & is_first[None, :], 0
            )
        to_ptr, in_out = at_columns(out_ptr, column, width, out_columns, FACTOR)
        result = _finish(total, length, base, alpha, out_ptr, OP)
        tl.store(to_ptr + at_rows(row, out_rows, FACTOR), result, in_out & is_first[None, :])
