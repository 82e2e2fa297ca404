"""Moving tokens to their experts' rows, and back."""

from __future__ import annotations

from typing import Any

from torch import Tensor
from torch.library import custom_op

from .. import reference
from .._checks import moe as _moe_arguments
from .._checks.moe import Plan
from .._ops import add_op_namespace_prefix
from .._runtime.operator import operator, runs_kernels
from .._triton.moe import move as kernels
from .._triton.primitives.payload import sum_dtype


def dispatch(x: Tensor, plan: Plan) -> Tensor:
    """Copy each token of `x`, `[T, H]`, to its rows of `[rows, H]`. The other rows are zero."""
    if not runs_kernels(x):
        return reference.moe.dispatch(x, plan)
    _moe_arguments.dispatch(x, plan)
    return _dispatch(x, None, plan.slot_to_row, plan.row_to_slot)


def combine(y: Tensor, plan: Plan, weights: Tensor | None = None) -> Tensor:
    """Sum each token's rows of `y`, `[rows, H]`, times its `weights`, `[T, k]`, into `[T, H]`.

    The sum is in float32 or wider, in the order of the token's choices. Rows without a slot, and
    the weights of dropped slots, are never read and get a gradient of zero.
    """
    if not runs_kernels(y):
        return reference.moe.combine(y, plan, weights)
    _moe_arguments.combine(y, plan, weights)
    return _combine(y, weights, plan.slot_to_row, plan.row_to_slot)


def _save(ctx: Any, inputs: tuple[Any, ...], output: Tensor) -> None:
    """Each factor is kept only for the other's gradient."""
    (first, second, *plan), needed = inputs, ctx.needs_input_grad
    ctx.save_for_backward(first if needed[1] else None, second if needed[0] else None, *plan)


def _dispatch_backward(ctx: Any, grad: Tensor) -> tuple[Tensor | None, ...]:
    (x, weights, *plan), needed = ctx.saved_tensors, ctx.needs_input_grad
    x_grad = _combine(grad, weights, *plan) if needed[0] else None
    return x_grad, _dots(x, grad, *plan) if needed[1] else None, None, None


def _combine_backward(ctx: Any, grad: Tensor) -> tuple[Tensor | None, ...]:
    (y, weights, *plan), needed = ctx.saved_tensors, ctx.needs_input_grad
    y_grad = _dispatch(grad, weights, *plan) if needed[0] else None
    return y_grad, _dots(grad, y, *plan) if needed[1] else None, None, None


def _dots_backward(ctx: Any, grad: Tensor) -> tuple[Tensor | None, ...]:
    (x, y, *plan), needed = ctx.saved_tensors, ctx.needs_input_grad
    x_grad = _combine(y, grad, *plan) if needed[0] else None
    return x_grad, _dispatch(x, grad, *plan) if needed[1] else None, None, None


_dispatch = operator(
    custom_op(
        add_op_namespace_prefix("moe_dispatch"),
        kernels.dispatch,
        mutates_args=(),
        schema="(Tensor x, Tensor? weights, Tensor slot_to_row, Tensor row_to_slot) -> Tensor",
    ),
    kernels.dispatch,
    lambda x, weights, slot_to_row, row_to_slot: x.new_empty(row_to_slot.shape[0], x.shape[1]),
    _save,
    _dispatch_backward,
)

_combine = operator(
    custom_op(
        add_op_namespace_prefix("moe_combine"),
        kernels.combine,
        mutates_args=(),
        schema="(Tensor y, Tensor? weights, Tensor slot_to_row, Tensor row_to_slot) -> Tensor",
    ),
    kernels.combine,
    lambda y, weights, slot_to_row, _: y.new_empty(slot_to_row.shape[0], y.shape[1]),
    _save,
    _combine_backward,
)

_dots = operator(
    custom_op(
        add_op_namespace_prefix("moe_dots"),
        kernels.dots,
        mutates_args=(),
        schema="(Tensor x, Tensor y, Tensor slot_to_row, Tensor row_to_slot) -> Tensor",
    ),
    kernels.dots,
    lambda x, y, slot_to_row, _: y.new_empty(slot_to_row.shape, dtype=sum_dtype(y.real.dtype)),
    _save,
    _dots_backward,
)
