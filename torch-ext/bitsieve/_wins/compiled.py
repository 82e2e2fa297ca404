"""Whether our operators beat what Inductor would run. Times are picoseconds.

An entry is one position in an index. A walk is one of our kernels that visits the entries in sorted
order, and its rival is the code that would run in its place.
"""

from __future__ import annotations

from collections.abc import Sequence
from typing import Literal, NamedTuple

from torch import Tensor

from . import rules
from .rows import missed_share, sorting_time
from .thresholds import CompiledRates, CompiledWins, Host, SumRates, SumWins

# What the walk computes: a reduction of picked or weighted rows, a reduction of plain rows, the
# number of entries for each target, or a dot product for each entry.
Way = Literal["aggregate", "reduce", "counts", "dot"]
# Inductor has kernels of its own only for sums by atomics, and calls torch's for the rest.
Rival = Literal[
    "Inductor", "torch's index_add", "torch's scatter_reduce", "torch's sorted sum", "our sum"
]
# The time for each addend, for the rivals that are torch's kernels.
_TORCHS_ADDEND = {
    "torch's index_add": SumRates.TORCHS_INDEX_ADD,
    "torch's scatter_reduce": SumRates.TORCHS_SCATTER_REDUCE,
    "torch's sorted sum": SumRates.TORCHS_SORTED,
}


class Work(NamedTuple):
    """One walk through sorted entries, each of which stands for a row of `width` elements.

    Attributes:
        targets: the number of rows that the entries are sorted by.
        sources: the number of rows in the table that entries pick from, or 0 if each has its own.
        l2: the bytes of the GPU's L2 cache.
        to_store: the elements that must be stored for the walk to read, and that Inductor would
            fuse away.
        has_base: whether the result is combined with an existing tensor.
        is_strided: whether the elements of an entry's own row are not contiguous.
    """

    way: Way
    rival: Rival
    entries: int
    targets: int
    sources: int
    width: int
    itemsize: int
    l2: int
    to_store: int = 0
    has_base: bool = False
    is_strided: bool = False

    @property
    def row_bytes(self) -> int:
        return self.width * self.itemsize


def gains(work: Work) -> bool:
    """Whether a walk saves more than its launches cost, leaving the sort aside."""
    if work.way == "counts":
        return True
    return not (work.is_strided or _takes_more_memory(work)) and _profit(work) >= 0


def repay_sort(works: Sequence[Work]) -> bool:
    """Whether walks that share one sort, and that each gain, together also pay for that sort."""
    if any(map(_rival_sorts, works)):
        return True
    profit = sum(_profit(work) for work in works if work.way != "counts")
    return profit >= sorting_time(works[0].entries) + Host.COMPILED_SORT


def gather(x: Tensor, dim: int, index: Tensor) -> bool:
    """Whether ours is faster, which it is only for an index that picks single elements.

    Inductor picks whole rows about as fast as we do, and single elements as fast as torch does.
    """
    return not rules.shares_rows(index, dim) and rules.gather(x, dim, index)


def scatter_add(x: Tensor, dim: int, index: Tensor, src: Tensor) -> bool:
    return not rules.shares_rows(index, dim) and rules.scatter_add(x, dim, index, src)


def _takes_more_memory(work: Work) -> bool:
    """Whether the walk stores too much that its rival would not. Only Inductor avoids storing."""
    allowed = work.entries * max(work.width * CompiledWins.MOST_STORED, 1)
    return work.rival == "Inductor" and work.to_store > allowed


def _rival_sorts(work: Work) -> bool:
    is_wide = work.width >= SumWins.NARROWEST_ROW
    return work.rival == "torch's sorted sum" or (work.rival == "our sum" and is_wide)


def _profit(work: Work) -> float:
    """The device time that a walk saves, less the charge for its host time.

    Our sort is not counted. If the rival sorts too, its sort counts as saved, with no charge.
    """
    if work.way == "dot":
        missed = _missed(work, work.sources + work.targets)
        saved = work.entries * work.row_bytes * missed * CompiledRates.SAVED_BY_DOT
        return saved - Host.COMPILED_WALK
    saved = _rivals_time(work) - _our_time(work)
    if _rival_sorts(work):
        return saved + sorting_time(work.entries)
    return saved - Host.COMPILED_WALK


def _rivals_time(work: Work) -> float:
    if addend := _TORCHS_ADDEND.get(work.rival):
        return work.entries * work.width * addend
    byte = CompiledRates.ATOMIC_BYTE + _missed(work, work.targets) * CompiledRates.MISSED_BYTE
    return work.entries * work.row_bytes * byte


def _our_time(work: Work) -> float:
    byte = CompiledRates.PICKED_BYTE if work.sources else SumRates.BYTE
    reading = work.entries * max(work.row_bytes * byte, CompiledRates.ENTRY)
    passes = CompiledRates.PASSES_WITH_BASE if work.has_base else 1
    stored = work.to_store * work.itemsize if work.rival == "Inductor" else 0
    return reading + (passes * work.targets * work.row_bytes + stored) * SumRates.BYTE


def _missed(work: Work, rows: int) -> float:
    """The share of accesses that miss L2, in a tensor of this many rows."""
    return missed_share(rows * work.row_bytes, work.l2 * CompiledRates.RESIDENT_L2)
