"""The experts' product and its two gradients. The gradients of each are the other two.

project        rows[r] = x[r] @ matrices[e]
project_back   x[r] = rows[r] @ matrices[e]
outer          matrices[e] = sum of x[r]^T @ rows[r]

Here e is the expert of row r. If a plan's two maps are given, `x` has a row for each token, and
`x[r]` stands for the token of row r. That token is read in place, with no sorted copy, and
`project_back` sums the results of each token's rows.

With `transpose`, a matrix is stored as `[out, in]`.
"""

from __future__ import annotations

from functools import partial
from typing import Any, Callable, NamedTuple

import torch
from torch import Tensor
from torch.nn.functional import pad

from .._checks import experts as checks
from .._indexing import Index
from .._ops import add_op_namespace_prefix
from .._runtime import Derivative, Operator, Primal, Run, entry, keep_factors, linear_in, shortcut
from .._triton import moe as kernels

NO_DERIVATIVE = "experts_forward was traced without gradients, and has no derivative"

_Prepare = Callable[..., Run[..., Tensor]]


class Groups(NamedTuple):
    """An unpadded plan's offsets, and also its two maps if `x` has a row for each token."""

    offsets: Tensor
    row_to_slot: Tensor | None = None
    slot_to_row: Tensor | None = None


def project(
    x: Tensor, matrices: Tensor, groups: Groups, transpose: bool, bias: Tensor | None = None
) -> Tensor:
    """Multiply each row by its expert's matrix. Rows that belong to no expert give zeros."""
    return project_rows.call((x, matrices, bias, *groups, None), (transpose, False))


def project_back(rows: Tensor, matrices: Tensor, groups: Groups, transpose: bool) -> Tensor:
    if groups.row_to_slot is None:
        return project(rows, matrices, groups, transpose)
    return _project_tokens.call((rows, matrices, *groups), (transpose,))


def outer(x: Tensor, rows: Tensor, groups: Groups, transpose: bool) -> Tensor:
    return _outer.call((x, rows, *groups), (transpose,))


def _keep_for_rows(ctx: Any, result: Tensor, *tensors: Any) -> tuple[Any, ...]:
    x, matrices, _, *groups, _ = tensors
    return keep_factors(ctx, result, x, matrices, *groups)


def _saved(ctx: Any) -> tuple[Tensor, Tensor, Groups]:
    first, second, *groups = ctx.saved_tensors
    return first, second, Groups(*groups)


def _project_backward(ctx: Any, grad: Tensor, transpose: bool, is_gated: bool) -> tuple[Any, ...]:
    (x, matrices, groups), needed = _saved(ctx), ctx.needs_input_grad
    # A stored program for inference may pass `row_to_slot` alone, which a gradient cannot use.
    lacks_a_map = (groups.row_to_slot is None) != (groups.slot_to_row is None)
    if is_gated or lacks_a_map:
        raise NotImplementedError(NO_DERIVATIVE)
    # `x_grad` comes first, so that its temporary rows are freed before `matrices_grad` is made.
    x_grad = project_back(grad, matrices, groups, not transpose) if needed[0] else None
    matrices_grad = outer(x, grad, groups, transpose) if needed[1] else None
    if not needed[2]:
        return x_grad, matrices_grad
    experts = Index.from_offsets(pad(groups.offsets, (1, 0)), grad.shape[0])
    return x_grad, matrices_grad, experts.reduce(grad)


def _project_tangent(primal: Primal, tangents: Any) -> Tensor:
    (x, matrices, _, *groups, _), (transpose, is_gated) = primal.tensors, primal.options
    if is_gated:
        raise NotImplementedError(NO_DERIVATIVE)
    x_tangent, matrices_tangent, bias_tangent = tangents[:3]
    product = partial(project, groups=Groups(*groups), transpose=transpose)
    if matrices_tangent is None:
        x_tangent = torch.zeros_like(x) if x_tangent is None else x_tangent
        return product(x_tangent, matrices, bias=bias_tangent)
    total = product(x, matrices_tangent, bias=bias_tangent)
    return total if x_tangent is None else total + product(x_tangent, matrices)


def _project_tokens_backward(ctx: Any, grad: Tensor, transpose: bool) -> tuple[Any, ...]:
    (rows, matrices, groups), needed = _saved(ctx), ctx.needs_input_grad
    rows_grad = project(grad, matrices, groups, not transpose) if needed[0] else None
    return rows_grad, outer(grad, rows, groups, not transpose) if needed[1] else None


def _outer_backward(ctx: Any, grad: Tensor, transpose: bool) -> tuple[Any, ...]:
    (x, rows, groups), needed = _saved(ctx), ctx.needs_input_grad
    x_grad = project_back(rows, grad, groups, not transpose) if needed[0] else None
    return x_grad, project(x, grad, groups, transpose) if needed[1] else None


def checked_by(fake: Callable[..., Tensor], prepare: _Prepare) -> _Prepare:
    """Return a `prepare` that first calls the operator's fake, which checks the arguments."""

    def check_and_prepare(*arguments: Any) -> Run[..., Tensor]:
        fake(*arguments)
        return prepare(*arguments)

    return check_and_prepare


def _fake_rows(x: Tensor, matrices: Tensor, bias: Tensor | None, *rest: Any) -> Tensor:
    _, row_to_slot, _, _, transpose, is_gated = rest
    rows = (x if row_to_slot is None else row_to_slot).shape[0]
    return x.new_empty((rows, checks.product(x, matrices, bias, transpose, is_gated)))


def _fake_tokens(rows: Tensor, matrices: Tensor, *rest: Any) -> Tensor:
    *_, slot_to_row, transpose = rest
    width = checks.product(rows, matrices, None, transpose, is_gated=False)
    return rows.new_empty((slot_to_row.shape[0], width))


def _fake_outer(x: Tensor, rows: Tensor, offsets: Tensor, *rest: Any) -> Tensor:
    *_, transpose = rest
    left, right = (rows, x) if transpose else (x, rows)
    return x.new_empty(offsets.shape[0], left.shape[1], right.shape[1])


_GROUPS = "offsets row_to_slot slot_to_row"

# With `is_gated`, it also applies SwiGLU and any `scales`. That form is for inference, and has no
# derivative.
project_rows = Operator(
    add_op_namespace_prefix("moe_project_rows"),
    "(Tensor x, Tensor matrices, Tensor? bias, Tensor offsets, Tensor? row_to_slot, bool transpose,"
    " bool is_gated, Tensor? slot_to_row=None, Tensor? scales=None) -> Tensor",
    prepare=checked_by(_fake_rows, kernels.prepare_project_rows),
    fake=_fake_rows,
    derivative=Derivative(_keep_for_rows, _project_backward, _project_tangent),
    contiguous=f"{_GROUPS} scales",
)

# `project_rows` for a result that only our next kernel reads. That kernel skips the unused rows, so
# they need not be zeroed.
_prepare_unseen_rows = checked_by(_fake_rows, partial(kernels.prepare_project_rows, clears=False))
project_unseen_rows = entry(
    shortcut(_prepare_unseen_rows, loses_gradients=True)(project_rows.bind),
    names=project_rows.schema.tensors + project_rows.schema.options,
)

_project_tokens = Operator(
    add_op_namespace_prefix("moe_project_tokens"),
    "(Tensor rows, Tensor matrices, Tensor offsets, Tensor row_to_slot, Tensor slot_to_row,"
    " bool transpose) -> Tensor",
    prepare=checked_by(_fake_tokens, kernels.prepare_project_tokens),
    fake=_fake_tokens,
    derivative=Derivative(keep_factors, _project_tokens_backward, linear_in("rows", "matrices")),
    contiguous=_GROUPS,
)

_outer = Operator(
    add_op_namespace_prefix("moe_outer"),
    "(Tensor x, Tensor rows, Tensor offsets, Tensor? row_to_slot, Tensor? slot_to_row,"
    " bool transpose) -> Tensor",
    prepare=kernels.prepare_outer,
    fake=_fake_outer,
    derivative=Derivative(keep_factors, _outer_backward, linear_in("x", "rows")),
    contiguous=f"x rows {_GROUPS}",
)
