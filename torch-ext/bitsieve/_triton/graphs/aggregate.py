"""Gathering, weighing and reducing in one kernel: a fold over sorted runs, with its own load.

A panel is the columns of one tile. All receivers are done for one panel before the next begins, so
that the senders' part of it stays in L2.
"""

from __future__ import annotations

import math
from typing import Any

import triton.language as tl
from torch import Tensor

from ..._checks.indexing import EXTREMES, Op
from ..._runtime import Run, Sizes, allocator, with_copies
from ..._runtime.devices import caches
from ..._runtime.launch import Launch, kernel
from ..._symbolic import contiguous_strides
from ..indexing.folds import FOLDS, fold_runs, no_row
from ..indexing.pieces import bind_join
from ..indexing.runs import Cut, Reduction, Tile, find_run, store_rows, stretch, take_turn, turns
from ..indexing.sort import Lines
from ..primitives.flags import as_mask
from ..primitives.layout import dividing_all
from ..primitives.matrix import Matrix, at_columns
from ..primitives.payload import in_float32, is_summed_as_copy, rounded, sum_dtype
from ..primitives.rows import lanes_up_to, tiles
from .messages import Weighing, add_product, load_messages
from .operands import is_transposed, rows_of, weights_for
from .tuning import Aggregation, SortedWeights, Unroll
from .weights import prepare_sort_weights

_WARP, _VECTOR_BYTES = 32, 16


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
    """It ignores the three `back_` lists, which only the operator's derivatives need."""
    arguments = x, weights, ties, neighbours, pairs, starts, None, None, None, op
    (n,), shape = neighbours.shape, (starts.shape[0] - 2, *x.shape[1:])
    new_out = allocator(x, shape, x.dtype)
    if 0 in (n, *x.shape, *shape):
        return lambda sizes, *_: new_out(sizes).zero_()
    if is_summed_as_copy(x.dtype):
        return in_float32(prepare_aggregate, *arguments)
    if is_transposed(x):
        return with_copies(prepare_aggregate, [0], arguments)

    width, out = math.prod(shape[1:]), Matrix.cut(shape, contiguous_strides(shape), 1)
    job = Reduction(Lines(1, n, shape[0]), width, width, rows_of(x), out, out, FOLDS[op])
    tile = _tile(job, x.itemsize)
    cut = Cut.of(job, _shortest_chunk(job, x.itemsize, tile))
    sort_weights = None
    if weights is not None and _pays_to_sort(weights, x, tile):
        weights, sort_weights = prepare_sort_weights(weights)
    fuses = weights is not None and ties is None and op not in EXTREMES and x.is_floating_point()
    by_column = weights_for(x, weights)
    reading = Weighing(
        job.source.factor,
        tile.unroll,
        tile.ways,
        by_column.factor,
        _sharing(by_column, tile.columns),
        in_order=sort_weights is not None,
        fuses=fuses,
    )
    fold_messages = _bind_aggregate(job, x, by_column, cut, tile, reading)
    join_pieces = bind_join(job, x.dtype, cut) if cut.chunks else None
    new_pieces = allocator(x, (cut.chunks, width), sum_dtype(x.dtype))

    def run(sizes: Sizes, x: Tensor, weights: Any, *lists: Any) -> Tensor:
        ties, neighbours, pairs, starts = lists[:4]
        if sort_weights:
            weights = sort_weights(sizes, weights, pairs)
        out = new_out(sizes)
        pieces = new_pieces(sizes) if join_pieces else None
        fold_messages(sizes, x, weights, ties, neighbours, pairs, starts, out, pieces)
        if join_pieces:
            join_pieces(sizes, starts, pairs, None, out, None, pieces, None)
        return out

    return run


def _tile(job: Reduction, itemsize: int) -> Tile:
    """Choose a warp's tile. It must depend on no stride, as its ways set the order of additions."""
    (_, n, size), itemsize = job.lines, max(itemsize, 2)
    is_long, panel = n >= Aggregation.LONG_FROM * size, Aggregation.PANEL_BYTES // itemsize
    share = Aggregation.LONG if is_long else Aggregation.SHORT
    most = min(Aggregation.MOST_BYTES // itemsize, Aggregation.MOST_COLUMNS)
    columns = panel if is_long and job.width % panel == 0 else lanes_up_to(most, job.width)
    vector = dividing_all(_VECTOR_BYTES // itemsize, job.width)
    # A warp folds this many runs side by side, or fewer if each run is shared among several ways.
    lanes = _WARP * max(vector * share.vectors, Aggregation.FEWEST_PER_THREAD) // columns
    lanes = min(max(lanes, share.vectors if columns < most else 1), _WARP)
    ways = min(max(lanes // share.fewest_runs, 1), Aggregation.MOST_WAYS)
    per_thread = lanes * columns * itemsize // _WARP
    if ways > 1 or not is_long or per_thread > _VECTOR_BYTES:
        return Tile(lanes // ways, columns, Unroll.SHALLOW, ways)
    return Tile(lanes, columns, Unroll.DEEP if lanes > 1 and itemsize >= 4 else Unroll.USUAL)


def _shortest_chunk(job: Reduction, itemsize: int, tile: Tile) -> int:
    """Return the fewest edges in a chunk, which is lower for a small graph.

    A lane's loads follow one another, so there the longest piece would decide the kernel's time.
    """
    nbytes = job.lines.taken * max(job.width * itemsize, SortedWeights.ROW_BYTES)
    steps = max(nbytes // Aggregation.BYTES_PER_STEP, Aggregation.FEWEST_STEPS)
    return min(steps * tile.unroll * tile.ways, Aggregation.CHUNK)


def _pays_to_sort(weights: Tensor, x: Tensor, tile: Tile) -> bool:
    """Whether to copy the weights into sorted order first, for the reason in `weights.py`."""
    width, heads = math.prod(x.shape[1:]), math.prod(weights.shape[1:])
    panels, row_bytes = tiles(width, tile.columns), width * x.itemsize
    if weights.shape[0] < SortedWeights.FEWEST_EDGES or row_bytes <= SortedWeights.ROW_BYTES:
        return False
    if heads > SortedWeights.MOST_PER_PANEL * panels:
        return False
    return panels > 1 or x.shape[0] * row_bytes > caches(x).of_l2(SortedWeights.RESIDENT_L2)


def _sharing(weights: Matrix, columns: int) -> int:
    """Return how many neighbouring columns of a tile have the same weight."""
    # A layout begins with the innermost stride. That dim's size follows if there are more dims.
    stride, *outer = weights.column_layout
    return 1 if stride else dividing_all(columns, outer[0] if outer else 0)


def _bind_aggregate(
    job: Reduction, x: Tensor, weights: Matrix, cut: Cut, tile: Tile, reading: Weighing
) -> Launch:
    _, n, size = job.lines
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
        COMBINE=add_product if reading.fuses else job.fold.combine,
        FINISH=job.fold.finish,
        READING=reading,
        FACTOR=job.out.factor,
        ROWS=tile.rows,
        COLUMNS=tile.columns,
    )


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
    """Fold each receiver's messages. If `ties_ptr` is given, the fold must be a sum."""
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
    total = fold_runs(source, x_rows, first, count, nothing, load_messages, COMBINE, READING)

    if is_chunk:
        store_rows(pieces_ptr, total[0], item, is_mine, column, width, (width,), (1,), FACTOR)
    else:
        result = rounded(FINISH(total, length, nothing)[0], out_ptr)
        store_rows(out_ptr, result, row, is_mine, column, width, (width,), (1,), FACTOR)
