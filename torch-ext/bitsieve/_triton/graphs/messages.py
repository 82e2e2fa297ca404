"""The load with which a fold over sorted runs reads messages: a sender's row, times a weight."""

from __future__ import annotations

from typing import NamedTuple

import triton
import triton.language as tl

from ..indexing.folds import look_up, positions, read_rows
from ..primitives.payload import widened


class Weighing(NamedTuple):
    """The fields of a `Reading` for the senders' rows, and four more for the weights.

    Attributes:
        weight_factor: the same as `factor`, for the weights.
        sharing: how many neighbouring columns have one weight, which is then loaded once.
        in_order: whether the weights have been sorted, and so are indexed by position, not by edge.
        fuses: whether the load leaves the multiplication to `add_product`.
    """

    factor: int
    unroll: int
    ways: int
    weight_factor: int
    sharing: int
    in_order: bool
    fuses: bool
    step: int = 1


@triton.jit
def load_messages(
    source: tl.tuple,
    layout: tl.tuple,
    position: tl.tensor,
    left: tl.tensor,
    nothing: tl.tuple,
    READING: tl.constexpr,
) -> tl.tuple:
    """A fold's load. `source` ends with the weights and the ties, each `()` if there are none."""
    x_ptr, in_row, neighbours_ptr, pairs_ptr, weighing, tying = source
    senders = look_up(neighbours_ptr, 1, position, left, READING)
    edges = look_up(pairs_ptr + 1, 2, position, left, READING)  # If unused, it is compiled away.
    if len(weighing) > 0:
        weights_ptr, has_weight, stride = weighing
        own = positions(position, READING) if READING.in_order else edges
        weights = read_rows(weights_ptr, has_weight, (stride,), own, left, 1, READING.weight_factor)
    if len(tying) > 0:
        words_ptr, has_word, stride, bit = tying
        words = read_rows(words_ptr, has_word, (stride,), edges, left, 0, 1)
    rows = read_rows(x_ptr, in_row, layout, senders, left, nothing[0], READING.factor)

    messages: tl.tuple = ()
    for i in tl.static_range(len(rows)):
        message: tl.tuple = (widened(rows[i]),)
        if len(weighing) > 0:
            weight = _spread(widened(weights[i]), in_row.numel)
            message = (message[0], weight) if READING.fuses else (message[0] * weight,)
        if len(tying) > 0:
            is_tied = _spread(words[i], in_row.numel) >> bit & 1 != 0
            message = (tl.where(is_tied, message[0], 0),)
        messages += (message,)
    return messages


@triton.jit
def add_product(total: tl.tuple, other: tl.tuple) -> tl.tuple:
    """A fold's combine. `other` is either a row and its weights, or a plain total."""
    return (tl.fma(other[0], other[1], total[0]) if len(other) > 1 else total[0] + other[0],)


@triton.jit
def _spread(shared: tl.tensor, COLUMNS: tl.constexpr) -> tl.tensor:
    """Repeat each of a few values for the neighbouring columns that share it.

    Left to broadcasting, even a single one would be loaded once for each column of a thread.
    """
    GROUPS: tl.constexpr = shared.shape[0]
    RUNS: tl.constexpr = shared.shape[1]
    if GROUPS < COLUMNS:
        shared = tl.broadcast_to(shared[:, None, :], (GROUPS, COLUMNS // GROUPS, RUNS))
        shared = shared.reshape(COLUMNS, RUNS)
    return shared
