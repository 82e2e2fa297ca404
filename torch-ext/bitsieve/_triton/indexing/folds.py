"""How the rows of a run become one: a load, a combine and a finish, which plug into `fold_runs`.

    LOAD(source, layout, positions, exist, nothing, READING)   a row for each of a few positions
    COMBINE(total, value)                                      one more row, or a long run's piece
    FINISH(total, length)                                      a run's result, before it is rounded

A tile has a lane for each column of each run. A load gets a tuple of positions, so that it can
issue all of its reads of one kind before it awaits any. The layout of the rows is no part of the
source, because Triton loses the constants of a tuple that lies within another.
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
    layout: tl.tuple,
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
    UNROLL: tl.constexpr = READING.unroll
    done, most = 0, tl.max(count)
    while done < most:
        positions, exist = (), ()  # type: tuple[tl.tensor, ...], tuple[tl.tensor, ...]
        for i in tl.static_range(UNROLL):
            positions += (first + (done + i) * READING.step,)
            exist += (done + i < count,)
        values = LOAD(source, layout, positions, exist, nothing, READING)
        for i in tl.static_range(UNROLL):
            total = COMBINE(total, widened(values[i]))
        done += UNROLL
    return total


@triton.jit
def load_rows(
    source: tl.tuple,
    layout: tl.tuple,
    rows: tl.tuple,
    exist: tl.tuple,
    nothing: tl.tensor,
    READING: tl.constexpr,
) -> tl.tuple:
    """The positions are the rows."""
    values: tl.tuple = ()
    for i in tl.static_range(len(rows)):
        row_ptr = source[0] + at_rows(rows[i], layout, READING.factor)
        wanted = source[1] & exist[i][None, :]
        values += (tl.load(row_ptr, wanted, nothing, eviction_policy=READING.eviction),)
    return values


@triton.jit
def _load_entries(
    source: tl.tuple,
    layout: tl.tuple,
    positions: tl.tuple,
    exist: tl.tuple,
    nothing: tl.tensor,
    READING: tl.constexpr,
) -> tl.tuple:
    """Each position's entry's row. The source ends with the pairs and each run's last position."""
    pairs_ptr, last = source[2], source[3]
    rows: tl.tuple = ()
    for i in tl.static_range(len(positions)):
        # Given a mask here, Triton 3.6 fails to compile some tiles.
        rows += (tl.load(pairs_ptr + 2 * tl.minimum(positions[i], last) + 1),)
    return load_rows(source, layout, rows, exist, nothing, READING)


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
    "sum": Fold(_load_entries, _add, _as_it_is),
    "mean": Fold(_load_entries, _add, _per_entry),
    "amax": Fold(_load_entries, _larger, _as_it_is, identity=-math.inf),
    "amin": Fold(_load_entries, _smaller, _as_it_is, identity=math.inf),
}
