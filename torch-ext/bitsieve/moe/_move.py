"""Moving tokens to their experts' rows, and back.

The links are a plan's two maps, `slot_to_row` and `row_to_slot`.
"""

from __future__ import annotations

from typing import Any

import torch
from torch import Tensor

from .._checks import moe as checks
from .._formats import Plan
from .._ops import add_op_namespace_prefix
from .._runtime import (
    Batch,
    Derivative,
    Operator,
    Run,
    Track,
    carrying,
    entry,
    keep_factors,
    linear_in,
    may_be_differentiated,
)
from .._triton import moe as kernels
from ..reference import moe as reference


def dispatch(x: Tensor, plan: Plan) -> Tensor:
    """Copy each token to its rows in a buffer that is sorted by expert.

    The copy is bit for bit, and never waits for the GPU.

    Args:
        x: the tokens, `[T, H]`, of any dtype.
        plan: the `Plan` that `moe.plan` made from these tokens' ids. If it was edited, a slot
            counts only where `slot_to_row` and `row_to_slot` agree.

    Returns:
        `[rows, H]` in the dtype of `x`, where `rows` is the length of `plan.row_to_slot`. Padding
        and unused rows are zero.
    """
    return _dispatch((x, *checks.links(plan)), ())


def combine(y: Tensor, plan: Plan, weights: Tensor | None = None) -> Tensor:
    """Bring the experts' rows back to their tokens, as a weighted sum for each token.

    The sum is in float32 or wider, in the order of the token's choices. Padding, unused rows and
    the weights of dropped slots may hold NaN: they add nothing, and get a gradient of zero. The
    call never waits for the GPU.

    Args:
        y: the experts' outputs, `[rows, H]` floats or complex numbers, in the plan's order.
        plan: the `Plan` that `moe.plan` made from the tokens' `[T, k]` ids. If it was edited, a
            slot counts only where `slot_to_row` and `row_to_slot` agree.
        weights: `[T, k]` floats, one for each choice. With None, each weight is 1.

    Returns:
        `[T, H]` in the dtype of `y`.
    """
    return combine_by_links((y, weights, *checks.links(plan)), ())


def _prepare_dispatch(
    track: Track, x: Tensor, slot_to_row: Tensor, row_to_slot: Tensor
) -> Run[[Tensor, Tensor, Tensor], Tensor]:
    checks.dispatch(x, slot_to_row, row_to_slot)
    run = _to_rows.bind(track, x, None, slot_to_row, row_to_slot)
    return lambda sizes, x, slot_to_row, row_to_slot: run(sizes, x, None, slot_to_row, row_to_slot)


def _prepare_combine(
    track: Track, y: Tensor, weights: Tensor | None, slot_to_row: Tensor, row_to_slot: Tensor
) -> Run[[Tensor, Tensor | None, Tensor, Tensor], Tensor]:
    checks.combine(y, weights, slot_to_row, row_to_slot)
    return _to_tokens.bind(track, y, weights, slot_to_row, row_to_slot)


def _to_rows_backward(ctx: Any, grad: Tensor) -> tuple[Tensor | None, ...]:
    (x, weights, *links), needed = ctx.saved_tensors, ctx.needs_input_grad
    x_grad = _to_tokens(grad, weights, *links) if needed[0] else None
    return x_grad, _dots(x, grad, *links) if needed[1] else None


def _to_tokens_backward(ctx: Any, grad: Tensor) -> tuple[Tensor | None, ...]:
    (y, weights, *links), needed = ctx.saved_tensors, ctx.needs_input_grad
    if needed[0] and needed[1] and not may_be_differentiated(grad, y, weights):
        return _rows_and_dots(grad, y, weights, *links)
    y_grad = _to_rows(grad, weights, *links) if needed[0] else None
    return y_grad, _dots(grad, y, *links) if needed[1] else None


def _dots_backward(ctx: Any, grad: Tensor) -> tuple[Tensor | None, ...]:
    (x, y, *links), needed = ctx.saved_tensors, ctx.needs_input_grad
    x_grad = _to_tokens(y, grad, *links) if needed[0] else None
    return x_grad, _to_rows(x, grad, *links) if needed[1] else None


def _as_more_columns(batch: Batch, data: Tensor, *selector: Tensor | None) -> Any:
    """The rule for `vmap`: if only the data is batched, its samples become more columns."""
    if not batch.varies_only_in_data():
        return None
    result = batch.operator(data.movedim(0, 1).flatten(1), *selector)
    return result.unflatten(1, (batch.size, data.shape[2])).movedim(1, 0)


def _fake_dots(x: Tensor, y: Tensor, slot_to_row: Tensor, row_to_slot: Tensor) -> Tensor:
    dtype = torch.float64 if y.dtype in (torch.float64, torch.complex128) else torch.float32
    return y.new_empty(slot_to_row.shape, dtype=dtype)


# A DTensor that is sharded by columns stays so, since each column moves on its own.
_by_columns = carrying(lambda data, *selector: [(1, *[None] * len(selector), 1)])
_dispatch = entry(_prepare_dispatch, reference._dispatch_by_links, sharded=_by_columns)
combine_by_links = entry(_prepare_combine, reference._combine_by_links, sharded=_by_columns)

_to_rows = Operator(
    add_op_namespace_prefix("moe_dispatch"),
    "(Tensor x, Tensor? weights, Tensor slot_to_row, Tensor row_to_slot) -> Tensor",
    prepare=kernels.prepare_dispatch,
    fake=lambda x, weights, slot_to_row, row_to_slot: x.new_empty(row_to_slot.shape[0], x.shape[1]),
    derivative=Derivative(keep_factors, _to_rows_backward, linear_in("x", "weights")),
    batch=_as_more_columns,
    contiguous="weights slot_to_row row_to_slot",
)

_to_tokens = Operator(
    add_op_namespace_prefix("moe_combine"),
    "(Tensor y, Tensor? weights, Tensor slot_to_row, Tensor row_to_slot) -> Tensor",
    prepare=kernels.prepare_combine,
    fake=lambda y, weights, slot_to_row, _: y.new_empty(slot_to_row.shape[0], y.shape[1]),
    derivative=Derivative(keep_factors, _to_tokens_backward, linear_in("y", "weights")),
    batch=_as_more_columns,
    contiguous="weights slot_to_row row_to_slot",
)

# Each slot's dot product of its token and its row, which is the gradient of its weight.
_dots = Operator(
    add_op_namespace_prefix("moe_dots"),
    "(Tensor x, Tensor y, Tensor slot_to_row, Tensor row_to_slot) -> Tensor",
    prepare=kernels.prepare_dots,
    fake=_fake_dots,
    derivative=Derivative(keep_factors, _dots_backward, linear_in("x", "y")),
    contiguous="slot_to_row row_to_slot",
)

# Both gradients of `combine` in one pass, for a backward that is not itself differentiated.
_rows_and_dots = Operator(
    add_op_namespace_prefix("moe_dispatch_and_dots"),
    "(Tensor x, Tensor y, Tensor weights, Tensor slot_to_row, Tensor row_to_slot)"
    " -> (Tensor, Tensor)",
    prepare=kernels.prepare_dispatch_and_dots,
    fake=lambda x, y, weights, *links: (y.new_empty(y.shape), _fake_dots(x, y, *links)),
    contiguous="weights slot_to_row row_to_slot",
)
