"""Finding the vector behind an index, and telling when two nodes hold the same one."""

from __future__ import annotations

import math
from collections.abc import Hashable
from typing import Any, Literal, NamedTuple

import torch
from torch import Tag
from torch.fx import Node
from torch.fx.node import map_aggregate

from .._checks.sizes import known
from .nodes import CAST, RESHAPES, aten, first, is_call, is_overwritten, is_tensor, operands, value

# What happens to an id that is negative or too large. With "asserts" it fails an assertion, and
# with "drops" its entry is left out. With "wraps" a negative id counts from the end, and one that
# is still out of range fails an assertion.
Rule = Literal["wraps", "asserts", "drops"]


class Vector(NamedTuple):
    """A vector inside a tensor: any line along `dim`, where all those lines are equal.

    If `dim` is None, it is the flattened tensor.
    """

    node: Node
    dim: int | None

    def key(self, names: Names) -> Hashable:
        return names.of(self.node), self.dim


class Mask(NamedTuple):
    """A flag for each entry. An entry counts only if its flag equals `kept`."""

    flags: Vector
    kept: bool


class End(NamedTuple):
    """An index that names one of `size` rows for each entry, like one end of a graph's edges.

    `rule` says what happens to an id out of range. An entry that `mask` leaves out is dropped.
    """

    ids: Vector
    size: int
    rule: Rule
    mask: Mask | None = None

    def key(self, names: Names) -> Hashable:
        """A key that is equal for ends that can share one sort.

        That includes ids that wrap and ids that assert, which agree unless an assertion fails.
        """
        mask = self.mask and (self.mask.flags.key(names), self.mask.kept)
        return self.ids.key(names), str(self.size), self.rule == "drops", mask


def end_along(index: Any, dim: int | None, rows: Node, size: int, rule: Rule) -> End | None:
    """Return the index as an `End`, or None if our operators cannot use it with these rows.

    The index must vary only along `dim`. If `dim` is None, it is flattened.
    """
    if not is_tensor(index) or value(index).dtype not in (torch.int32, torch.int64):
        return None
    # A backward pass would read ids that the forward pass has changed since.
    if value(index).device != value(rows).device or is_overwritten(index):
        return None
    ids = Vector(index, None) if dim is None else vector_along(index, dim)
    return ids and End(ids, size, rule)


def vector_along(node: Node, dim: int) -> Vector | None:
    """Trace the node's line along `dim` back through reshapes and repeats, as far as possible.

    Return None if its lines may differ from one another.
    """
    earlier = _dim_in_operand(node, dim)
    if earlier is not None and (vector := vector_along(first(node), earlier)):
        return vector
    x = value(node)
    others = (d for d in range(x.ndim) if d != dim)
    is_repeated = all(known(x.shape[d] == 1) or known(x.stride(d) == 0) for d in others)
    return Vector(node, dim) if is_repeated else None


def _dim_in_operand(node: Node, dim: int) -> int | None:
    """The dim of the first operand whose lines are this node's lines along `dim`."""
    if not (node.args and is_tensor(first(node))):
        return None
    x, before = value(node), value(first(node))
    if is_call(node, aten.expand.default, aten.repeat.default):
        candidates = [dim - (x.ndim - before.ndim)]
    elif is_call(node, aten.select.int):
        candidates = [dim + (dim >= operands(node)[1] % before.ndim)]
    elif is_call(node, aten.permute.default):
        candidates = [operands(node)[1][dim] % before.ndim]
    elif is_call(node, CAST) and (before.dtype, x.dtype) == (torch.int32, torch.int64):
        candidates = [dim]
    elif is_call(node, *RESHAPES):
        after = math.prod(x.shape[dim + 1 :])
        steps = (math.prod(before.shape[d + 1 :]) for d in range(before.ndim))
        candidates = [d for d, step in enumerate(steps) if known(step == after)]
    else:
        return None
    return next((d for d in candidates if d >= 0 and known(before.shape[d] == x.shape[dim])), None)


class Names:
    """Gives the same name to nodes that surely hold equal integers.

    For example, each layer of a model computes `edges[0]` again, as a node of its own.
    """

    def __init__(self, nodes: list[Node]) -> None:
        self._names: dict[Node, str] = {}
        by_recipe: dict[str, str] = {}
        for node in filter(_is_repeatable, nodes):
            recipe = node.target, map_aggregate((node.args, node.kwargs), self._spelled)
            self._names[node] = by_recipe.setdefault(repr(recipe), node.name)

    def of(self, node: Node) -> str:
        return self._names.get(node, node.name)

    def _spelled(self, argument: Any) -> Any:
        if not isinstance(argument, Node):
            return argument
        is_size = isinstance(value(argument), torch.SymInt)
        return ("size", str(value(argument))) if is_size else ("node", self.of(argument))


def _is_repeatable(node: Node) -> bool:
    """Whether the node is a tensor of no floating dtype that its arguments alone determine."""
    if not is_tensor(node) or value(node).is_floating_point():
        return False
    if node.target in (CAST, torch.ops.prims.iota.default):
        return True
    tags = getattr(node.target, "tags", ())
    is_aten = getattr(node.target, "namespace", None) == "aten"
    return is_aten and Tag.nondeterministic_seeded not in tags and "empty" not in str(node.target)
