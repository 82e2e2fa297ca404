"""torch's `grouped_mm` for any strides. As an operator it also compiles in dtypes besides bf16."""

from __future__ import annotations

from typing import Any

import torch
from torch import Tensor
from torch.library import custom_op

from ._dispatch import operator
from ._ops import add_op_namespace_prefix


def _aligned(x: Tensor) -> Tensor:
    """`grouped_mm` takes row- or column-major matrices whose every line starts on 16 bytes."""
    (*_, rows, columns), (*batch, down, across) = x.shape, x.stride()
    step = 16 // x.itemsize
    is_row_major = across == 1 and down >= columns and down % step == 0
    is_column_major = down == 1 and across >= rows and across % step == 0
    is_on_16_bytes = x.data_ptr() % 16 == 0 and sum(batch) % step == 0
    if is_on_16_bytes and (is_column_major if down == 1 else is_row_major):
        return x
    if down == 1 and across > 1:
        return _aligned(x.mT).mT
    return x.new_empty(*x.shape[:-1], columns + -columns % step)[..., :columns].copy_(x)


def _product(a: Tensor, b: Tensor, offsets: Tensor, shape: tuple[int, ...]) -> Tensor:
    if not (a.numel() and b.numel()):
        return a.new_zeros(shape)
    return torch.nn.functional.grouped_mm(_aligned(a), _aligned(b), offs=offsets).contiguous()


def _launch_project(rows: Tensor, weight: Tensor, offsets: Tensor, transpose: bool) -> Tensor:
    weight = weight.mT if transpose else weight
    return _product(rows, weight, offsets, (rows.shape[0], weight.shape[2]))


def _launch_outer(left: Tensor, right: Tensor, offsets: Tensor) -> Tensor:
    return _product(left.mT, right, offsets, (offsets.shape[0], left.shape[1], right.shape[1]))


def _save(ctx: Any, inputs: tuple[Any, ...], output: Tensor) -> None:
    ctx.save_for_backward(*inputs[:3])
    ctx.transpose = inputs[3:] == (True,)


def _project_backward(ctx: Any, grad: Tensor) -> tuple[Tensor | None, ...]:
    (rows, weight, offsets), needed = ctx.saved_tensors, ctx.needs_input_grad
    weight_grad = None
    if needed[1]:
        weight_grad = _outer(grad, rows, offsets) if ctx.transpose else _outer(rows, grad, offsets)
    # The rows go before their gradient comes: this is a layer's peak of memory.
    del rows
    ctx.maybe_clear_saved_tensors()
    rows_grad = project(grad, weight, offsets, not ctx.transpose) if needed[0] else None
    return rows_grad, weight_grad, None, None


def _outer_backward(ctx: Any, grad: Tensor) -> tuple[Tensor | None, ...]:
    left, right, offsets = ctx.saved_tensors
    return project(right, grad, offsets, True), project(left, grad, offsets, False), None


# Each group of rows times its own matrix. Rows past the last offset are neither read nor written.
project = operator(
    custom_op(
        add_op_namespace_prefix("grouped_project"),
        _launch_project,
        mutates_args=(),
        schema="(Tensor rows, Tensor weight, Tensor offsets, bool transpose) -> Tensor",
    ),
    _launch_project,
    lambda rows, weight, _, transpose: rows.new_empty(
        rows.shape[0], weight.shape[1 if transpose else 2]
    ),
    _save,
    _project_backward,
)

# For each group, the sum of its rows' outer products.
_outer = operator(
    custom_op(
        add_op_namespace_prefix("grouped_outer"),
        _launch_outer,
        mutates_args=(),
        schema="(Tensor left, Tensor right, Tensor offsets) -> Tensor",
    ),
    _launch_outer,
    lambda left, right, offsets: left.new_empty(offsets.shape[0], left.shape[1], right.shape[1]),
    _save,
    _outer_backward,
)
