"""The operators behind selection by mask: make a plan, then take, put or list by it.

Each flag of a plan stands for a row of `width` consecutive elements, in row-major order. `take`
and `put` are each other's transpose, so every order of gradient needs the plan and nothing else.
"""

from __future__ import annotations

import math
from typing import Any

import torch
from torch import Tensor
from torch.library import custom_op

from .._ops import add_op_namespace_prefix
from .._runtime.operator import is_plain, operator
from .._triton.selection import indices as indices_kernels
from .._triton.selection import put as put_kernels
from .._triton.selection import ranked as plan_kernels
from .._triton.selection import take as take_kernels


def make(mask: Tensor) -> tuple[Tensor, int, Tensor]:
    """Return the plan, its row width, and the count of selected elements on the device."""
    row_dims, width = _rows(mask)
    plan, count = _make_plan(mask, row_dims, width)
    return plan, width, count


def make_and_wait(mask: Tensor) -> tuple[Tensor, int, int]:
    """As `make`, but wait for the count."""
    if not is_plain(mask):
        plan, width, count = make(mask)
        return plan, width, fetch(count)
    row_dims, width = _rows(mask)
    plan, fetched = plan_kernels.make_plan_and_wait(mask, row_dims, width)
    return plan, width, fetched


def fetch(count: Tensor) -> int:
    fetched: Any = count.item()
    torch._check(fetched >= 0)  # lets torch.compile use it as a size
    return fetched


def _rows(mask: Tensor) -> tuple[int, int]:
    """Return how many leading dims the mask varies along, and the elements under each flag."""
    row_dims = mask.ndim
    if mask.is_contiguous():
        return row_dims, 1
    while row_dims and (mask.stride(row_dims - 1) == 0 or mask.shape[row_dims - 1] == 1):
        row_dims -= 1
    return row_dims, math.prod(mask.shape[row_dims:])


def _fake_plan(mask: Tensor, row_dims: int, width: int) -> tuple[Tensor, Tensor]:
    length = plan_kernels.plan_length(math.prod(mask.shape[:row_dims]))
    return mask.new_empty(length, dtype=torch.int64), mask.new_empty((), dtype=torch.int64)


def _save_take(ctx: Any, inputs: tuple[Any, ...], output: Tensor) -> None:
    x, plan, ctx.width, *_ = inputs
    ctx.shape = x.shape
    ctx.save_for_backward(plan)


def _take_backward(ctx: Any, grad: Tensor) -> tuple[Tensor | None, ...]:
    return put(None, grad, *ctx.saved_tensors, ctx.width, ctx.shape, False), None, None, None, None


def _save_put(ctx: Any, inputs: tuple[Any, ...], output: Tensor) -> None:
    _, source, plan, ctx.width, *_ = inputs
    ctx.source_shape = source.shape
    ctx.save_for_backward(plan)


def _put_backward(ctx: Any, grad: Tensor) -> tuple[Tensor | None, ...]:
    (plan,) = ctx.saved_tensors
    grad_base = grad_source = None
    if ctx.needs_input_grad[0]:
        grad_base = put(grad, grad.new_empty(0), plan, ctx.width, grad.shape, False)
    if ctx.needs_input_grad[1]:
        shape = ctx.source_shape
        grad_source = take(grad, plan, ctx.width, math.prod(shape), 0).view(shape)
    return grad_base, grad_source, None, None, None, None


_make_plan = operator(
    custom_op(
        add_op_namespace_prefix("make_plan"),
        plan_kernels.make_plan,
        mutates_args=(),
        schema="(Tensor mask, int row_dims, SymInt width) -> (Tensor, Tensor)",
    ),
    plan_kernels.make_plan,
    _fake_plan,
)

take = operator(
    custom_op(
        add_op_namespace_prefix("take"),
        take_kernels.take,
        mutates_args=(),
        schema="(Tensor x, Tensor plan, SymInt width, SymInt size, Scalar? fill) -> Tensor",
    ),
    take_kernels.take,
    lambda x, plan, width, size, fill: x.new_empty(size),
    _save_take,
    _take_backward,
)

put = operator(
    custom_op(
        add_op_namespace_prefix("put"),
        put_kernels.put,
        mutates_args=(),
        schema="(Tensor? base, Tensor source, Tensor plan, SymInt width, SymInt[] shape,"
        " bool strict) -> Tensor",
    ),
    put_kernels.put,
    lambda base, source, plan, width, shape, strict: source.new_empty(shape),
    _save_put,
    _put_backward,
)

indices = operator(
    custom_op(
        add_op_namespace_prefix("indices"),
        indices_kernels.indices,
        mutates_args=(),
        schema="(Tensor plan, SymInt width, SymInt[] shape, SymInt size, SymInt? fill) -> Tensor",
    ),
    indices_kernels.indices,
    lambda plan, width, shape, size, fill: indices_kernels.empty_indices(
        plan, len(shape), size, fill
    ),
)
