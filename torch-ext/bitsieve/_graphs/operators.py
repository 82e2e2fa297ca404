"""The operators behind `Edges`. `aggregate` and `dot` are each other's gradients.

Both are linear in each of their two data tensors, so derivatives of any order need only these two
operators. After the data, each takes seven tensors, which are called the `lists`:

    ties      None, or a bit for each column of each edge. Only columns whose bit is set are summed.
    forward   the three results of `sort_edges` by receiver: neighbours, pairs and starts
    back      the same by sender, or three times None if the senders' data needs no gradient
"""

from __future__ import annotations

import math
from typing import Any

import torch
from torch import Tensor

from .._checks.indexing import EXTREMES, Op
from .._indexing.sorted_operators import counts, fake_lists, shared
from .._ops import add_op_namespace_prefix
from .._runtime import Batch, Derivative, Operator, Primal, as_columns, linear_in
from .._triton import graphs as kernels
from .._triton import indexing as index_kernels
from ..reference._dtypes import summable

_FORWARD = "Tensor neighbours, Tensor pairs, Tensor starts"
_LISTS = (
    f"Tensor? ties, {_FORWARD}, Tensor? back_neighbours, Tensor? back_pairs, Tensor? back_starts"
)
_READ_LISTS = "ties neighbours pairs starts"


def _reversed(lists: Any) -> Any:
    """The same ties and edges, with senders and receivers swapped."""
    if lists[-1] is None:
        raise RuntimeError(
            "these edges were traced for data that needs no gradient: trace them again with "
            "data that requires grad"
        )
    ties, forward, back = lists[0], lists[1:4], lists[4:]
    return ties, *back, *forward


def _keep_for_aggregate(ctx: Any, result: Tensor, x: Tensor, weights: Any, *lists: Any) -> Any:
    ctx.dot_options = None
    if weights is not None:  # `dot` gives their gradient, and needs its `kept` and `is_wide`.
        ctx.dot_options = tuple(weights.shape[1:]), weights.dtype != x.dtype
    if ctx.options[0] in EXTREMES:
        return x, weights, result, *lists
    for_x, for_weights = ctx.needs_input_grad[:2]
    return (x if for_weights else None), (weights if for_x else None), None, *lists


def _aggregate_backward(ctx: Any, grad: Tensor, op: Op) -> tuple[Tensor | None, Tensor | None]:
    x, weights, result, *lists = ctx.saved_tensors
    if op == "mean":
        grad = shared(grad, counts(lists[3]))
    elif op in EXTREMES:
        lists, tied = _with_ties(x, weights, result, lists, op)
        grad = shared(grad, tied)
    for_x, for_weights = ctx.needs_input_grad[:2]
    return (
        aggregate.call((grad, weights, *_reversed(lists)), ("sum",)) if for_x else None,
        dot.call((x, grad, *lists), ctx.dot_options) if for_weights else None,
    )


_linear_in_each = linear_in("x", "weights")


def _aggregate_tangent(primal: Primal, tangents: Any) -> Tensor:
    operator, _, (x, weights, *lists), (op,) = primal
    if op not in EXTREMES:
        return _linear_in_each(primal, tangents)
    lists, tied = _with_ties(x, weights, operator(*primal.tensors, op), lists, op)
    through_ties = primal._replace(tensors=(x, weights, *lists), options=("sum",))
    return shared(_linear_in_each(through_ties, tangents), tied)


def _with_ties(x: Tensor, weights: Any, extremes: Tensor, lists: Any, op: Op) -> tuple[Any, Tensor]:
    """Return the lists with `ties` set for each message that is an extreme, and their counts."""
    x, extremes, edges = x.detach(), extremes.detach(), lists[1:]
    if weights is not None:
        weights = weights.detach()
        if x.itemsize < 4:  # The result was rounded, so it may equal none of the products.
            x, weights = summable(x), summable(weights)
            extremes = aggregate.call((x, weights, *lists), (op,))
    lists = find_ties(x, weights, extremes, *edges[:3]), *edges
    ones = torch.ones((), dtype=torch.int32, device=x.device).expand(x.shape)
    return lists, aggregate.call((ones, None, *lists), ("sum",))


def _keep_for_dot(ctx: Any, result: Tensor, a: Tensor, b: Tensor, *lists: Any) -> Any:
    for_a, for_b = ctx.needs_input_grad[:2]
    return (a if for_b else None), (b if for_a else None), *lists


def _dot_backward(ctx: Any, grad: Tensor, *_: Any) -> tuple[Tensor | None, Tensor | None]:
    a, b, *lists = ctx.saved_tensors
    for_a, for_b = ctx.needs_input_grad[:2]
    return (
        aggregate.call((b, grad, *_reversed(lists)), ("sum",)) if for_a else None,
        aggregate.call((a, grad, *lists), ("sum",)) if for_b else None,
    )


def _aggregate_batch(batch: Batch, x: Tensor, weights: Any, ties: Any, *others: Any) -> Any:
    return as_columns(batch, x, weights, ties, *others) if ties is None else None


def _fake_ends(senders: Tensor, receivers: Tensor, size: tuple[int, int]) -> tuple[Tensor, ...]:
    dtypes = (index_kernels.position_dtype(0, nodes) for nodes in size)
    return tuple(senders.new_empty(senders.shape, dtype=dtype) for dtype in dtypes)


def _fake_sort(near: Tensor, far: Tensor, size: int) -> tuple[Tensor, ...]:
    return far.new_empty(far.shape), *fake_lists(near, near.shape[0], size)


def _fake_aggregate(x: Tensor, *others: Any) -> Tensor:
    starts = others[4]
    return x.new_empty((starts.shape[0] - 2, *x.shape[1:]))


def _fake_dot(a: Tensor, b: Tensor, ties: Any, neighbours: Tensor, *others: Any) -> Tensor:
    kept, is_wide = others[-2:]
    return a.new_empty((neighbours.shape[0], *kept), dtype=torch.float32 if is_wide else a.dtype)


def _fake_ties(x: Tensor, weights: Any, extremes: Tensor, neighbours: Tensor, *_: Any) -> Tensor:
    words = (math.prod(x.shape[1:]) + 31) // 32
    return x.new_empty((neighbours.shape[0], words), dtype=torch.int32)


keep_edges = Operator(
    add_op_namespace_prefix("keep_edges"),
    "(Tensor senders, Tensor receivers, SymInt[] size) -> (Tensor, Tensor)",
    prepare=kernels.prepare_keep_edges,
    fake=_fake_ends,
)

sort_edges = Operator(
    add_op_namespace_prefix("sort_edges"),
    "(Tensor near, Tensor far, SymInt size) -> (Tensor, Tensor, Tensor)",
    prepare=kernels.prepare_sort_edges,
    fake=_fake_sort,
    contiguous="far",
)

aggregate = Operator(
    add_op_namespace_prefix("edges_aggregate"),
    f"(Tensor x, Tensor? weights, {_LISTS}, str op) -> Tensor",
    prepare=kernels.prepare_aggregate,
    fake=_fake_aggregate,
    derivative=Derivative(_keep_for_aggregate, _aggregate_backward, _aggregate_tangent),
    batch=_aggregate_batch,
    contiguous=_READ_LISTS,
)

dot = Operator(
    add_op_namespace_prefix("edges_dot"),
    f"(Tensor a, Tensor b, {_LISTS}, SymInt[] kept, bool is_wide) -> Tensor",
    prepare=kernels.prepare_dot,
    fake=_fake_dot,
    derivative=Derivative(_keep_for_dot, _dot_backward, linear_in("a", "b")),
    contiguous=_READ_LISTS,
)

find_ties = Operator(
    add_op_namespace_prefix("edges_ties"),
    f"(Tensor x, Tensor? weights, Tensor extremes, {_FORWARD}) -> Tensor",
    prepare=kernels.prepare_ties,
    fake=_fake_ties,
    contiguous="neighbours pairs starts",
)
