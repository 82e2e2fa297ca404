"""The operators behind `Index`. `take_rows` and a sum by `reduce_rows` are each other's gradients.

After its data, each takes three tensors, which are called the `lists`:

    index     the contiguous index, or None if it was given by offsets
    pairs     `[entries, 2]`: the target and the entry at each sorted position, or `[entries, 0]`
              if it was given by offsets
    starts    `[size + 2]`: the position at which each target's run starts, then that at which the
              last one ends, then the number of entries

`sort_index` and `read_offsets` make the last two.
"""

from __future__ import annotations

from typing import Any, Optional

import torch
from torch import Tensor

from .._checks.indexing import EXTREMES, IndexOp
from .._ops import add_op_namespace_prefix
from .._runtime import Derivative, Operator, Primal, as_columns, linear_in
from .._triton import indexing as kernels
from .._views import by_row, entry_shape
from ..reference._dtypes import summable
from .operators import gather, scatter_add

Lists = tuple[Optional[Tensor], Tensor, Tensor]
_LISTS, _LIST_NAMES = "Tensor? index, Tensor pairs, Tensor starts", "index pairs starts"


def counts(starts: Tensor) -> Tensor:
    return (starts[1:-1] - starts[:-2]).long()


def shared(total: Tensor, among: Tensor) -> Tensor:
    """Return `total / among`, where `among` has counts for the first dims, and 0 counts as 1.

    The division takes at least 32 bits, since a narrower dtype may not hold the count.
    """
    return (summable(total) / by_row(among, total.ndim).clamp(min=1)).to(total.dtype)


def fake_lists(like: Tensor, entries: int, size: int, columns: int = 2) -> tuple[Tensor, Tensor]:
    dtype = kernels.position_dtype(entries, size)
    return like.new_empty((entries, columns), dtype=dtype), like.new_empty(size + 2, dtype=dtype)


def _fake_take(x: Tensor, index: Tensor | None, pairs: Tensor, *_: Any) -> Tensor:
    return x.new_empty((*entry_shape(index, pairs), *x.shape[1:]))


def _fake_reduce(
    source: Tensor, index: Tensor | None, pairs: Tensor, starts: Tensor, *_: Any
) -> Tensor:
    return source.new_empty((starts.shape[0] - 2, *source.shape[len(entry_shape(index, pairs)) :]))


def _fake_extremes(*arguments: Any) -> tuple[Tensor, Tensor]:
    extremes = _fake_reduce(*arguments)
    return extremes, torch.empty_like(extremes, dtype=torch.int64)


def _take_backward(ctx: Any, grad: Tensor, fill: Any) -> tuple[Tensor]:
    lists: Lists = ctx.saved_tensors
    return (reduce_rows(grad, *lists, "sum"),)


def _keep_for_reduce(ctx: Any, result: Tensor, source: Tensor, *lists: Tensor) -> Any:
    op = ctx.options[0]
    if op == "logsumexp":
        return *lists, source
    return (*lists, source, result) if op in EXTREMES else lists


def _reduce_backward(ctx: Any, grad: Tensor, op: IndexOp) -> tuple[Tensor]:
    saved = ctx.saved_tensors
    lists: Lists = saved[:3]
    if op == "sum":
        return (take_rows(grad, *lists, 0),)
    if op == "mean":
        return (take_rows(shared(grad, counts(lists[2])), *lists, 0),)
    if op == "logsumexp":
        shares = softmax_rows(summable(saved[3]), *lists)
        return (_weighed(take_rows(grad, *lists, 0), shares).to(grad.dtype),)
    is_tied, ties = _ties(saved[3], saved[4], lists)
    return (take_rows(shared(grad, ties), *lists, 0).where(is_tied, 0),)


def _reduce_tangent(primal: Primal, tangents: Any) -> Tensor:
    operator, _, tensors, (op,) = primal
    source, lists, tangent = tensors[0], tensors[1:], tangents[0]
    if op == "logsumexp":
        weighed = _weighed(tangent, softmax_rows(summable(source), *lists))
        return operator(weighed, *lists, "sum").to(tangent.dtype)
    if op not in EXTREMES:
        return operator(tangent, *lists, op)
    is_tied, ties = _ties(source, operator(*tensors, op), lists)
    total = operator(summable(tangent).where(is_tied, 0), *lists, "sum")
    return shared(total, ties).to(tangent.dtype)


def _ties(source: Tensor, extreme: Tensor, lists: Lists) -> tuple[Tensor, Tensor]:
    """Return which elements equal their target's extreme, and how many do in each target."""
    source, extreme = source.detach(), extreme.detach()
    is_tied = (source == take_rows(extreme, *lists, 0)) | source.isnan()
    return is_tied, reduce_rows(is_tied.to(torch.int32), *lists, "sum")


def _weighed(x: Tensor, shares: Tensor) -> Tensor:
    """Return `x * shares`, but 0 where the share is 0, even if `x` is not finite there."""
    return summable(x).where(shares != 0, 0) * shares


def _through_softmax(x: Tensor, shares: Tensor, lists: Lists) -> Tensor:
    """Multiply by a softmax's Jacobian. It is symmetric, so this serves gradients and tangents."""
    shares = summable(shares)
    weighed = _weighed(x, shares)
    means = take_rows(reduce_rows(weighed, *lists, "sum"), *lists, 0)
    return torch.addcmul(weighed, shares, means, value=-1).to(x.dtype)


def _softmax_backward(ctx: Any, grad: Tensor) -> tuple[Tensor]:
    saved = ctx.saved_tensors
    return (_through_softmax(grad, saved[0], saved[1:]),)


def _softmax_tangent(primal: Primal, tangents: Any) -> Tensor:
    return _through_softmax(tangents[0], primal.operator(*primal.tensors), primal.tensors[1:])


def _keep_entries(ctx: Any, result: Any, source: Tensor, _: Any, pairs: Tensor, __: Any) -> Any:
    ctx.shape, ctx.entries = source.shape, pairs.shape[0]
    return (result[1],)


def _extremes_backward(ctx: Any, grad: Tensor, *_: Any) -> tuple[Tensor]:
    rows = scatter_add(grad, ctx.saved_tensors[0], 0, (ctx.entries, *grad.shape[1:]))
    return (rows.view(ctx.shape),)


def _extremes_tangent(primal: Primal, tangents: Any) -> Tensor:
    _, entries = primal.operator(*primal.tensors, *primal.options)
    rows = tangents[0].reshape(primal.tensors[2].shape[0], *entries.shape[1:])
    return gather(rows, entries, 0, 0, False)


sort_index = Operator(
    add_op_namespace_prefix("sort_index"),
    "(Tensor index, SymInt size, bool checks=False) -> (Tensor, Tensor)",
    prepare=kernels.prepare_sort_index,
    fake=lambda index, size, checks: fake_lists(index, index.numel(), size),
)

read_offsets = Operator(
    add_op_namespace_prefix("read_offsets"),
    "(Tensor offsets, SymInt entries) -> (Tensor, Tensor)",
    prepare=kernels.prepare_read_offsets,
    fake=lambda offsets, entries: fake_lists(offsets, entries, offsets.shape[0] - 1, columns=0),
)

take_rows = Operator(
    add_op_namespace_prefix("take_rows"),
    f"(Tensor x, {_LISTS}, Scalar fill) -> Tensor",
    prepare=kernels.prepare_take_rows,
    fake=_fake_take,
    derivative=Derivative(
        lambda ctx, result, x, *lists: lists, _take_backward, linear_in("x", fill="fill")
    ),
    batch=as_columns,
    contiguous=_LIST_NAMES,
)

reduce_rows = Operator(
    add_op_namespace_prefix("reduce_rows"),
    f"(Tensor source, {_LISTS}, str op) -> Tensor",
    prepare=kernels.prepare_reduce_rows,
    fake=_fake_reduce,
    derivative=Derivative(_keep_for_reduce, _reduce_backward, _reduce_tangent),
    batch=as_columns,
    contiguous=_LIST_NAMES,
)

extreme_rows = Operator(
    add_op_namespace_prefix("extreme_rows"),
    f"(Tensor source, {_LISTS}, str op, SymInt missing) -> (Tensor, Tensor)",
    prepare=kernels.prepare_extreme_rows,
    fake=_fake_extremes,
    derivative=Derivative(_keep_entries, _extremes_backward, _extremes_tangent),
    batch=as_columns,
    contiguous=_LIST_NAMES,
)

softmax_rows = Operator(
    add_op_namespace_prefix("softmax_rows"),
    f"(Tensor scores, {_LISTS}) -> Tensor",
    prepare=kernels.prepare_softmax_rows,
    fake=lambda scores, *_: scores.new_empty(scores.shape),
    derivative=Derivative(
        lambda ctx, shares, scores, *lists: (shares, *lists), _softmax_backward, _softmax_tangent
    ),
    batch=as_columns,
    contiguous=_LIST_NAMES,
)
