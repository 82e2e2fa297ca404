"""Whether our operators beat what Inductor would run. Times are picoseconds."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Literal, NamedTuple

from torch import Tensor

from . import rules

Way = Literal["aggregate", "reduce", "counts", "dot"]
# Inductor has kernels of its own only for sums by atomics, and calls torch's for the rest.
Rival = Literal[
    "Inductor", "torch's index_add", "torch's scatter_reduce", "torch's sorted sum", "our sum"
]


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


def gains(work: Work) -> bool:
    return (not work.is_strided and work.entries * work.width > 1 << 25) or work.way == "counts"


def repay_sort(works: Sequence[Work]) -> bool:
    return True


def gather(x: Tensor, dim: int, index: Tensor) -> bool:
    """Inductor picks whole rows about as fast as we do, and single elements as torch does."""
    return not rules.shares_rows(index, dim) and rules.gather(x, dim, index)


def scatter_add(x: Tensor, dim: int, index: Tensor, src: Tensor) -> bool:
    return not rules.shares_rows(index, dim) and rules.scatter_add(x, dim, index, src)
