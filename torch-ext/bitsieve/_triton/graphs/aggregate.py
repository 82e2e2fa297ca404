"""Gathering, weighing and reducing in one kernel: a fold over sorted runs, with its own load.

All receivers of one panel of columns come before the next panel, so that it stays in L2.
"""

from __future__ import annotations

import math
from typing import Any, NamedTuple

import triton
import triton.language as tl
from torch import Tensor

from ..._checks.indexing import EXTREMES, Op
from ..._runtime import Run, Sizes, allocator
from ..._runtime.launch import Launch, kernel
from ..._symbolic import contiguous_strides
from ..indexing.folds import FOLDS, fold_runs, look_up, no_row, positions, read_rows
from ..indexing.pieces import bind_join
from ..indexing.runs import Cut, Reduction, find_run, store_rows, stretch, take_turn, turns
from ..indexing.sort import Lines
from ..indexing.sorted_runs import Tile
from ..primitives.flags import as_mask
from ..primitives.layout import dividing_all
from ..primitives.matrix import Matrix, at_columns, at_rows
from ..primitives.payload import in_float32, is_summed_as_copy, rounded, sum_dtype, widened
from ..primitives.rows import lanes_up_to, tiles
from .operands import is_transposed, rows_of, weights_for, with_rows_copied
from .tuning import Aggregation
from .weights import prepare_sort_weights


class Weighing(NamedTuple):
    """A `Reading` of the senders' rows, and of the weights.

    Attributes:
        weight_factor: the same as `factor`, for the weights.
        sharing: how many neighbouring columns have one weight, which is then loaded once.
        in_order: whether the weights go by position, and not by edge.
        fuses: whether a load leaves its products to `_add_product`.
    """

    factor: int
    unroll: int
    ways: int
    weight_factor: int
    sharing: int
    in_order: bool
    fuses: bool
    step: int = 1
    streams: bool = True


def prepare_aggregate(
    x: Tensor,
    weights: Tensor | None,
    ties: Tensor | None,
    neighbours: Tensor,
    pairs: Tensor,
    starts: Tensor,
    back_neighbours: Tensor | None,
    back_pairs: Tensor | None,
    back_starts: Tensor | None,
    op: Op,
) -> Run[..., Tensor]:
    """Only a derivative reads the lists that go back."""
    arguments = x, weights, ties, neighbours, pairs, starts, None, None, None, op
    (n,), shape = neighbours.shape, (starts.shape[0] - 2, *x.shape[1:])
    new_out = allocator(x, shape, x.dtype)
    if 0 in (n, *x.shape, *shape):
        return lambda sizes, *_: new_out(sizes).zero_()
    if is_summed_as_copy(x.dtype):
        return in_float32(prepare_aggregate, *arguments)
    if is_transposed(x):
        return with_rows_copied(prepare_aggregate, 0, *arguments)

    width, out = math.prod(shape[1:]), Matrix.cut(shape, contiguous_strides(shape), 1)
    job = Reduction(Lines(1, n, shape[0]), width, width, rows_of(x), out, out, FOLDS[op])
    tile = _tile(job, x)
    cut, sort_weights = Cut.of(job, Aggregation.SHORTEST_CHUNK), None
    if weights is not None and Aggregation.SORTS:
        weights, sort_weights = prepare_sort_weights(weights, width > tile.columns)
    fuses = weights is not None and ties is None and op not in EXTREMES and x.is_floating_point()
    fold_messages = _bind_aggregate(
        job, x, weights_for(x, weights), cut, tile, sort_weights is not None, fuses
    )
    join_pieces = bind_join(job, x.dtype, cut) if cut.chunks else None
    new_pieces = allocator(x, (cut.chunks, width), sum_dtype(x.dtype))

    def run(sizes: Sizes, x: Tensor, weights: Any, *lists: Any) -> Tensor:
        ties, neighbours, pairs, starts = lists[:4]
        if sort_weights:
            weights = sort_weights(sizes, weights, pairs)
        out, pieces = new_out(sizes), new_pieces(sizes) if join_pieces else None
        fold_messages(sizes, x, weights, ties, neighbours, pairs, starts, out, pieces)
        if join_pieces:
            join_pieces(sizes, starts, pairs, None, out, None, pieces, None)
        return out

    return run


def _tile(job: Reduction, x: Tensor) -> Tile:
    itemsize = max(x.itemsize, 2)
    columns = lanes_up_to(Aggregation.PANEL_BYTES // itemsize, job.width)
    return Tile(min(Aggregation.TILE_BYTES // itemsize // columns, 32), columns, Aggregation.UNROLL)


def _bind_aggregate(job: Reduction, x: Tensor, weights: Matrix, cut: Cut, tile: Tile, in_order: bool, fuses: bool) -> Launch:
    _, n, size = job.lines
    step, *outer = weights.column_layout
    sharing = 1 if step else dividing_all(tile.columns, *outer[:1], 0)
    order = turns(size, cut, tile.rows)
    return _aggregate.bind(
        order["down"] * tiles(job.width, tile.columns),
        1,
        n=n,
        size=size,
        chunk=cut.chunk,
        width=job.width,
        IDENTITY=job.fold.identity_bits(x.dtype),
        **order,
        x_rows=job.source.row_layout,
        x_columns=job.source.column_layout,
        weight_stride=weights.row_layout[0],
        weight_columns=weights.column_layout,
        COMBINE=_add_product if fuses else job.fold.combine,
        FINISH=job.fold.finish,
        READING=Weighing(job.source.factor, tile.unroll, tile.ways, weights.factor, sharing, in_order, fuses, 1, Aggregation.STREAMS),
        FACTOR=job.out.factor,
        ROWS=tile.rows,
        COLUMNS=tile.columns,
    )


@triton.jit
def _spread(shared: tl.tensor, COLUMNS: tl.constexpr) -> tl.tensor:
    """Repeat each of a few values for the neighbouring columns that share it."""
    GROUPS: tl.constexpr = shared.shape[0]
    RUNS: tl.constexpr = shared.shape[1]
    if GROUPS < COLUMNS:
        shared = tl.broadcast_to(shared[:, None, :], (GROUPS, COLUMNS // GROUPS, RUNS))
        shared = shared.reshape(COLUMNS, RUNS)
    return shared


@triton.jit
def _load_messages(
    source: tl.tuple,
    layout: tl.tuple,
    position: tl.tensor,
    left: tl.tensor,
    nothing: tl.tuple,
    READING: tl.constexpr,
) -> tl.tuple:
    """The source ends with the weights and the ties, each an empty tuple if there are none."""
    x_ptr, in_row, neighbours_ptr, pairs_ptr, weighing, tying = source
    senders = look_up(neighbours_ptr, 1, position, left, READING)
    # A load that nothing uses is compiled away.
    edges = look_up(pairs_ptr + 1, 2, position, left, READING)
    if len(weighing) > 0:
        weights_ptr, has_weight, stride = weighing
        own = positions(position, READING) if READING.in_order else edges
        weights = read_rows(weights_ptr, has_weight, (stride,), own, left, 1, READING.weight_factor)
    if len(tying) > 0:
        words_ptr, has_word, stride, bit = tying
        words = read_rows(words_ptr, has_word, (stride,), edges, left, 0, 1)
    rows = read_rows(x_ptr, in_row, layout, senders, left, nothing[0], READING.factor)

    messages: tl.tuple = ()
    for i in tl.static_range(tl.constexpr(READING.unroll)):
        message: tl.tuple = (widened(rows[i]),)
        if len(weighing) > 0:
            weight = _spread(widened(weights[i]), in_row.numel)
            message = (message[0], weight) if READING.fuses else (message[0] * weight,)
        if len(tying) > 0:
            message = (tl.where(_spread(words[i], in_row.numel) >> bit & 1 != 0, message[0], 0),)
        messages += (message,)
    return messages


@triton.jit
def _add_product(total: tl.tuple, other: tl.tuple) -> tl.tuple:
    """The other is a row and its weights, or else a total."""
    return (tl.fma(other[0], other[1], total[0]) if len(other) > 1 else total[0] + other[0],)


@kernel(pointers=8, unspecialized="n size chunk width chunk_tiles period down")
def _aggregate(
    x_ptr: tl.tensor,
    weights_ptr: tl.tensor,
    ties_ptr: tl.tensor,
    neighbours_ptr: tl.tensor,
    pairs_ptr: tl.tensor,
    starts_ptr: tl.tensor,
    out_ptr: tl.tensor,
    pieces_ptr: tl.tensor,
    n: tl.tensor,
    size: tl.tensor,
    chunk: tl.tensor,
    width: tl.tensor,
    chunk_tiles: tl.tensor,
    period: tl.tensor,
    down: tl.tensor,
    x_rows: tl.tuple,
    x_columns: tl.tuple,
    weight_stride: tl.tensor,
    weight_columns: tl.tuple,
    IDENTITY: tl.constexpr,
    COMBINE: tl.constexpr,
    FINISH: tl.constexpr,
    READING: tl.constexpr,
    FACTOR: tl.constexpr,
    ROWS: tl.constexpr,
    COLUMNS: tl.constexpr,
) -> None:
    """With ties, it only sums."""
    is_chunk, item, left = take_turn(chunk_tiles, period, down, width, ROWS, COLUMNS)
    column, item = left + tl.arange(0, COLUMNS), item.to(starts_ptr.dtype.element_ty)
    position, target = tl.where(is_chunk, item, 0) * chunk, item
    if is_chunk:
        target = tl.load(pairs_ptr + 2 * position, position < n, size)
    row, start, length = find_run(starts_ptr, position, tl.zeros_like(item), target, size, False)
    is_mine = as_mask((target < size) & ((length > chunk) == is_chunk))
    first, count = stretch(is_chunk, position, start, length, chunk)

    weights, ties = (), ()  # type: tl.tuple, tl.tuple
    if weights_ptr is not None:
        group = left + tl.arange(0, COLUMNS // READING.sharing) * READING.sharing
        weights = at_columns(weights_ptr, group, width, weight_columns, READING.weight_factor)
        weights += (weight_stride,)
    if ties_ptr is not None:
        word, words = left // 32 + tl.arange(0, (COLUMNS + 31) // 32), tl.cdiv(width, 32)
        ties = at_columns(ties_ptr, word, words, (1,), 1)
        ties += words, (column % 32).to(tl.int32)[:, None]
    source = at_columns(x_ptr, column, width, x_columns, READING.factor)
    source += neighbours_ptr, pairs_ptr, weights, ties
    nothing, count = no_row(IDENTITY, x_ptr, None, None, None), tl.where(is_mine, count, 0)
    total = fold_runs(source, x_rows, first, count, nothing, _load_messages, COMBINE, READING)

    if is_chunk:
        store_rows(pieces_ptr, total[0], item, is_mine, column, width, (width,), (1,), FACTOR)
    else:
        result = rounded(FINISH(total, length, nothing)[0], out_ptr)
        store_rows(out_ptr, result, row, is_mine, column, width, (width,), (1,), FACTOR, READING.streams)
