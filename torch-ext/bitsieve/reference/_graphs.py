"""The twin of `Edges`."""

from __future__ import annotations

import torch
from torch import Tensor

from .._checks import graphs as checks
from .._checks.devices import Movable
from .._checks.graphs import Size
from .._checks.indexing import Op
from .._views import by_row
from ._dtypes import summable
from ._sums import Index


class Edges(Movable):
    """The edges of a graph of `size` nodes, where edge e goes from `senders[e]` to `receivers[e]`.

    This is the plain-torch twin of `bitsieve.Edges`. Unlike that, it makes a row for each edge.
    """

    def __init__(self, senders: Tensor, receivers: Tensor, size: Size) -> None:
        self._size = checks.node_counts(size)
        checks.ends(senders, receivers)
        ends = senders.long(), receivers.long()
        is_kept = (torch.minimum(*ends) >= 0) & (ends[0] < self._size[0])
        is_kept = is_kept & (ends[1] < self._size[1])
        self._senders, self._receivers = (
            Index(end.where(is_kept, -1), nodes) for end, nodes in zip(ends, self._size)
        )

    @property
    def senders(self) -> Index:
        """An `Index` with an entry for each edge, whose target is the edge's sender.

        This is the plain-torch twin of `bitsieve.Edges.senders`.
        """
        return self._senders

    @property
    def receivers(self) -> Index:
        """An `Index` with an entry for each edge, whose target is the edge's receiver.

        This is the plain-torch twin of `bitsieve.Edges.receivers`.
        """
        return self._receivers

    def aggregate(self, x: Tensor, weights: Tensor | None = None, op: Op = "sum") -> Tensor:
        """For each receiver, reduce `weights[e] * x[senders[e]]` by `op` over the edges e into it.

        This is the plain-torch twin of `bitsieve.Edges.aggregate`.
        """
        senders, nodes = self._senders._index, self._size[0]
        checks.aggregate(x, weights, senders, nodes, op)
        messages = self._senders.take(_widened(x))
        if weights is not None:
            is_kept = by_row(senders < nodes, x.ndim)
            messages = messages * _widened(by_row(weights, x.ndim)).where(is_kept, 0)
        return self._receivers.reduce(messages, op).to(x.dtype)

    def dot(self, a: Tensor, b: Tensor) -> Tensor:
        """For each edge e, compute `(a[senders[e]] * b[receivers[e]]).sum(-1)`.

        This is the plain-torch twin of `bitsieve.Edges.dot`.
        """
        checks.dot(a, b, self._senders._index, *self._size)
        products = self._senders.take(_widened(a)) * self._receivers.take(_widened(b))
        return products.sum(-1).to(a.dtype)

    def _tensors(self) -> tuple[Tensor, ...]:
        return *self._senders._tensors(), *self._receivers._tensors()

    def _source_on(self, device: torch.device) -> tuple[Tensor, Tensor, tuple[int, int]]:
        return self.senders._source_on(device)[0], self.receivers._source_on(device)[0], self._size


def _widened(x: Tensor) -> Tensor:
    """Return `x` in the dtype in which the kernels multiply and add it: at least 32 bits."""
    is_short_integer = x.itemsize < 4 and not x.is_floating_point()
    return x.int() if is_short_integer else summable(x)
