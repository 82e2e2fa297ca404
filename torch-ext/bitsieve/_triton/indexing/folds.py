"""Folds: the ways to reduce the rows of a run to one row, such as a sum, a maximum or an argmax.

A fold is three functions, which kernels take as constexprs:

    LOAD(source, layout, position, left, nothing, READING)   reads a few more rows, each as a total
    COMBINE(total, other)                                    merges two totals
    FINISH(total, length, nothing)                           gives a run's result, not yet rounded

A total is a tuple of one tile, or of two if the fold keeps a second value beside each element, as
argmax keeps an entry. A tile has a lane for each column of each run. `nothing` is the total that
stands for no row, and `left` is the number of rows that each run has still to read.

A load takes several rows, so that it can issue all their reads before it waits for any. `source` is
a tuple of pointers and masks. The rows' `layout` is passed beside it, because Triton loses the
constants in a tuple that is inside another.
"""

from __future__ import annotations

import math
from typing import Any, NamedTuple

import torch
import triton
import triton.language as tl

from ..._checks.indexing import Op, Winner
from ..primitives.layout import integers_of, unsigned_64
from ..primitives.matrix import row_offsets
from ..primitives.payload import divided, fill_bits, from_bits, widened
from ..primitives.sort import log2


class Reading(NamedTuple):
    """The compile-time constants of a load.

    Attributes:
        factor: how many columns at a time are contiguous and aligned.
        unroll: how many rows each lane loads at once.
        ways: how many lanes share one column of a run, and take its rows in turn.
        streams: whether rows are not needed again, and should leave L2 first.
        step: the distance between the positions of a run's consecutive rows.
    """

    factor: int
    unroll: int
    ways: int = 1
    streams: bool = False
    step: int = 1


class Fold(NamedTuple):
    """A fold's three functions, and the values that it starts from.

    Attributes:
        identity: the value that changes no total. For integers, an infinite one stands for the
            dtype's lowest or highest value.
        second: the starting value of a total's second tile, or None if there is no such tile.
    """

    load: Any
    combine: Any
    finish: Any
    identity: float = 0
    second: int | None = None

    @property
    def keeps_entries(self) -> bool:
        return self.load is _load_with_entries

    def identity_bits(self, dtype: torch.dtype) -> int | None:
        if dtype.is_floating_point or not self.identity:
            return fill_bits(self.identity, dtype)
        limits = torch.iinfo(dtype)
        return fill_bits(limits.max if self.identity > 0 else limits.min, dtype)


@triton.jit
def fold_runs(
    source: tl.tuple,
    layout: tl.tuple,
    first: tl.tensor,
    count: tl.tensor,
    nothing: tl.tuple,
    LOAD: tl.constexpr,
    COMBINE: tl.constexpr,
    READING: tl.constexpr,
) -> tl.tuple:
    """Return the total of each run, which has `count` rows from the position `first` on.

    `source` begins with the pointers and the mask that `at_columns` returns. What follows them
    depends on the load.
    """
    UNROLL: tl.constexpr = READING.unroll
    WAYS: tl.constexpr = READING.ways
    if WAYS > 1:
        way = tl.arange(0, WAYS)[None, :]
        first = (first[:, None] + way).reshape(first.numel * WAYS)
        count = ((count[:, None] + (WAYS - 1 - way)) // WAYS).reshape(count.numel * WAYS)
    total: tl.tuple = ()
    for part in tl.static_range(len(nothing)):
        total += (tl.broadcast_to(widened(nothing[part]), (source[1].numel, first.numel)),)

    done, most = 0, tl.max(count)
    while done < most:
        position = first + done * (READING.step * WAYS)
        rows = LOAD(source, layout, position, count - done, nothing, READING)
        for i in tl.static_range(UNROLL):
            total = COMBINE(total, rows[i])
        done += UNROLL

    for _ in tl.static_range(log2(WAYS)):
        total = _combine_neighbours(total, COMBINE)
    return total


@triton.jit
def _combine_neighbours(total: tl.tuple, COMBINE: tl.constexpr) -> tl.tuple:
    """Halve the ways of each run, by combining them in pairs."""
    evens, odds = (), ()  # type: tuple[tl.tensor, ...], tuple[tl.tensor, ...]
    for part in tl.static_range(len(total)):
        even, odd = total[part].reshape(total[0].shape[0], total[0].shape[1] // 2, 2).split()
        evens += (even,)
        odds += (odd,)
    return COMBINE(evens, odds)


@triton.jit
def no_row(
    IDENTITY: tl.constexpr,
    like_ptr: tl.tensor,
    second: tl.tensor,
    second_ptr: tl.tensor,
    starts_ptr: tl.tensor,
) -> tl.tuple:
    """Return `nothing`, which a load gives where no row exists. Entries take the starts' dtype."""
    nothing: tl.tuple = (from_bits(tl.full((), IDENTITY, tl.int64), like_ptr),)
    if second_ptr is not None:
        like_second = second_ptr if second_ptr.dtype.element_ty.is_floating() else starts_ptr
        nothing += (second.to(like_second.dtype.element_ty),)
    return nothing


# Loads.


@triton.jit
def read_rows(
    columns_ptr: tl.tensor,
    in_row: tl.tensor,
    layout: tl.tuple,
    rows: tl.tuple,
    left: tl.tensor,
    other: tl.tensor,
    FACTOR: tl.constexpr,
    STREAMS: tl.constexpr = False,
) -> tl.tuple:
    """Load a tile in the data's dtype for each of the `rows`, from `positions` or `look_up`."""
    tiles: tl.tuple = ()
    EVICTION: tl.constexpr = "evict_first" if STREAMS else ""
    # With the new dim added before the comparisons, Triton converts its layout only once.
    left = left[None, :]
    for i in tl.static_range(len(rows)):
        row_ptr = columns_ptr + row_offsets(rows[i], layout, FACTOR)
        tiles += (tl.load(row_ptr, in_row & (left > i), other, eviction_policy=EVICTION),)
    return tiles


@triton.jit
def positions(position: tl.tensor, READING: tl.constexpr) -> tl.tuple:
    """Each run's next few positions."""
    found: tl.tuple = ()
    position = unsigned_64(position)[None, :]
    for i in tl.static_range(tl.constexpr(READING.unroll)):
        found += (position + i * READING.step * READING.ways,)
    return found


@triton.jit
def look_up(
    list_ptr: tl.tensor,
    STRIDE: tl.constexpr,
    position: tl.tensor,
    left: tl.tensor,
    READING: tl.constexpr,
) -> tl.tuple:
    """Load a list's values at each run's next few positions. The list is in sorted order."""
    found: tl.tuple = ()
    list_ptr += STRIDE * position
    for i in tl.static_range(tl.constexpr(READING.unroll)):
        found += (tl.load(list_ptr + STRIDE * i * READING.ways, left > i, 0)[None, :],)
    return found


@triton.jit
def _read_entries(
    source: tl.tuple,
    layout: tl.tuple,
    position: tl.tensor,
    left: tl.tensor,
    other: tl.tensor,
    READING: tl.constexpr,
) -> tl.tuple:
    """Return the next few entries of each run, and their rows.

    `source` ends with the sort's pairs. If there are none, each position is its own entry.
    """
    if len(source) > 2:
        entries = look_up(source[2] + 1, 2, position, left, READING)
    else:
        entries = positions(position, READING)
    rows = read_rows(
        source[0], source[1], layout, entries, left, other, READING.factor, READING.streams
    )
    return entries, rows


@triton.jit
def _load_values(
    source: tl.tuple,
    layout: tl.tuple,
    position: tl.tensor,
    left: tl.tensor,
    nothing: tl.tuple,
    READING: tl.constexpr,
) -> tl.tuple:
    _, values = _read_entries(source, layout, position, left, nothing[0], READING)
    totals: tl.tuple = ()
    for i in tl.static_range(len(values)):
        totals += ((widened(values[i]),),)
    return totals


@triton.jit
def _load_with_entries(
    source: tl.tuple,
    layout: tl.tuple,
    position: tl.tensor,
    left: tl.tensor,
    nothing: tl.tuple,
    READING: tl.constexpr,
) -> tl.tuple:
    entries, values = _read_entries(source, layout, position, left, nothing[0], READING)
    totals: tl.tuple = ()
    for i in tl.static_range(len(values)):
        entry = tl.where(left[None, :] > i, entries[i].to(nothing[1].dtype), nothing[1])
        totals += ((widened(values[i]), tl.broadcast_to(entry, values[i].shape)),)
    return totals


@triton.jit
def _load_as_peaks(
    source: tl.tuple,
    layout: tl.tuple,
    position: tl.tensor,
    left: tl.tensor,
    nothing: tl.tuple,
    READING: tl.constexpr,
) -> tl.tuple:
    """Load each score as a total for `_add_exponentials`: it is its own peak, with a sum of 1.

    The 1 of a score of -inf is scaled to 0 when it is combined with any greater score.
    """
    _, scores = _read_entries(source, layout, position, left, nothing[0], READING)
    totals: tl.tuple = ()
    for i in tl.static_range(len(scores)):
        score = widened(scores[i])
        totals += ((score, tl.full(score.shape, 1, score.dtype)),)
    return totals


# Combines.


@triton.jit
def _add(total: tl.tuple, other: tl.tuple) -> tl.tuple:
    return (total[0] + other[0],)


@triton.jit
def _larger(total: tl.tuple, other: tl.tuple) -> tl.tuple:
    return (tl.maximum(total[0], other[0], tl.PropagateNan.ALL),)


@triton.jit
def _smaller(total: tl.tuple, other: tl.tuple) -> tl.tuple:
    return (tl.minimum(total[0], other[0], tl.PropagateNan.ALL),)


@triton.jit
def _first_larger(total: tl.tuple, other: tl.tuple) -> tl.tuple:
    return _first_winner(total, other, other[0] > total[0], other[0] == total[0])


@triton.jit
def _first_smaller(total: tl.tuple, other: tl.tuple) -> tl.tuple:
    return _first_winner(total, other, other[0] < total[0], other[0] == total[0])


@triton.jit
def _first_nan_or_larger(total: tl.tuple, other: tl.tuple) -> tl.tuple:
    return _first_nan_or_winner(total, other, other[0] > total[0])


@triton.jit
def _first_nan_or_smaller(total: tl.tuple, other: tl.tuple) -> tl.tuple:
    return _first_nan_or_winner(total, other, other[0] < total[0])


@triton.jit
def _first_nan_or_winner(total: tl.tuple, other: tl.tuple, wins: tl.tensor) -> tl.tuple:
    is_nan, was_nan = other[0] != other[0], total[0] != total[0]
    return _first_winner(total, other, wins | (is_nan & ~was_nan), is_nan | (other[0] == total[0]))


@triton.jit
def _first_winner(total: tl.tuple, other: tl.tuple, wins: tl.tensor, ties: tl.tensor) -> tl.tuple:
    """Take `other` where it wins, or where it ties and has the earlier entry.

    Entries are compared unsigned, so that -1, which stands for no entry, comes last.
    """
    unsigned: tl.constexpr = integers_of(total[1].dtype.primitive_bitwidth, False)
    wins |= ties & (other[1].to(unsigned) < total[1].to(unsigned))
    return tl.where(wins, other[0], total[0]), tl.where(wins, other[1], total[1])


@triton.jit
def _add_exponentials(total: tl.tuple, other: tl.tuple) -> tl.tuple:
    """Merge two totals, each a peak (the largest score) and the sum of `exp(score - peak)`."""
    scale = tl.where(total[0] == other[0], 1, tl.exp(-tl.abs(total[0] - other[0])))
    rises = other[0] > total[0]
    lower, upper = tl.where(rises, total[1], other[1]), tl.where(rises, other[1], total[1])
    return tl.maximum(total[0], other[0], tl.PropagateNan.ALL), tl.fma(lower, scale, upper)


# Finishes.


@triton.jit
def _as_it_is(total: tl.tuple, length: tl.tensor, nothing: tl.tuple) -> tl.tuple:
    return total


@triton.jit
def _zero_if_empty(total: tl.tuple, length: tl.tensor, nothing: tl.tuple) -> tl.tuple:
    first = tl.where(length[None, :] > 0, total[0], 0)
    return (first, total[1]) if len(total) > 1 else (first,)


@triton.jit
def _zero_if_unbeaten(total: tl.tuple, length: tl.tensor, nothing: tl.tuple) -> tl.tuple:
    """A run of floats that holds only NaN and the identity counts as empty."""
    is_empty = length[None, :] == 0
    if total[0].dtype.is_floating():
        is_empty = total[0] == widened(nothing[0])
    return tl.where(is_empty, 0, total[0]), tl.where(is_empty, nothing[1], total[1])


@triton.jit
def _per_entry(total: tl.tuple, length: tl.tensor, nothing: tl.tuple) -> tl.tuple:
    return (divided(total[0], tl.maximum(length, 1).to(total[0].dtype)[None, :]),)


FOLDS: dict[Op, Fold] = {
    "sum": Fold(_load_values, _add, _as_it_is),
    "mean": Fold(_load_values, _add, _per_entry),
    "amax": Fold(_load_values, _larger, _zero_if_empty, identity=-math.inf),
    "amin": Fold(_load_values, _smaller, _zero_if_empty, identity=math.inf),
}
# The second tile is the entry of the first extreme.
WITH_ENTRIES: dict[Winner, Fold] = {
    "amax": Fold(_load_with_entries, _first_nan_or_larger, _zero_if_empty, -math.inf, second=-1),
    "amin": Fold(_load_with_entries, _first_nan_or_smaller, _zero_if_empty, math.inf, second=-1),
    "max": Fold(_load_with_entries, _first_larger, _zero_if_unbeaten, -math.inf, second=-1),
    "min": Fold(_load_with_entries, _first_smaller, _zero_if_unbeaten, math.inf, second=-1),
}
EXPONENTIALS = Fold(_load_as_peaks, _add_exponentials, _as_it_is, identity=-math.inf, second=0)
