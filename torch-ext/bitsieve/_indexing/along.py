"""An `Index` that works along any dim of a tensor, as `scatter` does."""

from __future__ import annotations

import math
from typing import Callable

import torch
from torch import Tensor

from .._checks.indexing import IndexOp, Winner
from .._checks.sizes import surely
from .._views import by_row
from .index import Index, first_extremes, index_in_range


class Along:
    """Each line of a tensor, along the last of some `dims`, has targets of its own.

    Lines share their index, but for those along the other `dims`, which are the index's own. The
    `groups` have an entry for each position in all `dims`, and `targets` is their targets' shape.
    """

    def __init__(self, groups: Index, dims: tuple[int, ...], targets: tuple[int, ...]) -> None:
        self._groups, self._dims, self._targets = groups, dims, targets
        self._own, self._front = len(dims) - 1, tuple(range(len(dims)))

    @staticmethod
    def of(
        index: Tensor, dim: int, size: int, read: Callable[[Tensor, int], Index] = index_in_range
    ) -> Along:
        """The index is shaped as the data. It has no dim of its own where it is expanded."""
        own = [d for d in range(index.ndim) if d != dim and not _is_shared(index, d)]
        lines = tuple(index.shape[d] for d in own)
        kept = [slice(None) if d == dim or d in own else 0 for d in range(index.ndim)]
        index = index[tuple(kept)].movedim(sum(d < dim for d in own), -1)
        if own:
            firsts = size * torch.arange(math.prod(lines), device=index.device).view(*lines, 1)
            index = (firsts + index).where((index >= 0) & (index.long() < size), -1)
        return Along(read(index, math.prod(lines) * size), (*own, dim), (*lines, size))

    def counts(self, ndim: int) -> Tensor:
        """How many entries each target has, shaped to broadcast against a result."""
        return self._by_target(by_row(self._groups.counts, ndim - self._own))

    def take(self, x: Tensor) -> Tensor:
        return self._by_entry(self._groups.take(self._rows(x).flatten(0, self._own)))

    def reduce(self, source: Tensor, op: IndexOp = "sum") -> Tensor:
        return self._by_target(self._groups.reduce(self._rows(source), op))

    def softmax(self, scores: Tensor) -> Tensor:
        return self._by_entry(self._groups.softmax(self._rows(scores)))

    def first_extremes(self, source: Tensor, op: Winner) -> tuple[Tensor, Tensor]:
        """A position is one in its line, or the line's length for a target with no extreme."""
        length = source.shape[self._dims[-1]]
        missing = -1 if self._own else length
        extremes, positions = first_extremes(self._groups, self._rows(source), op, missing)
        if self._own:
            positions = (positions % max(length, 1)).where(positions >= 0, length)
        return self._by_target(extremes), self._by_target(positions)

    def _rows(self, x: Tensor) -> Tensor:
        return x if self._dims == self._front else x.movedim(self._dims, self._front)

    def _by_entry(self, rows: Tensor) -> Tensor:
        if self._dims == self._front:
            return rows
        return rows.movedim(self._front, self._dims).contiguous()

    def _by_target(self, rows: Tensor) -> Tensor:
        return self._by_entry(rows.view(*self._targets, *rows.shape[1:]) if self._own else rows)


def _is_shared(index: Tensor, dim: int) -> bool:
    length = index.shape[dim]
    return surely(length == 1) or (surely(index.stride(dim) == 0) and not surely(length == 0))
