"""The twin of `Index`. Saved files name this module, the class and its two attributes."""

from __future__ import annotations

import math

import torch
from torch import Tensor

from .. import _views as views
from .._checks import indexing as checks
from .._checks.devices import Movable, moved
from .._checks.indexing import IndexOp, Winner
from .._checks.values import Scalar
from ._dtypes import summable
from ._indexing import gather, index_select, safe_for_torch


class Index(Movable):
    """Groups the entries of `index` by which of `size` targets they name, and drops the others.

    This is the plain-torch twin of `bitsieve.Index`.
    """

    def __init__(self, index: Tensor, size: int) -> None:
        self._size = size = checks.groups(index, size)
        # Dropped entries go to an extra target, `size`, whose row is cut from every result.
        self._index = index.long().where((index >= 0) & (index.long() < size), size).contiguous()

    @classmethod
    def from_offsets(cls, offsets: Tensor, entries: int) -> Index:
        """Make an `Index` of `entries` entries, in which target t has `offsets[t]:offsets[t + 1]`.

        This is the plain-torch twin of `bitsieve.Index.from_offsets`.
        """
        entries = checks.offsets(offsets, entries)
        checks.assert_offsets(offsets, entries)
        return cls(views.targets_of(offsets, entries), offsets.shape[0] - 1)

    @property
    def counts(self) -> Tensor:
        """How many entries each target has: int64 `[size]`.

        This is the plain-torch twin of `bitsieve.Index.counts`.
        """
        return self._scatter(torch.ones_like(self._index).view(-1), "sum")[:-1].clone()

    def take(self, x: Tensor, *, fill_value: Scalar = 0) -> Tensor:
        """Return `x[index]`, with `fill_value` in the rows of dropped entries.

        This is the plain-torch twin of `bitsieve.Index.take`.
        """
        fill_value = checks.take(x, self._index, self._size, fill_value)
        rows = index_select(x, 0, self._index.view(-1), fill_value=fill_value)
        return rows.view((*self._index.shape, *x.shape[1:]))

    def reduce(self, source: Tensor, op: IndexOp = "sum") -> Tensor:
        """Combine each target's rows of `source` by `op`, which gives `[size, ...]`.

        This is the plain-torch twin of `bitsieve.Index.reduce`.
        """
        checks.reduce(source, self._index, self._index.shape, op)
        rows = self._rows(source)
        if op == "logsumexp":
            peaks, _, sums = self._exponentials(rows)
            result = peaks.where(peaks.isinf(), sums.log() + peaks)
        elif op in checks.EXTREMES:
            result = self._extreme(rows, op)
        else:
            result = self._scatter(rows, "sum")
        if op == "mean":
            result = result / self._scatter(torch.ones_like(rows), "sum").clamp(min=1)
        return result[:-1].to(source.dtype).clone()

    def argmax(self, source: Tensor) -> Tensor:
        """Return the first entry that holds each target's largest element of `source`, or -1.

        This is the plain-torch twin of `bitsieve.Index.argmax`.
        """
        return self._first_extremes(source, "amax", -1)[1]

    def argmin(self, source: Tensor) -> Tensor:
        """Return the first entry that holds each target's smallest element of `source`, or -1.

        This is the plain-torch twin of `bitsieve.Index.argmin`.
        """
        return self._first_extremes(source, "amin", -1)[1]

    def softmax(self, scores: Tensor) -> Tensor:
        """Take a softmax of `scores` over the entries of each target.

        This is the plain-torch twin of `bitsieve.Index.softmax`.
        """
        checks.softmax(scores, self._index, self._index.shape)
        peaks, exponentials, sums = self._exponentials(self._rows(scores))
        index = self._index.view(-1)
        shares = (exponentials / sums[index]).where(peaks[index] != -math.inf, 0)
        return shares.to(scores.dtype).contiguous().view(scores.shape)

    def _first_extremes(self, source: Tensor, op: Winner, missing: int) -> tuple[Tensor, Tensor]:
        """Return each target's extreme and its first entry. Only that entry gets the gradient."""
        checks.first_extremes(source, self._index, self._index.shape, op)
        rows, n = self._rows(source), self._index.numel()
        extreme, worst = ("amax", -math.inf) if "max" in op else ("amin", math.inf)
        ignores_nan = op not in checks.EXTREMES and rows.is_floating_point()
        compared = rows.detach()
        if ignores_nan:
            compared = compared.where(~compared.isnan(), worst)
        wins = self._is_tied(compared, self._scatter(compared, extreme))
        if ignores_nan:
            wins = wins & (compared != worst)
        # Counted from the end, the first entry is the largest, and 0 stands for none.
        from_end = views.by_row(torch.arange(n, 0, -1, device=rows.device), rows.ndim)
        from_end = self._scatter(from_end * wins, "amax")[:-1]
        first = (n - from_end).where(from_end > 0, missing).contiguous()
        return gather(rows, 0, first, fill_value=0).to(source.dtype), first

    def _tensors(self) -> tuple[Tensor, ...]:
        return (self._index,)

    def _source_on(self, device: torch.device) -> tuple[Tensor, int]:
        return moved(self._index, device), self._size

    def _rows(self, source: Tensor) -> Tensor:
        return summable(source).reshape(self._index.numel(), *source.shape[self._index.ndim :])

    def _exponentials(self, rows: Tensor) -> tuple[Tensor, Tensor, Tensor]:
        """Return each target's largest score (its peak), each `exp(score - peak)`, and their sums.

        A target with no score above -inf gets a sum of 1. That includes the extra target of the
        dropped entries.
        """
        index = self._index.view(-1)
        scores = rows.where(views.by_row(index < self._size, rows.ndim), -math.inf)
        has_entries = self._scatter(torch.ones_like(index), "sum") > 0
        peaks = self._scatter(scores.detach(), "amax")
        peaks = peaks.where(views.by_row(has_entries, rows.ndim), -math.inf)
        has_scores = peaks != -math.inf
        exponentials = (scores - peaks[index]).where(has_scores[index], -math.inf).exp()
        return peaks, exponentials, self._scatter(exponentials, "sum").where(has_scores, 1)

    def _extreme(self, rows: Tensor, op: str) -> Tensor:
        """Avoids the gradient of `scatter_reduce`, which counts its starting zero as a tie."""
        extreme = self._scatter(rows.detach(), op)
        if not rows.is_floating_point():
            return extreme
        is_tied = self._is_tied(rows, extreme)
        ties = self._scatter(is_tied.to(rows.dtype), "sum").clamp(min=1)
        result = self._scatter(rows.where(is_tied, 0), "sum") / ties
        result.detach().copy_(extreme)  # The mean of the ties gives the gradient, but may round.
        return result

    def _is_tied(self, rows: Tensor, extreme: Tensor) -> Tensor:
        return (rows == extreme[self._index.view(-1)]) | rows.isnan()

    def _scatter(self, rows: Tensor, op: str) -> Tensor:
        zeros = rows.new_zeros(self._size + 1, *rows.shape[1:])
        index = safe_for_torch(views.spread(zeros, 0, self._index.view(-1)), rows, zeros, 0)
        if op == "sum":
            return zeros.scatter_add(0, index, rows)
        if rows.dtype is torch.bool:  # torch's GPU kernel lacks it.
            return self._scatter(rows.byte(), op).bool()
        return zeros.scatter_reduce(0, index, rows, op, include_self=False)


def index_in_range(index: Tensor, size: int) -> Index:
    """An `Index` for which an entry out of range is an error."""
    groups = Index(index, size)
    checks.assert_all(groups._index < size, "index out of bounds")
    return groups
