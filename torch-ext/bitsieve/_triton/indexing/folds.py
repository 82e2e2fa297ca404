"""How the rows of a run become one: a load, a combine and a finish, which plug into `fold_runs`.

    LOAD(source, runs, done, nothing, READING)   the next few rows of each run, as a tuple
    COMBINE(total, value)                        one more row, or a piece of a long run
    FINISH(total, length)                        the result of a whole run, before it is rounded

A tile has a lane for each column of each run. Its `runs` are each one's first position, its count
of rows, and its last position.
"""

from __future__ import annotations

import math
from typing import Any, NamedTuple

import torch
import triton
import triton.language as tl

from ..._checks.indexing import Op
from ..primitives.matrix import at_rows
from ..primitives.payload import fill_bits, from_bits, widened


class Reading(NamedTuple):
    """What a load is compiled for.

    Attributes:
        factor: how many columns at a time are contiguous and aligned.
        unroll: the rows of each run that are in flight together.
        eviction: "evict_first" for rows that are not needed again.
        step: the distance between a run's positions.
    """

    factor: int
    unroll: int
    eviction: str = ""
    step: int = 1


class Fold(NamedTuple):
    """`identity` changes no total. An infinite one stands for an integer dtype's extreme."""

    load: Any
    combine: Any
    finish: Any
    identity: float = 0

    def identity_bits(self, dtype: torch.dtype) -> int | None:
        if dtype.is_floating_point or not self.identity:
            return fill_bits(self.identity, dtype)
        limits = torch.iinfo(dtype)
        return fill_bits(limits.max if self.identity > 0 else limits.min, dtype)


@triton.jit
def fold_runs(
    source: tl.tuple,
    first: tl.tensor,
    count: tl.tensor,
    identity: tl.tensor,
    LOAD: tl.constexpr,
    COMBINE: tl.constexpr,
    READING: tl.constexpr,
) -> tl.tensor:
    """Combine `count` rows from each `first`, in order. A source begins with `at_columns`."""
    nothing = from_bits(identity, source[0])
    total = tl.broadcast_to(widened(nothing), (source[1].numel, first.numel))
    done, most, last = 0, tl.max(count), tl.where(count > 0, first + count - 1, 0)
    while done < most:
        values = LOAD(source, (first, count, last), done, nothing, READING)
        for i in tl.static_range(READING.unroll):
            total = COMBINE(total, widened(values[i]))
        done += READING.unroll
    return total


@triton.jit
def load_entries(
    source: tl.tuple, runs: tl.tuple, done: tl.tensor, nothing: tl.tensor, READING: tl.constexpr
) -> tl.tuple:
    """The row of the entry at each position. The source ends with its row layout and the pairs."""
    first, count, last = runs
    rows: tl.tuple = ()
    for i in tl.static_range(READING.unroll):
        # Given a mask here, Triton 3.6 fails to compile some tiles.
        rows += (tl.load(source[3] + 2 * tl.minimum(first + (done + i), last) + 1),)
    return _load_rows(source, rows, count, done, nothing, READING)


@triton.jit
def load_pieces(
    source: tl.tuple, runs: tl.tuple, done: tl.tensor, nothing: tl.tensor, READING: tl.constexpr
) -> tl.tuple:
    """The row at each position itself. The source ends with its row layout."""
    first, count, _ = runs
    rows: tl.tuple = ()
    for i in tl.static_range(READING.unroll):
        rows += (first + (done + i) * READING.step,)
    return _load_rows(source, rows, count, done, nothing, READING)


@triton.jit
def _load_rows(
    source: tl.tuple,
    rows: tl.tuple,
    count: tl.tensor,
    done: tl.tensor,
    nothing: tl.tensor,
    READING: tl.constexpr,
) -> tl.tuple:
    """All are issued before any is awaited."""
    values: tl.tuple = ()
    for i in tl.static_range(READING.unroll):
        wanted = source[1] & (done + i < count)[None, :]
        row_ptr = source[0] + at_rows(rows[i], source[2], READING.factor)
        values += (tl.load(row_ptr, wanted, nothing, eviction_policy=READING.eviction),)
    return values


@triton.jit
def _add(total: tl.tensor, value: tl.tensor) -> tl.tensor:
    return total + value


@triton.jit
def _larger(total: tl.tensor, value: tl.tensor) -> tl.tensor:
    return tl.maximum(total, value, tl.PropagateNan.ALL)


@triton.jit
def _smaller(total: tl.tensor, value: tl.tensor) -> tl.tensor:
    return tl.minimum(total, value, tl.PropagateNan.ALL)


@triton.jit
def _as_it_is(total: tl.tensor, length: tl.tensor) -> tl.tensor:
    return total


@triton.jit
def _per_entry(total: tl.tensor, length: tl.tensor) -> tl.tensor:
    entries = tl.maximum(length, 1).to(total.dtype)[None, :]
    return total / entries if total.dtype == tl.float64 else tl.div_rn(total, entries)


FOLDS: dict[Op, Fold] = {
    "sum": Fold(load_entries, _add, _as_it_is),
    "mean": Fold(load_entries, _add, _per_entry),
    "amax": Fold(load_entries, _larger, _as_it_is, identity=-math.inf),
    "amin": Fold(load_entries, _smaller, _as_it_is, identity=math.inf),
}
