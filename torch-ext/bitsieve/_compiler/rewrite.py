"""The pass that puts our operators in a graph.

It runs on the joint graph, which holds the forward and backward before Inductor splits them.
"""

from __future__ import annotations

import logging
from collections import defaultdict
from collections.abc import Hashable
from typing import Any, Callable, Union

from torch.fx import Graph, Node

from .._indexing import operators as ours
from .._runtime import INTERPRETED
from .._wins import compiled as wins
from . import elements
from .ahead import build_ahead
from .dots import Dot
from .lists import Lists
from .nodes import aten, hint, is_tensor, value
from .reductions import Reduction
from .vectors import Names
from .writer import Writer

# A walk is a node that we can replace with a kernel that visits an index's entries in sorted order.
# It has a `near` end, the ids that it sorts by, and may have a `far` end, by which it picks rows.
# `work()` describes its cost, and `write()` adds its replacement to the graph.
Walk = Union[Reduction, Dot]

_LOG = logging.getLogger("bitsieve")
_REWRITES: dict[Any, Callable[[Writer, Node, bool], str | None]] = {
    aten.gather.default: elements.rewrite_torchs_gather,
    aten.scatter_add.default: elements.rewrite_torchs_scatter_add,
    ours.gather.registered: elements.rewrite_our_gather,
    ours.scatter_add_onto.registered: elements.rewrite_our_scatter_add,
}


def rewrite(graph: Graph, always: bool) -> None:
    """Change the graph in place. A graph with nothing to replace is not touched at all."""
    _rewrite_walks(graph, always)
    if nodes := [node for node in _candidates(graph, always) if node.target in _REWRITES]:
        writer = Writer(graph)
        for node in nodes:
            with writer.before(node):
                if way := _REWRITES[node.target](writer, node, always):
                    _report(node, way)
        writer.finish()


def _rewrite_walks(graph: Graph, always: bool) -> None:
    found = (Reduction.read(node) or Dot.read(node) for node in _candidates(graph, always))
    if not (walks := [walk for walk in found if walk]):
        return
    names = Names(list(graph.nodes))
    walks = _turned_to_share(walks, names)
    if not always:
        walks = _worthwhile(walks, names)
    if not walks:
        return
    writer, old = Writer(graph), set(graph.nodes)
    lists = Lists(writer, names, (end for walk in walks for end in (walk.near, walk.far) if end))
    for walk in walks:
        with writer.before(walk.node):
            writer.replace(walk.node, walk.write(writer, lists))
        _report(walk.node, walk.way)
    writer.finish()
    build_ahead(node for node in graph.nodes if node not in old)


def _candidates(graph: Graph, always: bool) -> list[Node]:
    def is_candidate(node: Node) -> bool:
        # A node with a stream of its own is left alone: its sort would be shared across streams.
        if not (is_tensor(node) and node.users) or "stream" in node.meta.get("custom", ()):
            return False
        is_ours = node.target in (ours.gather.registered, ours.scatter_add_onto.registered)
        return value(node).is_cuda or (value(node).is_cpu and INTERPRETED and (always or is_ours))

    return list(filter(is_candidate, graph.nodes))


def _turned_to_share(walks: list[Walk], names: Names) -> list[Walk]:
    """Choose the end that each dot sorts by, so that it shares a sort where it can.

    Either end works. A dot takes the one that the earliest reduction sorts, or else the earliest
    dot.
    """
    keys = [walk.near.key(names) for walk in walks if isinstance(walk, Reduction)]
    keys += [walk.near.key(names) for walk in walks if isinstance(walk, Dot)]

    def best(dot: Dot) -> Dot:
        by_sort = {choice.near.key(names): choice for choice in (dot.turned(), dot)}
        return next(by_sort[key] for key in keys if key in by_sort)

    return [best(walk) if isinstance(walk, Dot) else walk for walk in walks]


def _worthwhile(walks: list[Walk], names: Names) -> list[Walk]:
    """Keep the walks that gain, where all that share a sort gain enough to pay for it."""
    by_sort: dict[Hashable, dict[Node, wins.Work]] = defaultdict(dict)
    for walk in walks:
        if wins.gains(work := walk.work()):
            by_sort[walk.near.key(names)][walk.node] = work
    paying = (works for works in by_sort.values() if wins.repay_sort([*works.values()]))
    taken = {node for works in paying for node in works}
    return [walk for walk in walks if walk.node in taken]


def _report(node: Node, way: str) -> None:
    x = value(node)
    _LOG.info("replaced %s, %s %s, by %s", node.target, x.dtype, [*map(hint, x.shape)], way)
