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
    """Applies an `Index` along any dim of a tensor, where each line may have an index of its own.

    Args:
        groups: an `Index` with an entry for each position in `dims`.
        dims: the data's dims that the index covers. The last is the one that is reduced. Along the
            others, the index's "own" dims, each line has its own index and its own targets. Along
            any dim that is not listed, all lines share them.
        targets: the shape of the targets: the sizes of the own dims, then the targets of one line.
    """

    def __init__(self, groups: Index, dims: tuple[int, ...], targets: tuple[int, ...]) -> None:
        self._groups, self._dims, self._targets = groups, dims, targets
        self._own, self._front = len(dims) - 1, tuple(range(len(dims)))

    @staticmethod
    def of(
        index: Tensor, dim: int, size: int, read: Callable[[Tensor, int], Index] = index_in_range
    ) -> Along:
        """Sort an index that has the data's shape, and names `size` targets in each line.

        Lines share the index along the dims in which it is expanded. `read` makes the `Index`.
        """
        own = [d for d in range(index.ndim) if d != dim and not _is_shared(index, d)]
        lines = tuple(index.shape[d] for d in own)
        kept = [slice(None) if d == dim or d in own else 0 for d in range(index.ndim)]
        index = index[tuple(kept)].movedim(sum(d < dim for d in own), -1)
        if own:
            # One `Index` serves all lines, so each line gets a range of `size` targets in it.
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
        """Return the extremes and their positions in a line, or its length where there is none."""
        length = source.shape[self._dims[-1]]
        missing = -1 if self._own else length
        extremes, positions = first_extremes(self._groups, self._rows(source), op, missing)
        if self._own:
            positions = (positions % max(length, 1)).where(positions >= 0, length)
        return self._by_target(extremes), self._by_target(positions)

    def _rows(self, x: Tensor) -> Tensor:
        """Move the dims that the index covers to the front, where an `Index` expects them."""
        return x if self._dims == self._front else x.movedim(self._dims, self._front)

    def _by_entry(self, rows: Tensor) -> Tensor:
        """Undo `_rows`, for a result with a row for each entry."""
        if self._dims == self._front:
            return rows
        return rows.movedim(self._front, self._dims).contiguous()

    def _by_target(self, rows: Tensor) -> Tensor:
        """Undo `_rows`, for a result with a row for each target."""
        return self._by_entry(rows.view(*self._targets, *rows.shape[1:]) if self._own else rows)


def _is_shared(index: Tensor, dim: int) -> bool:
    length = index.shape[dim]
    return surely(length == 1) or (surely(index.stride(dim) == 0) and not surely(length == 0))
