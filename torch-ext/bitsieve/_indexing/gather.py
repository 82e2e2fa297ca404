"""Gather along a dim."""

from __future__ import annotations

from typing import Any

import torch
from torch import Tensor
from torch.library import custom_op

from .. import reference
from .._checks import arguments as _arguments
from .._checks import out as _out
from .._checks.values import Scalar
from .._ops import add_op_namespace_prefix
from .._runtime.operator import is_plain, operator, runs_kernels
from .._triton.indexing import gather as forward
from .._triton.indexing.scatter_add import scatter_add


def gather(
    input: Tensor,
    dim: int,
    index: Tensor,
    *,
    sparse_grad: bool = False,
    out: Tensor | None = None,
    fill_value: Scalar | None = None,
) -> Tensor:
    """As `torch.gather`, with int32 or int64 indices.

    An index outside `[0, input.size(dim))` is an error: RuntimeError on the CPU, a device-side
    assertion on a GPU. With a `fill_value`, it yields that value instead, and no gradient.
    """
    if not runs_kernels(input):
        return reference.gather(
            input, dim, index, sparse_grad=sparse_grad, out=out, fill_value=fill_value
        )
    dim, fill_value = _arguments.gather(input, dim, index, out, fill_value)
    if is_plain(input, index, out) and (out is None or _out.is_ready(out, index, input)):
        if out is not None:
            torch.autograd.graph.increment_version(out)
        return forward.gather(input, dim, index, fill_value, out)
    return _out.deliver(_gather(input, dim, index, fill_value, bool(sparse_grad)), out)


def _launch_gather(
    input: Tensor, dim: int, index: Tensor, fill: Scalar | None, sparse_grad: bool
) -> Tensor:
    return forward.gather(input, dim, index, fill)


def _save_gather(ctx: Any, inputs: tuple[Any, ...], output: Tensor) -> None:
    input, ctx.dim, index, _, ctx.sparse_grad = inputs
    ctx.shape = input.shape
    ctx.save_for_backward(index)


def _gather_backward(ctx: Any, grad: Tensor) -> tuple[Tensor | None, ...]:
    accumulate = _sparse_gradient if ctx.sparse_grad else _scatter_add
    (index,) = ctx.saved_tensors
    return accumulate(grad, ctx.dim, index, ctx.shape), None, None, None, None


def _sparse_gradient(grad: Tensor, dim: int, index: Tensor, shape: torch.Size) -> Tensor:
    """Label each gradient with its coordinates. Nothing is summed, so there is no kernel."""
    if shape.numel() == 0:
        return grad.new_zeros(shape).to_sparse()
    valid = (index >= 0) & (index.long() < (shape or (1,))[dim])
    like_input = grad.new_empty(()).expand(shape)
    return torch.ops.aten._gather_sparse_backward(
        like_input, dim, index.long().where(valid, 0), grad.where(valid, 0)
    )


def _save_scatter_add(ctx: Any, inputs: tuple[Any, ...], output: Tensor) -> None:
    _, ctx.dim, index, _ = inputs
    ctx.save_for_backward(index)


def _scatter_add_backward(ctx: Any, grad: Tensor) -> tuple[Tensor | None, ...]:
    return _gather(grad, ctx.dim, *ctx.saved_tensors, 0, False), None, None, None


_gather = operator(
    custom_op(
        add_op_namespace_prefix("gather"),
        _launch_gather,
        mutates_args=(),
        schema="(Tensor input, int dim, Tensor index, Scalar? fill, bool sparse_grad) -> Tensor",
    ),
    _launch_gather,
    lambda input, dim, index, *_: input.new_empty(index.shape),
    _save_gather,
    _gather_backward,
)

_scatter_add = operator(
    custom_op(
        add_op_namespace_prefix("scatter_add"),
        scatter_add,
        mutates_args=(),
        schema="(Tensor values, int dim, Tensor index, SymInt[] shape) -> Tensor",
    ),
    scatter_add,
    lambda values, dim, index, shape: values.new_empty(shape),
    _save_scatter_add,
    _scatter_add_backward,
)
