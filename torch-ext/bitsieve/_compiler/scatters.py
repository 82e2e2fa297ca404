"""Recognising a scatter, which reduces each row of a source into the row that its id names.

A program may write it as `index_add`, `scatter_add`, `scatter_reduce`, `index_reduce` or a put that
accumulates.
"""

from __future__ import annotations

from typing import Any, Callable, NamedTuple

from torch.fx import Node

from .._checks.indexing import EXTREMES, OPS, Op
from .._indexing import operators as ours
from .._internals import is_deterministic, masked_put, unchecked_put
from .messages import flat_mask
from .nodes import FLOATS, aten, constant_in, operands, same_shape, value, was_written_as
from .picks import covers_other_dims, only_index
from .vectors import End, Rule, end_along


class Scatter(NamedTuple):
    """`alpha` times the rows of `source` along `dim`, reduced by `op` onto `base`.

    Attributes:
        base: the tensor that is reduced onto, or None for zeros.
        end: the target of each row.
        flat_index: the index, if it has several dims. That is supported only along dim 0.
    """

    base: Node | None
    dim: int
    end: End
    source: Node
    op: Op = "sum"
    include_self: bool = True
    alpha: float = 1
    flat_index: Node | None = None


def read_scatter(node: Node) -> Scatter | None:
    """Describe the node as a scatter, or return None if it is not one that we can replace."""
    if not (read := _READERS.get(node.target)):
        return None
    if value(node).dtype not in FLOATS or not value(node).ndim or not (scatter := read(node)):
        return None
    if scatter.op not in OPS or not isinstance(scatter.alpha, (int, float)):
        return None
    has_base = scatter.base is not None and constant_in(scatter.base) != 0
    return scatter if has_base else scatter._replace(base=None)


def torch_sorts(op: str = "sum") -> bool:
    """Whether torch sorts for this reduction.

    In deterministic mode on a GPU it runs sums and means as `index_put_`, which sorts and wraps
    ids.
    """
    return is_deterministic() and op not in EXTREMES


def _negative_ids(op: str = "sum") -> Rule:
    return "wraps" if torch_sorts(op) else "asserts"


def _by_expanded_ids(
    node: Node, base: Any, dim: int, index: Node, source: Node, rule: Rule, **details: Any
) -> Scatter | None:
    dim, shape = dim % value(node).ndim, value(index).shape
    if len(shape) != value(node).ndim or not same_shape(value(source).shape, shape):
        return None
    if not covers_other_dims(index, node, dim):
        return None
    end = end_along(index, dim, node, value(node).shape[dim], rule)
    return end and Scatter(base, dim, end, source, **details)


def _by_ids(
    node: Node, base: Node, dim: int, index: Node, source: Node, rule: Rule, **details: Any
) -> Scatter | None:
    dim, shape, entries = dim % value(node).ndim, value(node).shape, value(index).shape
    if not entries or value(source).dtype != value(node).dtype:
        return None
    is_flat, full = len(entries) > 1, (*shape[:dim], *entries, *shape[dim + 1 :])
    if (is_flat and dim) or not same_shape(value(source).shape, full):
        return None
    end = end_along(index, None if is_flat else 0, node, shape[dim], rule)
    return end and Scatter(base, dim, end, source, flat_index=index if is_flat else None, **details)


def _scatter_add(node: Node) -> Scatter | None:
    base, dim, index, source = operands(node)
    if node.kwargs.get("reduce", "add") != "add":
        return None
    return _by_expanded_ids(node, base, dim, index, source, _negative_ids())


def _scatter_reduce(node: Node) -> Scatter | None:
    base, dim, index, source, op = operands(node)
    return _by_expanded_ids(node, base, dim, index, source, _negative_ids(op), op=op, **node.kwargs)


def _index_add(node: Node) -> Scatter | None:
    base, dim, index, source = operands(node)
    return _by_ids(node, base, dim, index, source, _negative_ids(), **node.kwargs)


def _index_reduce(node: Node) -> Scatter | None:
    base, dim, index, source, op = operands(node)
    return _by_ids(node, base, dim, index, source, "asserts", op=op, **node.kwargs)


def _put(node: Node) -> Scatter | None:
    base, key, source, *accumulates = operands(node)
    if not (any(accumulates) and (found := only_index(key))):
        return None
    rule = _negative_ids() if was_written_as(node, aten.index_add, aten.index_add_) else "wraps"
    return _by_ids(node, base, *found, source, rule)


def _embedding_gradient(node: Node) -> Scatter | None:
    """Read an embedding's gradient, whose mask drops the padding and every id out of range."""
    if not was_written_as(node, aten.embedding_dense_backward):
        return None
    base, flags, (index,), source = operands(node)
    scatter = _by_ids(node, base, 0, index, source, "drops")
    mask = flat_mask(flags, True, index, source)
    return scatter._replace(end=scatter.end._replace(mask=mask)) if scatter and mask else None


def _our_sum(node: Node) -> Scatter | None:
    source, dim, index, _ = operands(node)
    return _by_expanded_ids(node, None, dim, index, source, "drops")


def _our_sum_onto(node: Node) -> Scatter | None:
    base, source, dim, index, alpha = operands(node)
    return _by_expanded_ids(node, base, dim, index, source, "asserts", alpha=alpha)


OUR_SUMS = ours.scatter_add.registered, ours.scatter_add_onto.registered

_READERS: dict[Any, Callable[[Node], Scatter | None]] = {
    aten.scatter_add.default: _scatter_add,
    aten.scatter.reduce: _scatter_add,
    aten.scatter_reduce.two: _scatter_reduce,
    aten.index_add.default: _index_add,
    aten.index_reduce.default: _index_reduce,
    aten.index_put.default: _put,
    unchecked_put: _put,
    masked_put: _embedding_gradient,
    ours.scatter_add.registered: _our_sum,
    ours.scatter_add_onto.registered: _our_sum_onto,
}
