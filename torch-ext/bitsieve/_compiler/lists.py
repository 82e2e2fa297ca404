"""Writing the lists that our kernels walk, so that a graph checks and sorts each index once."""

from __future__ import annotations

import operator
from collections.abc import Hashable, Iterable
from typing import NamedTuple

import torch
from torch.fx import Node

from .._indexing.sorted_operators import sort_index
from .._internals import unchecked_index
from .._triton import indexing as kernels
from .nodes import aten, prims, value
from .vectors import End, Names, Vector
from .writer import Writer


class Sorted(NamedTuple):
    """The three lists of `_indexing.sorted_operators`."""

    ids: Node
    pairs: Node
    starts: Node


class Lists:
    """`ends` are all that will be asked for. Ids that one of them asserts on never wrap."""

    def __init__(self, writer: Writer, names: Names, ends: Iterable[End]) -> None:
        self._writer, self._names = writer, names
        self._asserting = {self._ids_key(end) for end in ends if end.rule == "asserts"}
        self._ids: dict[Hashable, Node] = {}
        self._sorted: dict[Hashable, Sorted] = {}
        self._neighbours: dict[Hashable, Node] = {}

    def sorted(self, end: End) -> Sorted:
        if (key := end.key(self._names)) not in self._sorted:
            writer, ids = self._writer, self._masked(end)
            both = writer.call(sort_index.registered, ids, end.size)
            pairs, starts = (writer.call(operator.getitem, both, place) for place in (0, 1))
            for node in (both, pairs, starts):
                writer.run_once(node)
            self._sorted[key] = Sorted(ids, pairs, starts)
        return self._sorted[key]

    def edges(self, near: End, far: End | None) -> tuple[Node | None, ...]:
        """The lists of `_graphs.operators`. With no far end, each entry has a row of its own."""
        writer, (_, pairs, starts) = self._writer, self.sorted(near)
        if (key := (near.key(self._names), far and far.key(self._names))) not in self._neighbours:
            found = writer.call(aten.select.int, pairs, 1, 1)
            if far:
                found = writer.call(unchecked_index, self._checked(far), [found])
            self._neighbours[key] = writer.contiguous(found)
        return None, self._neighbours[key], pairs, starts, None, None, None

    def counts(self, end: End) -> Node:
        call, starts = self._writer.call, self.sorted(end).starts
        stops, firsts = (call(aten.slice.Tensor, starts, 0, *span) for span in ((1, -1), (0, -2)))
        return call(aten.sub.Tensor, stops, firsts)

    def _ids_key(self, end: End) -> Hashable:
        return end._replace(mask=None).key(self._names)

    def _masked(self, end: End) -> Node:
        writer = self._writer
        ids = self._vector(end.ids) if end.rule == "drops" else self._checked(end)
        if not end.mask:
            return writer.contiguous(ids)
        dropped = writer.number(-1, value(ids).dtype, ids)
        choices = (ids, dropped) if end.mask.kept else (dropped, ids)
        return writer.call(aten.where.self, self._vector(end.mask.flags), *choices)

    def _checked(self, end: End) -> Node:
        """Looked up in a range, an id is wrapped and asserted on by a kernel of Inductor's."""
        if (key := self._ids_key(end)) not in self._ids:
            writer, ids = self._writer, self._vector(end.ids)
            if key in self._asserting:
                ids = without_wrapping(writer, ids)
            dtype, device = kernels.position_dtype(0, end.size), value(ids).device
            every_id = writer.call(
                prims.iota.default,
                end.size,
                **{"start": 0, "step": 1, "dtype": dtype, "device": device, "requires_grad": False},
            )
            self._ids[key] = writer.call(aten.index.Tensor, every_id, [ids])
        return self._ids[key]

    def _vector(self, vector: Vector) -> Node:
        writer, (node, dim) = self._writer, vector
        if dim is None:
            return writer.reshape(node, [-1])
        node = writer.move_dim(node, dim, 0)
        while value(node).ndim > 1:
            node = writer.call(aten.select.int, node, 1, 0)
        return node


def without_wrapping(writer: Writer, ids: Node) -> Node:
    """Inductor's look-ups wrap a negative id, so it becomes one that is out of any range."""
    ids = writer.cast(ids, torch.int64)
    beyond = writer.number(torch.iinfo(torch.int64).max, torch.int64, ids)
    return writer.call(aten.where.self, writer.call(aten.lt.Scalar, ids, 0), beyond, ids)
