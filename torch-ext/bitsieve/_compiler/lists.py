"""Adding the sorted lists that our kernels read, so that a graph sorts each index only once."""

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
    """An index and the results of `sort_index` on it, as `_indexing.sorted_operators` take them."""

    ids: Node
    pairs: Node
    starts: Node


class Lists:
    """Writes the nodes that check and sort each index, and reuses them for equal indices.

    `ends` must hold every `End` that will be asked for. Equal ids are checked once, so if any of
    their ends asserts on a negative id, none of them wraps it.
    """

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
        """The arguments that `_graphs.operators` take after the data, sorted by the `near` end.

        With no `far` end, each entry reads a row of its own.
        """
        writer, (_, pairs, starts) = self._writer, self.sorted(near)
        if (key := (near.key(self._names), far and far.key(self._names))) not in self._neighbours:
            found = writer.call(aten.select.int, pairs, 1, 1)
            if far:
                found = writer.call(unchecked_index, self._checked(far), [found])
            self._neighbours[key] = writer.contiguous(found)
        return None, self._neighbours[key], pairs, starts, None, None, None

    def counts(self, end: End) -> Node:
        """The number of entries for each of the end's rows."""
        call, starts = self._writer.call, self.sorted(end).starts
        stops, firsts = (call(aten.slice.Tensor, starts, 0, *span) for span in ((1, -1), (0, -2)))
        return call(aten.sub.Tensor, stops, firsts)

    def _ids_key(self, end: End) -> Hashable:
        return end._replace(mask=None).key(self._names)

    def _masked(self, end: End) -> Node:
        """The end's ids as a contiguous vector, with -1 for each entry that its mask drops."""
        writer = self._writer
        ids = self._vector(end.ids) if end.rule == "drops" else self._checked(end)
        if not end.mask:
            return writer.contiguous(ids)
        dropped = writer.number(-1, value(ids).dtype, ids)
        choices = (ids, dropped) if end.mask.kept else (dropped, ids)
        return writer.call(aten.where.self, self._vector(end.mask.flags), *choices)

    def _checked(self, end: End) -> Node:
        """The end's ids, after Inductor has wrapped them and asserted that they are in range.

        Indexing an `arange` with them makes it do both, in a kernel of its own.
        """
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
    """Replace each negative id with a huge one, so that Inductor asserts and does not wrap it."""
    ids = writer.cast(ids, torch.int64)
    beyond = writer.number(torch.iinfo(torch.int64).max, torch.int64, ids)
    return writer.call(aten.where.self, writer.call(aten.lt.Scalar, ids, 0), beyond, ids)
