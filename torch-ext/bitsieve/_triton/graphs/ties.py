"""Marking the ties: the messages that equal their receiver's maximum or minimum.

There is one bit for each column of each edge. The derivatives of an extreme are sums over the
marked messages alone, and so need no row for each edge.
"""

from __future__ import annotations

import math

import torch
import triton.language as tl
from torch import Tensor

from ..._runtime import Run, allocator
from ..._runtime.launch import into, kernel
from ..primitives.flags import to_words
from ..primitives.layout import narrow
from ..primitives.matrix import at_columns, at_rows
from ..primitives.payload import in_float32, is_summed_as_copy, widened
from ..primitives.rows import lanes_up_to, matrix_tiles, tiles
from .ends import edges_at
from .operands import rows_of, weights_for
from .tuning import Ties


def prepare_ties(
    x: Tensor,
    weights: Tensor | None,
    extremes: Tensor,
    neighbours: Tensor,
    pairs: Tensor,
    starts: Tensor,
) -> Run[..., Tensor]:
    """The `run` gives int32 `[E, words]`. With weights, `extremes` must not have been rounded."""
    (n,), width = neighbours.shape, math.prod(x.shape[1:])
    new_words = allocator(x, (n, tiles(width, 32)), torch.int32)
    if 0 in (n, *x.shape, *extremes.shape):
        return lambda sizes, *_: new_words(sizes).zero_()
    if is_summed_as_copy(x.dtype):
        arguments = x, weights, extremes, neighbours, pairs, starts
        return in_float32(prepare_ties, *arguments, narrows=False)

    sent, weighed, received = rows_of(x), weights_for(x, weights), rows_of(extremes)
    columns = lanes_up_to(Ties.MOST_COLUMNS, max(width, 32))
    launch = _find_ties.bind(
        matrix_tiles(n, width, Ties.TILE // columns, columns),
        n=n,
        size=extremes.shape[0],
        width=width,
        x_rows=sent.row_layout,
        x_columns=sent.column_layout,
        weight_rows=weighed.row_layout,
        weight_columns=weighed.column_layout,
        extreme_rows=received.row_layout,
        extreme_columns=received.column_layout,
        FACTOR=min(sent.factor, received.factor),
        WEIGHT_FACTOR=weighed.factor,
        EDGES=Ties.TILE // columns,
        COLUMNS=columns,
    )
    find = into(launch, new_words)
    return lambda sizes, *tensors: find(sizes, *tensors[:5])


@kernel(pointers=6, unspecialized="n size width")
def _find_ties(
    x_ptr: tl.tensor,
    weights_ptr: tl.tensor,
    extremes_ptr: tl.tensor,
    neighbours_ptr: tl.tensor,
    pairs_ptr: tl.tensor,
    words_ptr: tl.tensor,
    n: tl.tensor,
    size: tl.tensor,
    width: tl.tensor,
    x_rows: tl.tuple,
    x_columns: tl.tuple,
    weight_rows: tl.tuple,
    weight_columns: tl.tuple,
    extreme_rows: tl.tuple,
    extreme_columns: tl.tuple,
    FACTOR: tl.constexpr,
    WEIGHT_FACTOR: tl.constexpr,
    EDGES: tl.constexpr,
    COLUMNS: tl.constexpr,
) -> None:
    """A message that is NaN always counts as a tie, because it makes the extreme NaN."""
    across = tl.cdiv(width, COLUMNS)
    position = (tl.program_id(0) // across).to(tl.int64) * EDGES + tl.arange(0, EDGES)
    left = narrow(tl.program_id(0) % across, width) * COLUMNS
    column = left + tl.arange(0, COLUMNS)
    edge, sender, receiver = edges_at(neighbours_ptr, pairs_ptr, position, n)

    x_ptr, in_row = at_columns(x_ptr, column, width, x_columns, FACTOR)
    wanted = in_row & (receiver < size)[None, :]
    message = widened(tl.load(x_ptr + at_rows(sender, x_rows, FACTOR), wanted, 0))
    if weights_ptr is not None:
        weights_ptr, _ = at_columns(weights_ptr, column, width, weight_columns, WEIGHT_FACTOR)
        weights_ptr += at_rows(edge, weight_rows, WEIGHT_FACTOR)
        message *= widened(tl.load(weights_ptr, wanted, 0))
    extremes_ptr, _ = at_columns(extremes_ptr, column, width, extreme_columns, FACTOR)
    extreme = widened(tl.load(extremes_ptr + at_rows(receiver, extreme_rows, FACTOR), wanted, 0))
    is_tied = wanted & ((message == extreme) | (message != message))

    packed = to_words(is_tied.trans().reshape(EDGES * COLUMNS)).reshape(EDGES, COLUMNS // 32)
    word, words = left // 32 + tl.arange(0, COLUMNS // 32)[None, :], tl.cdiv(width, 32)
    words_ptr += edge.to(tl.int64)[:, None] * words + word
    tl.store(words_ptr, packed, (position < n)[:, None] & (word < words))
