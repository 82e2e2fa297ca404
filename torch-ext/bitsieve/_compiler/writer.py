"""Adding nodes to Inductor's graph, each with the fake result that its later passes read."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from typing import Any

import torch
from torch import SymInt, Tensor
from torch.fx import Graph, Node
from torch.fx.node import map_aggregate, map_arg

from .._internals import faking_like
from .nodes import CAST, aten, is_contiguous, same_shape, value

# Where a node came from, and on which side of the split into forward and backward it lies.
_PLACE = "stack_trace", "nn_module_stack", "partitioner_tag"
# Whether a checkpoint computes it again.
_CHECKPOINT = "recompute", "ac_graph_id"


class Writer:
    """Adds calls to a graph. It turns a symbolic size among their arguments into a node."""

    def __init__(self, graph: Graph) -> None:
        self._graph, self._meta = graph, dict[str, Any]()
        self._sizes = _first_with_each_size(graph)
        self._replacements: dict[Node, Node] = {}

    @contextmanager
    def before(self, node: Node) -> Iterator[None]:
        """In this block, new nodes go before `node`, and inherit its place in the program."""
        self._meta = {key: node.meta[key] for key in _PLACE + _CHECKPOINT if key in node.meta}
        with self._graph.inserting_before(node), faking_like(value(node)), torch.no_grad():
            yield

    def replace(self, old: Node, new: Node) -> None:
        """Note a replacement for `finish` to make. Picks and scatters still refer to `old`."""
        self._replacements[old] = new

    def finish(self) -> None:
        for old, new in self._replacements.items():
            old.replace_all_uses_with(new)
        if self._replacements:
            self._graph.eliminate_dead_code()

    def call(self, operator: Any, *arguments: Any, **keywords: Any) -> Node:
        given: Any = map_aggregate((arguments, keywords), self._as_node)
        node = self._graph.call_function(operator, *given)
        fakes: Any = map_arg(given, value)
        node.meta.update(self._meta, val=operator(*fakes[0], **fakes[1]))
        return node

    def run_once(self, node: Node) -> None:
        """Keep a checkpoint, or the split into forward and backward, from recomputing the node."""
        for key in _CHECKPOINT:
            node.meta.pop(key, None)
        if node.meta.get("partitioner_tag") == "is_backward":
            node.meta["partitioner_tag"] = "must_be_in_backward"

    def cast(self, x: Node, dtype: torch.dtype) -> Node:
        return x if value(x).dtype == dtype else self.call(CAST, x, dtype)

    def reshape(self, x: Node, shape: Sequence[int]) -> Node:
        is_done = same_shape(value(x).shape, shape)
        return x if is_done else self.call(aten.reshape.default, x, list(shape))

    def move_dim(self, x: Node, start: int, stop: int) -> Node:
        order = list(range(value(x).ndim))
        order.insert(stop, order.pop(start))
        return x if start == stop else self.call(aten.permute.default, x, order)

    def contiguous(self, x: Node) -> Node:
        if is_contiguous(value(x)):
            return x
        return self.call(aten.clone.default, x, memory_format=torch.contiguous_format)

    def number(self, number: Any, dtype: torch.dtype, beside: Node) -> Node:
        return self.call(aten.full.default, [], number, dtype=dtype, device=value(beside).device)

    def _as_node(self, argument: Any) -> Any:
        if not isinstance(argument, SymInt):
            return argument
        if argument.node.expr.is_number:
            return int(argument)
        node, dim = self._sizes[str(argument)]
        return node if dim is None else self.call(aten.sym_size.int, node, dim)


def _first_with_each_size(graph: Graph) -> dict[str, tuple[Node, int | None]]:
    """Map each size to the first node that is that size, or to a node and the dim that has it.

    The incoming gradients, named "tangents", are skipped because the forward pass cannot read them.
    """
    found: dict[str, tuple[Node, int | None]] = {}
    for node in graph.nodes:
        if isinstance(x := value(node), SymInt):
            found.setdefault(str(x), (node, None))
        elif isinstance(x, Tensor) and not node.name.startswith("tangents"):
            for dim, size in enumerate(x.shape):
                found.setdefault(str(size), (node, dim))
    return found
