"""Whether our operators beat what Inductor would run. Times are picoseconds."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Literal, NamedTuple

from torch import Tensor

from . import rules
from .rows import sorting_time
from .thresholds import CompiledRates, CompiledWins, Host, SumRates

Way = Literal["aggregate", "reduce", "counts", "dot"]
# Inductor has kernels of its own only for sums by atomics, and calls torch's for the rest.
Rival = Literal[
    "Inductor", "torch's index_add", "torch's scatter_reduce", "torch's sorted sum", "our sum"
]
_SORTING = "torch's sorted sum", "our sum"
_ADDEND = {
    "Inductor": CompiledRates.INDUCTORS_ADDEND,
    "torch's index_add": SumRates.TORCHS_INDEX_ADD,
    "torch's scatter_reduce": SumRates.TORCHS_SCATTER_REDUCE,
    "torch's sorted sum": SumRates.TORCHS_SORTED,
    "our sum": SumRates.TORCHS_SORTED,
}


class Work(NamedTuple):
    """One walk through sorted entries, each of which stands for a row of `width` elements.

    Attributes:
        sources: the rows of the table that entries pick from, or 0 if each has its own.
        to_store: the elements that the walk reads from memory, and that Inductor need not store.
        is_strided: whether the elements of an entry's own row lie apart.
    """

    way: Way
    rival: Rival
    entries: int
    targets: int
    sources: int
    width: int
    itemsize: int
    to_store: int = 0
    has_base: bool = False
    is_strided: bool = False

    @property
    def addends(self) -> int:
        return self.entries * self.width


def gains(work: Work) -> bool:
    """Whether it is worth its own launches, once its entries are sorted."""
    if work.way == "counts":
        return True
    # A step's peak of memory must not grow.
    is_stored_for_us = work.rival in ("Inductor", "our sum") and work.to_store > max(
        work.entries, work.addends * CompiledWins.MOST_STORED
    )
    return not (work.is_strided or is_stored_for_us) and _saved(work) >= _least_saved(work)


def repay_sort(works: Sequence[Work]) -> bool:
    """Whether walks that each gain, and that share one order, also pay for sorting."""
    if any(work.rival in _SORTING for work in works):
        return True
    saved = sum(_saved(work) - _least_saved(work) for work in works if work.way != "counts")
    return saved >= sorting_time(works[0].entries) + Host.COMPILED_SORT


def _least_saved(work: Work) -> float:
    return 0 if work.rival in _SORTING else Host.COMPILED_WALK


def _saved(work: Work) -> float:
    """The device time, apart from our sort."""
    row_bytes = work.width * work.itemsize
    passes = CompiledRates.MERGING_PASSES if work.has_base else 1
    moved = passes * work.targets * row_bytes + 2 * work.to_store * work.itemsize
    per_byte = CompiledRates.PICKED_BYTE if work.sources else SumRates.BYTE
    ours = work.entries * max(row_bytes * per_byte, CompiledRates.ENTRY) + moved * SumRates.BYTE
    return _rivals_time(work) - ours


def _rivals_time(work: Work) -> float:
    if work.way == "dot":
        return work.addends * work.itemsize * CompiledRates.INDUCTORS_DOT_BYTE
    sorting = sorting_time(work.entries) if work.rival in _SORTING else 0
    return sorting + work.addends * _ADDEND[work.rival]


def gather(x: Tensor, dim: int, index: Tensor) -> bool:
    """Inductor picks whole rows about as fast as we do, and single elements as torch does."""
    return not rules.shares_rows(index, dim) and rules.gather(x, dim, index)


def scatter_add(x: Tensor, dim: int, index: Tensor, src: Tensor) -> bool:
    return not rules.shares_rows(index, dim) and rules.scatter_add(x, dim, index, src)
