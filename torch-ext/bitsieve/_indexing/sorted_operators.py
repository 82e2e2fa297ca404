"""The operators behind `Index`. `take_rows` and a sum by `reduce_rows` are each other's gradients.

After its data, each takes three `lists`: the contiguous index, and the results of `sort_index`.
"""

from __future__ import annotations

from typing import Any

import torch
from torch import Tensor

from .._checks.indexing import Op
from .._ops import add_op_namespace_prefix
from .._runtime import Batch, Derivative, Operator, Primal, linear_in
from .._triton import indexing as kernels
from ..reference._dtypes import summable

_LISTS = "Tensor index, Tensor pairs, Tensor starts"
_Lists = tuple[Tensor, Tensor, Tensor]
_EXTREMES = "amax", "amin"


def counts(starts: Tensor) -> Tensor:
    return (starts[1:-1] - starts[:-2]).long()


def _fake_sort(index: Tensor, size: int) -> tuple[Tensor, ...]:
    dtype = kernels.position_dtype(index.numel(), size)
    return index.new_empty((index.numel(), 2), dtype=dtype), index.new_empty(size + 2, dtype=dtype)


def _fake_reduce(source: Tensor, index: Tensor, *others: Any) -> Tensor:
    return source.new_empty((others[1].shape[0] - 2, *source.shape[index.ndim :]))


def _take_backward(ctx: Any, grad: Tensor, fill: Any) -> tuple[Tensor]:
    lists: _Lists = ctx.saved_tensors
    return (reduce_rows(grad, *lists, "sum"),)


def _keep_for_reduce(ctx: Any, result: Tensor, source: Tensor, *lists: Tensor) -> Any:
    return (*lists, source, result) if ctx.options[0] in _EXTREMES else lists


def _reduce_backward(ctx: Any, grad: Tensor, op: Op) -> tuple[Tensor]:
    saved = ctx.saved_tensors
    lists: _Lists = saved[:3]
    if op == "sum":
        return (take_rows(grad, *lists, 0),)
    if op == "mean":
        entries = counts(lists[2]).view(-1, *[1] * (grad.ndim - 1))
        return (take_rows(_shared(grad, entries), *lists, 0),)
    is_tied, ties = _ties(saved[3], saved[4], lists)
    return (take_rows(_shared(grad, ties), *lists, 0).where(is_tied, 0),)


def _reduce_tangent(primal: Primal, tangents: Any) -> Tensor:
    operator, _, tensors, options = primal
    source, lists, tangent = tensors[0], tensors[1:], tangents[0]
    if options[0] not in _EXTREMES:
        return operator(tangent, *lists, *options)
    is_tied, ties = _ties(source, operator(*tensors, *options), lists)
    total = operator(summable(tangent).where(is_tied, 0), *lists, "sum")
    return _shared(total, ties).to(tangent.dtype)


def _ties(source: Tensor, extreme: Tensor, lists: _Lists) -> tuple[Tensor, Tensor]:
    """Which elements are their target's extreme, and how many each target has."""
    source, extreme = source.detach(), extreme.detach()
    is_tied = (source == take_rows(extreme, *lists, 0)) | source.isnan()
    return is_tied, reduce_rows(is_tied.to(torch.int32), *lists, "sum")


def _shared(total: Tensor, among: Tensor) -> Tensor:
    """Divided in a dtype that holds the count."""
    return (summable(total) / among.clamp(min=1)).to(total.dtype)


def _as_columns(batch: Batch, data: Tensor, *others: Any) -> Any:
    """With one index for all, the batch is one more dim of each row."""
    if not batch.varies_only_in_data():
        return None
    return batch.operator(data.movedim(0, -1), *others).movedim(-1, 0)


sort_index = Operator(
    add_op_namespace_prefix("sort_index"),
    "(Tensor index, SymInt size) -> (Tensor, Tensor)",
    prepare=kernels.prepare_sort_index,
    fake=_fake_sort,
)

take_rows = Operator(
    add_op_namespace_prefix("take_rows"),
    f"(Tensor x, {_LISTS}, Scalar fill) -> Tensor",
    prepare=kernels.prepare_take_rows,
    fake=lambda x, index, *_: x.new_empty((*index.shape, *x.shape[1:])),
    derivative=Derivative(
        lambda ctx, result, x, *lists: lists, _take_backward, linear_in("x", fill="fill")
    ),
    batch=_as_columns,
    contiguous="index pairs starts",
)

reduce_rows = Operator(
    add_op_namespace_prefix("reduce_rows"),
    f"(Tensor source, {_LISTS}, str op) -> Tensor",
    prepare=kernels.prepare_reduce_rows,
    fake=_fake_reduce,
    derivative=Derivative(_keep_for_reduce, _reduce_backward, _reduce_tangent),
    batch=_as_columns,
    contiguous="index pairs starts",
)
