"""The form of an `Edges` on a GPU. Saved files name this module, the class and its attributes."""

from __future__ import annotations

from typing import Any, Callable

import torch
from torch import Tensor

from .._checks import graphs as checks
from .._checks import values
from .._checks.devices import moved
from .._checks.indexing import Op
from .._indexing.index import SortedIndex
from .._runtime import Run, Sizes, Track, entry, later, may_be_differentiated
from .._runtime.streams import PerStream, is_captured
from . import operators as ops

_Lists = tuple[Tensor, Tensor, Tensor]
_NOT_SORTED = None, None, None
_SHORT_INTEGERS = torch.uint8, torch.int8, torch.int16


class SortedEdges:
    """Holds both ends of each edge, with -1 for a dropped one, and the edges sorted by receiver.

    The edges are sorted by sender only when that is first needed.
    """

    def __init__(self, ends: tuple[Tensor, Tensor], size: tuple[int, int], forward: _Lists) -> None:
        self._ends, self._size, self._forward = ends, size, forward
        # Each replay of a CUDA graph may write new ends, so an order by sender that was kept from
        # an earlier call would be stale.
        self._back: PerStream[_Lists] | None = None
        if not is_captured(ends[0]):
            self._back = PerStream(home=ends[0].device)

    @property
    def senders(self) -> SortedIndex:
        return SortedIndex(self._ends[0], *self._by_sender()[1:])

    @property
    def receivers(self) -> SortedIndex:
        return SortedIndex(self._ends[1], *self._forward[1:])

    def aggregate(self, x: Tensor, weights: Tensor | None, op: Op) -> Tensor:
        values.tensor("x", x)
        if x.is_complex():
            checks.aggregate(x, weights, self._ends[0], self._size[0], op)
            return _by_parts(lambda x, weights: self.aggregate(x, weights, op), x, weights)
        if weights is not None and x.dtype in _SHORT_INTEGERS and op != "sum":
            # The kernel starts a maximum from the dtype's lowest value, and a minimum from its
            # highest. A product of short integers may lie beyond those.
            checks.aggregate(x, weights, self._ends[0], self._size[0], op)
            return self.aggregate(x.int(), weights.int(), op).to(x.dtype)
        return _aggregate((x, weights, *self._lists_for(x)), (self._size[0], op))

    def dot(self, a: Tensor, b: Tensor) -> Tensor:
        values.tensor("a", a)
        if a.is_complex():
            checks.dot(a, b, self._ends[0], *self._size)
            return _by_parts(self.dot, a, b)
        return _dot((a, b, *self._lists_for(a)), self._size)

    def _lists_for(self, sent: Tensor) -> tuple[Tensor | None, ...]:
        """The operators' `lists`. Only a derivative for `sent`, the senders' data, needs `back`."""
        back = self._by_sender() if may_be_differentiated(sent) else _NOT_SORTED
        return None, *self._forward, *back

    def _by_sender(self) -> _Lists:
        def sort() -> _Lists:
            return ops.sort_edges(*self._ends, self._size[0])

        return sort() if self._back is None else self._back.get(self._ends[0].device, sort)

    def _tensors(self) -> tuple[Tensor, ...]:
        return *self._ends, *self._forward

    def _source_on(self, device: torch.device) -> tuple[Tensor, Tensor, tuple[int, int]]:
        return moved(self._ends[0], device), moved(self._ends[1], device), self._size


def _by_parts(product: Callable[[Tensor, Any], Tensor], a: Tensor, b: Tensor | None) -> Tensor:
    """Compute a complex product from real ones, since the kernels have no complex arithmetic."""
    if b is None:
        return torch.complex(product(a.real, None), product(a.imag, None))
    real = product(a.real, b.real) - product(a.imag, b.imag)
    return torch.complex(real, product(a.real, b.imag) + product(a.imag, b.real))


def prepare_edges(
    track: Track, senders: Tensor, receivers: Tensor, size: tuple[int, int]
) -> Run[[Tensor, Tensor], SortedEdges]:
    checks.ends(senders, receivers)
    keep, size_of = ops.keep_edges.bind(track, senders, receivers, size), later(size)

    def run(sizes: Sizes, senders: Tensor, receivers: Tensor) -> SortedEdges:
        ends, size = keep(sizes, senders, receivers), size_of(sizes)
        return SortedEdges(ends, size, ops.sort_edges(ends[1], ends[0], size[1]))

    return run


def _prepare_aggregate(track: Track, x: Tensor, weights: Any, *others: Any) -> Run[..., Tensor]:
    *lists, senders, op = others
    checks.aggregate(x, weights, lists[1], senders, op)
    arguments: Any = x, weights, *lists, op
    return ops.aggregate.bind(track, *arguments)


def _prepare_dot(track: Track, a: Tensor, b: Tensor, *others: Any) -> Run[..., Tensor]:
    *lists, senders, receivers = others
    checks.dot(a, b, lists[1], senders, receivers)
    arguments: Any = a, b, *lists, tuple(a.shape[1:-1]), False
    return ops.dot.bind(track, *arguments)


_aggregate = entry(
    _prepare_aggregate, sizes="senders", names=(*ops.aggregate.schema.tensors, "senders", "op")
)
_dot = entry(
    _prepare_dot, sizes="senders receivers", names=(*ops.dot.schema.tensors, "senders", "receivers")
)
