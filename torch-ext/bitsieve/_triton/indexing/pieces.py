"""The second launch of a fold over sorted runs, which joins the pieces of each long run.

A piece is the total of one chunk's part of a long run, as `runs.py` describes.
"""

from __future__ import annotations

import math
from typing import Any, TypedDict

import torch
import triton
import triton.language as tl

from ..._runtime.launch import Launch, kernel
from ..primitives.layout import Layout, dividing_all, narrow
from ..primitives.matrix import at_columns, at_rows
from ..primitives.payload import sum_dtype
from ..primitives.rows import lanes_up_to, tiles
from .folds import Reading, fold_runs, no_row, positions, read_rows
from .runs import Cut, Reduction, find_run, onto_base, store_rows
from .sums import alpha_bits
from .tuning import SortedRuns


class Delivery(TypedDict):
    """The arguments that `_reduce_runs` and `_join_pieces` share, to find a run and store it."""

    n: int
    taken: int
    size: int
    chunk: int
    width: int
    alpha: int | None
    second: int | None
    base_rows: Layout
    base_columns: Layout
    out_rows: Layout
    out_columns: Layout
    COMBINE: Any
    FINISH: Any
    BY_ENTRY: bool
    IN_ORDER: bool
    FACTOR: int


def delivery(job: Reduction, dtype: torch.dtype, cut: Cut) -> Delivery:
    lines, taken, size = job.lines
    return Delivery(
        n=lines * taken,
        taken=taken,
        size=size,
        chunk=cut.chunk,
        width=job.width,
        alpha=alpha_bits(job.alpha, dtype),
        second=job.fold.second,
        base_rows=job.base.row_layout,
        base_columns=job.base.column_layout,
        out_rows=job.out.row_layout,
        out_columns=job.out.column_layout,
        COMBINE=job.fold.combine,
        FINISH=job.fold.finish,
        BY_ENTRY=job.by_entry,
        IN_ORDER=job.in_order,
        FACTOR=math.gcd(job.base.factor, job.out.factor),
    )


def bind_join(job: Reduction, dtype: torch.dtype, cut: Cut) -> Launch:
    """Bind the launch that joins the pieces.

    A run with many pieces is joined in two steps, so that each takes about the square root of their
    number in additions.
    """
    lines, taken, size = job.lines
    is_few = cut.chunks <= SortedRuns.FEW_CHUNKS * lines
    # Where most runs have many pieces, all but one lane of a tall tile would idle.
    is_few = is_few or taken >= size * cut.chunk * SortedRuns.FEW_JOINED_ROWS
    rows = SortedRuns.FEW_JOINED_ROWS if is_few else SortedRuns.MANY_JOINED_ROWS
    tile, warps = SortedRuns.JOIN
    columns = lanes_up_to(tile // rows, job.width)
    parts = 1 if job.fold.second is None else 2
    reading = Reading(dividing_all(4, job.width), SortedRuns.JOIN_UNROLL // parts)
    return _join_pieces.bind(
        tiles(cut.chunks, rows) * tiles(job.width, columns),
        warps,
        **delivery(job, dtype, cut),
        IDENTITY=job.fold.identity_bits(sum_dtype(dtype)),
        ACROSS_TILES=reading._replace(step=rows),
        READING=reading,
        ROWS=rows,
        COLUMNS=columns,
    )


@triton.jit
def _load_pieces(
    source: tl.tuple,
    layout: tl.tuple,
    piece: tl.tensor,
    left: tl.tensor,
    nothing: tl.tuple,
    READING: tl.constexpr,
) -> tl.tuple:
    """A fold's load for pieces. If totals have a second tile, `source[2]` points to its pieces."""
    pieces = positions(piece, READING)
    firsts = read_rows(source[0], source[1], layout, pieces, left, nothing[0], READING.factor)
    if len(nothing) > 1:
        seconds = read_rows(source[2], source[1], layout, pieces, left, nothing[1], READING.factor)
    totals: tl.tuple = ()
    for i in tl.static_range(len(pieces)):
        totals += ((firsts[i], seconds[i]) if len(nothing) > 1 else (firsts[i],),)
    return totals


@kernel(pointers=7, unspecialized="n taken size chunk width alpha second")
def _join_pieces(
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
    IDENTITY: tl.constexpr,
    COMBINE: tl.constexpr,
    FINISH: tl.constexpr,
    READING: tl.constexpr,
    ACROSS_TILES: tl.constexpr,
    BY_ENTRY: tl.constexpr,
    IN_ORDER: tl.constexpr,
    FACTOR: tl.constexpr,
    ROWS: tl.constexpr,
    COLUMNS: tl.constexpr,
) -> None:
    """Each lane takes a chunk. The first chunk of each long run joins all of that run's pieces."""
    across, lane = tl.cdiv(width, COLUMNS), tl.arange(0, ROWS)
    column = tl.program_id(0) % across * COLUMNS + tl.arange(0, COLUMNS)
    piece = tl.program_id(0) // across * ROWS + lane
    position = piece.to(tl.int64) * chunk
    line = narrow(position, n) // taken
    target = tl.load(pairs_ptr + 2 * (piece if IN_ORDER else position), position < n, size)
    row, start, length = find_run(starts_ptr, position, line, target, size, BY_ENTRY)
    is_first = (length > chunk) & (position - start < chunk)
    count = tl.where(is_first, tl.cdiv(start + length, chunk) - piece, 0).to(tl.int32)
    most = tl.max(count)
    if most > 0:
        nothing, layout = no_row(IDENTITY, pieces_ptr, second, second_ptr, starts_ptr), (width,)
        pieces = at_columns(pieces_ptr, column, width, (1,), READING.factor)
        if second_ptr is not None:
            pieces += at_columns(second_pieces_ptr, column, width, (1,), READING.factor)
        if most > ROWS:
            # Only one run of this tile can have so many pieces. All lanes first fold them into its
            # first `ROWS` pieces.
            kept = tl.max(tl.where(count == most, piece, 0)) + lane
            each = tl.cdiv(most - lane, ROWS)
            folded = fold_runs(
                pieces, layout, kept, each, nothing, _load_pieces, COMBINE, ACROSS_TILES
            )
            tl.debug_barrier()
            for part in tl.static_range(len(folded)):
                kept_ptr = pieces[2 * part] + at_rows(kept, layout, READING.factor)
                tl.store(kept_ptr, folded[part], pieces[1])
            tl.debug_barrier()
        count = tl.minimum(count, ROWS)
        total = fold_runs(pieces, layout, piece, count, nothing, _load_pieces, COMBINE, READING)

        base = None
        if base_ptr is not None:
            from_ptr, in_base = at_columns(base_ptr, column, width, base_columns, FACTOR)
            base = tl.load(
                from_ptr + at_rows(row, base_rows, FACTOR), in_base & is_first[None, :], 0
            )
        total = FINISH(total, length, nothing)
        result = onto_base(total[0], length, base, alpha, out_ptr)
        store_rows(out_ptr, result, row, is_first, column, width, out_rows, out_columns, FACTOR)
        if second_ptr is not None:
            store_rows(
                second_ptr, total[1], row, is_first, column, width, out_rows, out_columns, FACTOR
            )
