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
    """The edges of a graph, sorted once to pass messages in any number of layers.

    Edge e goes from node `senders[e]` to node `receivers[e]`. An edge with either end out of range
    is dropped, so -1 can serve as padding. Changing the vectors afterwards has no effect.

    The methods take tensors on the edges' device. On a GPU no call makes a tensor with a whole row
    for each edge, unless `weights` is one. Nothing waits for the GPU, and results and gradients
    have the same bits every time.

    Args:
        senders: int32 or int64 `[E]`, the node at which each edge starts.
        receivers: int32 or int64 `[E]`, the node at which each edge ends.
        size: the number of nodes. If senders and receivers are two sets of nodes, it is the pair
            `(sending nodes, receiving nodes)`.
    """

    _stored_as = "_edges"
    _kernels_form, _reference_form = SortedEdges, reference.Edges

    def __init__(self, senders: Tensor, receivers: Tensor, size: Size) -> None:
        super().__init__(_sort((senders, receivers), (node_counts(size),)))

    @property
    def senders(self) -> Index:
        """An `Index` with an entry for each edge, whose target is the edge's sender.

        So `senders.take(x)` gives each edge its sender's row, and `senders.counts` gives the
        out-degrees. It drops an edge with either end out of range. On a GPU, the edges are sorted
        by sender when this is first needed.
        """
        return Index._around(self._at_home().senders)

    @property
    def receivers(self) -> Index:
        """An `Index` with an entry for each edge, whose target is the edge's receiver.

        So `receivers.softmax(scores)` normalises over the edges into each node, and
        `receivers.counts` gives the in-degrees. It drops an edge with either end out of range.
        """
        return Index._around(self._at_home().receivers)

    def aggregate(self, x: Tensor, weights: Tensor | None = None, op: Op = "sum") -> Tensor:
        """For each receiver, reduce `weights[e] * x[senders[e]]` over the edges e into it.

        Products and sums are taken in at least 32 bits and rounded once, except that a complex
        product is four real ones, each rounded. A dropped edge adds nothing, even if its weight is
        NaN.

        Args:
            x: `[sending nodes, ...]`, a row for each node.
            weights: `[E]`, or `E` followed by the first dims of a row, any of which may be 1. For
                rows `[heads, C]`, that allows `[E, heads]` and `[E, heads, C]`. They have the dtype
                of `x`, or float32 if `x` is float16 or bfloat16. None weighs every edge by 1.
            op: "sum", "mean", "amax" or "amin". "mean" needs real floating-point data, and only
                "sum" takes complex data. Tied extremes share their gradient evenly.

        Returns:
            `[receiving nodes, ...]`, in the dtype of `x`. A receiver with no edges gets 0.
        """
        return self._at_home().aggregate(x, weights, op)

    def dot(self, a: Tensor, b: Tensor) -> Tensor:
        """For each edge e, compute `(a[senders[e]] * b[receivers[e]]).sum(-1)`.

        Products and sums are taken in at least 32 bits. Complex data is not conjugated.

        Args:
            a: `[sending nodes, ..., C]`, a row of at least one dim for each node.
            b: `[receiving nodes, ..., C]`, with the dtype and the row shape of `a`.

        Returns:
            `[E, ...]`, in the dtype of `a` and the order in which the edges were given. A dropped
                edge gets 0.
        """
        return self._at_home().dot(a, b)
