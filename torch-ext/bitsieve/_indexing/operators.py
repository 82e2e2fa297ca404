"""The operator `gather`, and the two that are its transpose.

`scatter_add` adds onto zeros, and `scatter_add_onto` adds onto a given tensor.
"""

from __future__ import annotations

from typing import Any

import torch
from torch import Tensor

from .._checks.sizes import surely
from .._internals import sparse_gather_gradient
from .._ops import add_op_namespace_prefix
from .._runtime import Batch, Derivative, Operator, linear_in
from .._triton import indexing as kernels
from .._views import expanded, unexpanded


def _keep_index(ctx: Any, result: Tensor, *tensors: Tensor) -> tuple[Tensor]:
    """Save the index for backward, without the dims that it is expanded along.

    A saved-tensor hook may copy what is saved. A copy of an expanded index would take more memory,
    and the gradient would then be summed by another kernel.
    """
    index = tensors[-1]
    ctx.shape, ctx.expansion = tensors[0].shape, None
    if 0 not in index.stride():
        return (index,)
    entries, dims = unexpanded(index)
    ctx.expansion = dims, index.shape
    return (entries,)


def _kept_index(ctx: Any) -> Tensor:
    (entries,) = ctx.saved_tensors
    return expanded(entries, *ctx.expansion) if ctx.expansion else entries


def _gather_backward(ctx: Any, grad: Tensor, dim: int, fill: Any, sparse: bool) -> tuple[Tensor]:
    accumulate = _sparse_gradient if sparse else scatter_add
    return (accumulate(grad, _kept_index(ctx), dim, ctx.shape),)


def _sparse_gradient(grad: Tensor, index: Tensor, dim: int, shape: torch.Size) -> Tensor:
    """Pair each element of `grad` with its coordinates. Nothing is summed, so no kernel runs."""
    if shape.numel() == 0:
        return grad.new_zeros(shape).to_sparse()
    valid = (index >= 0) & (index.long() < (shape or (1,))[dim])
    like_input = grad.new_empty(()).expand(shape)
    return sparse_gather_gradient(
        like_input, dim, index.long().where(valid, 0), grad.where(valid, 0)
    )


def _scatter_add_backward(ctx: Any, grad: Tensor, dim: int, shape: Any) -> tuple[Tensor]:
    return (gather(grad, _kept_index(ctx), dim, 0, False),)


def _onto_backward(ctx: Any, grad: Tensor, dim: int, alpha: Any) -> tuple[Tensor, Tensor | None]:
    if not ctx.needs_input_grad[1]:
        return grad, None
    taken = gather(grad, _kept_index(ctx), dim, 0, False)
    if surely(alpha == 1):
        return grad, taken
    return grad, taken * (alpha.conjugate() if isinstance(alpha, complex) else alpha)


def _gather_batch(batch: Batch, input: Tensor, index: Tensor, dim: int, *options: Any) -> Any:
    input, index = batch.spread("input", input), batch.spread("index", index)
    return gather(input, index, dim + 1, *options) if input.ndim == index.ndim > 1 else None


def _scatter_add_batch(batch: Batch, values: Tensor, index: Tensor, dim: int, shape: Any) -> Any:
    values, index = batch.spread("values", values), batch.spread("index", index)
    fits = len(shape) == index.ndim - 1 > 0
    return scatter_add(values, index, dim + 1, (batch.size, *shape)) if fits else None


def _onto_batch(
    batch: Batch, input: Tensor, src: Tensor, index: Tensor, dim: int, alpha: Any
) -> Any:
    input, src, index = map(batch.spread, ("input", "src", "index"), (input, src, index))
    fits = input.ndim > 1 and input.ndim == index.ndim
    return scatter_add_onto(input, src, index, dim + 1, alpha) if fits else None


gather = Operator(
    add_op_namespace_prefix("gather"),
    "(Tensor input, int dim, Tensor index, Scalar? fill, bool sparse_grad) -> Tensor",
    prepare=kernels.prepare_gather,
    fake=lambda input, index, *_: input.new_empty(index.shape),
    derivative=Derivative(_keep_index, _gather_backward, linear_in("input", fill="fill")),
    batch=_gather_batch,
)

scatter_add = Operator(
    add_op_namespace_prefix("scatter_add"),
    "(Tensor values, int dim, Tensor index, SymInt[] shape) -> Tensor",
    prepare=kernels.prepare_scatter_add,
    fake=lambda values, index, dim, shape: values.new_empty(shape),
    derivative=Derivative(_keep_index, _scatter_add_backward, linear_in("values")),
    batch=_scatter_add_batch,
)

scatter_add_onto = Operator(
    add_op_namespace_prefix("scatter_add_onto"),
    "(Tensor input, Tensor src, int dim, Tensor index, Scalar alpha) -> Tensor",
    prepare=kernels.prepare_scatter_add_onto,
    fake=lambda input, *_: input.new_empty(input.shape),
    derivative=Derivative(_keep_index, _onto_backward, linear_in("input src")),
    batch=_onto_batch,
)
