"""Recognising a pick, which takes one row of a table for each id.

A program may write it as `x[ids]`, `index_select`, `embedding`, or `gather` with an expanded index.
"""

from __future__ import annotations

from typing import Any, NamedTuple

import torch
from torch.fx import Node

from .._checks.sizes import known
from .._indexing import operators as ours
from .._internals import unchecked_index
from .nodes import (
    CAST,
    RESHAPES,
    aten,
    first,
    is_call,
    is_overwritten,
    operands,
    same_shape,
    value,
    was_written_as,
)
from .vectors import End, Rule, end_along, vector_along


class Pick(NamedTuple):
    """The rows of `table` along `dim` that `end` names, cast to each of `casts` in turn.

    The graph may also have reshaped each row.
    """

    table: Node
    dim: int
    end: End
    casts: tuple[torch.dtype, ...] = ()

    @property
    def dtype(self) -> torch.dtype:
        return self.casts[-1] if self.casts else value(self.table).dtype


def read_pick(node: Node, dim: int) -> Pick | None:
    """Describe the node as a pick along `dim`, or return None if it is not one."""
    if is_call(node, CAST):
        pick = read_pick(first(node), dim)
        return pick and pick._replace(casts=(*pick.casts, value(node).dtype))
    if reshapes_rows(node, dim):
        return read_pick(first(node), dim)
    end = _read_end(node, dim)
    # A backward pass would read a table that the forward pass has changed since.
    return Pick(first(node), dim, end) if end and not is_overwritten(first(node)) else None


def reshapes_rows(node: Node, dim: int) -> bool:
    """Whether the node only reshapes the dims after `dim`, or changes nothing at all."""
    if is_call(node, aten.permute.default):
        return [*operands(node)[1]] == [*range(value(node).ndim)]
    if not is_call(node, *RESHAPES, aten.expand.default):
        return False
    kept = slice(None if node.target is aten.expand.default else dim + 1)
    return same_shape(value(node).shape[kept], value(first(node)).shape[kept])


def only_index(key: list[Any]) -> tuple[int, Node] | None:
    """The dim and the tensor of a subscript that has just one, such as `[None, ids]`."""
    given = [(dim, index) for dim, index in enumerate(key) if index is not None]
    return given[0] if len(given) == 1 else None


def covers_other_dims(index: Node, x: Node, dim: int) -> bool:
    """Whether the index has the size of `x` in every dim but `dim`."""
    of_index, of_x = value(index).shape, value(x).shape
    return same_shape(of_index[:dim] + of_index[dim + 1 :], of_x[:dim] + of_x[dim + 1 :])


def _read_end(node: Node, dim: int) -> End | None:
    def by(index: Node, along: int, rule: Rule) -> End | None:
        return end_along(index, along, first(node), value(first(node)).shape[dim], rule)

    if is_call(node, aten.embedding.default):
        index = operands(node)[1]
        return by(index, 0, "asserts") if dim == 0 and value(index).ndim == 1 else None
    if is_call(node, aten.index.Tensor, unchecked_index):
        if not (found := only_index(operands(node)[1])):
            return None
        rule: Rule = "asserts" if was_written_as(node, aten.index_select) else "wraps"
        return by(found[1], 0, rule) if (found[0], value(found[1]).ndim) == (dim, 1) else None
    if is_call(node, aten.gather.default, ours.gather.registered):
        table, along, index = operands(node)[:3]
        ndim = value(table).ndim
        if not (ndim and ndim == value(index).ndim and along % ndim == dim):
            return None
        if node.target is ours.gather.registered and _may_fill(node, dim):
            return None
        return by(index, dim, "asserts") if covers_other_dims(index, table, dim) else None
    return None


def _may_fill(gather: Node, dim: int) -> bool:
    """Whether our `gather` may use its fill value for an id that is out of range.

    The gradient of our `index_add` has a fill but never uses it: the sum asserts on the same ids.
    """
    table, _, index, fill = operands(gather)[:4]
    if fill is None:
        return False
    ids, size = vector_along(index, dim), value(table).shape[dim]
    for node in gather.graph.find_nodes(
        op="call_function", target=ours.scatter_add_onto.registered
    ):
        base, _, along, checked = operands(node)[:4]
        has_dim = along == dim and dim < min(value(base).ndim, value(checked).ndim)
        if has_dim and known(value(base).shape[dim] == size) and vector_along(checked, dim) == ids:
            return False
    return True
