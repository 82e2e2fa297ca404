from __future__ import annotations

import torch
from torch import Tensor

from .. import _views as views
from .._checks import indexing as checks
from .._checks import out as outs
from .._checks.devices import Movable, moved
from .._checks.indexing import Op
from .._checks.sizes import surely
from .._checks.values import Scalar
from ._dtypes import summable
from ._indexing import index_select, safe_for_torch


def index_add(
    input: Tensor, dim: int, index: Tensor, source: Tensor, *, alpha: Scalar = 1
) -> Tensor:
    """The pure-torch twin of `bitsieve.index_add`."""
    dim, alpha = checks.index_add(input, dim, index, source, alpha)
    return _add(input, dim, views.spread(input, dim, index), source, alpha)


def index_add_(
    input: Tensor, dim: int, index: Tensor, source: Tensor, *, alpha: Scalar = 1
) -> Tensor:
    """The pure-torch twin of `bitsieve.index_add_`."""
    outs.check_in_place(input, index, source)
    return input.copy_(index_add(input, dim, index, source, alpha=alpha))


def scatter_add(input: Tensor, dim: int, index: Tensor, src: Tensor) -> Tensor:
    """The pure-torch twin of `bitsieve.scatter_add`."""
    dim = checks.scatter_add(input, dim, index, src)
    return _add(input, dim, index, views.cropped(src, index), 1)


def scatter_add_(input: Tensor, dim: int, index: Tensor, src: Tensor) -> Tensor:
    """The pure-torch twin of `bitsieve.scatter_add_`."""
    outs.check_in_place(input, index, src)
    return input.copy_(scatter_add(input, dim, index, src))


def _add(input: Tensor, dim: int, index: Tensor, addends: Tensor, alpha: Scalar) -> Tensor:
    base, addends = summable(input), summable(addends)
    if surely(index.numel() == 0):  # it may have any rank, which torch's backward refuses
        total = base.clone() if base.dtype is torch.bool else base - addends.sum(dtype=base.dtype)
        return total.to(input.dtype).contiguous()
    if not surely(alpha == 1):
        addends = (addends * alpha).to(base.dtype)
    base, index, addends = torch.atleast_1d(
        base, safe_for_torch(index, addends, input, dim), addends
    )
    return base.scatter_add(dim, index, addends).to(input.dtype).contiguous().view(input.shape)


class Index(Movable):
    """The pure-torch twin of `bitsieve.Index`."""

    def __init__(self, index: Tensor, size: int) -> None:
        self._size = size = checks.groups(index, size)
        # A dropped entry goes to one more target, which is cut off.
        self._index = index.long().where((index >= 0) & (index.long() < size), size).contiguous()

    @property
    def counts(self) -> Tensor:
        return self._scatter(torch.ones_like(self._index).view(-1), "sum")[:-1].clone()

    def take(self, x: Tensor, *, fill_value: Scalar = 0) -> Tensor:
        fill_value = checks.take(x, self._index, self._size, fill_value)
        rows = index_select(x, 0, self._index.view(-1), fill_value=fill_value)
        return rows.view((*self._index.shape, *x.shape[1:]))

    def reduce(self, source: Tensor, op: Op = "sum") -> Tensor:
        checks.reduce(source, self._index, op)
        rows = summable(source).reshape(self._index.numel(), *source.shape[self._index.ndim :])
        result = self._scatter(rows, "sum") if op in ("sum", "mean") else self._extreme(rows, op)
        if op == "mean":
            result = result / self._scatter(torch.ones_like(rows), "sum").clamp(min=1)
        return result[:-1].to(source.dtype).clone()

    def _tensors(self) -> tuple[Tensor, ...]:
        return (self._index,)

    def _source_on(self, device: torch.device) -> tuple[Tensor, int]:
        return moved(self._index, device), self._size

    def _extreme(self, rows: Tensor, op: Op) -> Tensor:
        """torch's own gradient counts the zero that it starts from as a tie."""
        extreme = self._scatter(rows.detach(), op)
        if not rows.is_floating_point():
            return extreme
        is_tied = (rows == extreme[self._index.view(-1)]) | rows.isnan()
        ties = self._scatter(is_tied.to(rows.dtype), "sum").clamp(min=1)
        result = self._scatter(rows.where(is_tied, 0), "sum") / ties
        result.detach().copy_(extreme)  # the mean of the ties gives the gradient, but may round
        return result

    def _scatter(self, rows: Tensor, op: Op) -> Tensor:
        zeros = rows.new_zeros(self._size + 1, *rows.shape[1:])
        index = safe_for_torch(views.spread(zeros, 0, self._index.view(-1)), rows, zeros, 0)
        if op == "sum":
            return zeros.scatter_add(0, index, rows)
        if rows.dtype is torch.bool:  # which torch's GPU kernel lacks
            return self._scatter(rows.byte(), op).bool()
        return zeros.scatter_reduce(0, index, rows, op, include_self=False)
