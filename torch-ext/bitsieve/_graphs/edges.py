"""A graph's edges, sorted once for any number of layers."""

from __future__ import annotations

from torch import Tensor

from .. import reference
from .._checks.graphs import Size, node_counts
from .._checks.indexing import Op
from .._indexing import Index
from .._runtime import entry
from .._runtime.selector import Selector
from .sharded import ShardedEdges
from .sorted_edges import SortedEdges, prepare_edges

_sort = entry(prepare_edges, reference.Edges, sizes="size", sharded=ShardedEdges)


class Edges(Selector):
    """Edge e goes from node `senders[e]` to node `receivers[e]`. Both are int32 or int64 vectors.

    `size` is the number of nodes, or the senders' and the receivers' where those are two sets. An
    edge with either end out of range is dropped. Changing the vectors afterwards has no effect.

    On a GPU no call makes a tensor with a whole row for each edge, unless `weights` is one. Nothing
    waits for the GPU, and results and gradients have the same bits every time.
    """

    _stored_as = "_edges"
    _kernels_form, _reference_form = SortedEdges, reference.Edges

    def __init__(self, senders: Tensor, receivers: Tensor, size: Size) -> None:
        super().__init__(_sort((senders, receivers), (node_counts(size),)))

    @property
    def senders(self) -> Index:
        """The `Index` of the senders, which also drops an edge whose receiver is out of range."""
        return Index._around(self._at_home().senders)

    @property
    def receivers(self) -> Index:
        """The `Index` of the receivers, which also drops an edge whose sender is out of range."""
        return Index._around(self._at_home().receivers)

    def aggregate(self, x: Tensor, weights: Tensor | None = None, op: Op = "sum") -> Tensor:
        """For each receiver, reduce `weights[e] * x[senders[e]]` over the edges e into it.

        Args:
            x: a row for each sender. The result has its dtype.
            weights: `[E]`, or that and the first dims of a row, any of which may be 1. They have
                the dtype of `x`, or float32 where that has 16 bits.
            op: "sum", "mean", "amax" or "amin". A receiver with no edges gets 0.
        """
        return self._at_home().aggregate(x, weights, op)

    def dot(self, a: Tensor, b: Tensor) -> Tensor:
        """For each edge, `(a[senders[e]] * b[receivers[e]]).sum(-1)`, or 0 if it is dropped."""
        return self._at_home().dot(a, b)
