"""torch's `grouped_mm` for any strides. As an operator it also compiles in dtypes besides bf16."""

from __future__ import annotations

from typing import Any, Callable

import torch
from torch import Tensor
from torch.nn import functional

from .._internals import release_saved
from .._ops import add_op_namespace_prefix
from .._runtime import Derivative, Operator, Run, Sizes, linear_in

# torch's kernel takes no more. Further calls each begin with a group of all earlier rows.
_MOST_GROUPS = 1023
_HEAD, _TAIL = slice(_MOST_GROUPS), slice(_MOST_GROUPS - 1, None)


def is_native(x: Tensor, dtype: torch.dtype) -> bool:
    """Whether torch has a kernel for it. Elsewhere it waits for the offsets, and loops."""
    if dtype is not torch.bfloat16 or not x.is_cuda or torch.version.hip:
        return False
    return torch.cuda.get_device_capability(x.device)[0] in (9, 10)


def _row_major(x: Tensor) -> Tensor:
    """With every row on 16 bytes, so that a group may start at any of them."""
    strides, columns, step = x.stride(), x.shape[-1], 16 // x.itemsize
    is_aligned = x.data_ptr() % 16 == 0 and (strides[0] | strides[-2]) % step == 0
    if is_aligned and strides[-1] == 1 and strides[-2] >= columns:
        return x
    return x.new_empty(*x.shape[:-1], columns + -columns % step)[..., :columns].copy_(x)


def _launch_project(rows: Tensor, weight: Tensor, offsets: Tensor, transpose: bool) -> Tensor:
    if offsets.numel() > _MOST_GROUPS:
        head, tail = (
            _launch_project(rows, weight[part], offsets[part], transpose) for part in (_HEAD, _TAIL)
        )
        row = torch.arange(len(rows), device=rows.device)
        return head.where(row[:, None] < offsets[_TAIL.start], tail)
    if weight.stride(1) == 1:
        weight, transpose = weight.mT, not transpose
    rows, weight = _row_major(rows), _row_major(weight)
    return functional.grouped_mm(
        rows, weight.mT if transpose else weight, offs=offsets
    ).contiguous()


def _launch_outer(left: Tensor, right: Tensor, offsets: Tensor) -> Tensor:
    if not (left.numel() and right.numel()):
        return _fake_outer(left, right, offsets).zero_()
    if offsets.numel() > _MOST_GROUPS:
        head, tail = (_launch_outer(left, right, offsets[part]) for part in (_HEAD, _TAIL))
        return torch.cat([head, tail[1:]])
    return functional.grouped_mm(_row_major(left).mT, _row_major(right), offs=offsets).contiguous()


def _run_outer(sizes: Sizes, left: Tensor, right: Tensor, offsets: Tensor) -> Tensor:
    return _launch_outer(left, right, offsets)


def _fake_project(rows: Tensor, weight: Tensor, offsets: Tensor, transpose: bool) -> Tensor:
    return rows.new_empty(rows.shape[0], weight.shape[1 if transpose else 2])


def _fake_outer(left: Tensor, right: Tensor, offsets: Tensor) -> Tensor:
    return left.new_empty(offsets.shape[0], left.shape[1], right.shape[1])


def _keep_all(ctx: Any, result: Tensor, *tensors: Tensor) -> tuple[Tensor, ...]:
    return tensors


def _outer_backward(ctx: Any, grad: Tensor) -> tuple[Tensor, Tensor]:
    left, right, offsets = ctx.saved_tensors
    return project(right, grad, offsets, True), project(left, grad, offsets, False)


def projection(
    name: str, bind_clear: Callable[[int, int, int], Run[[Tensor, Tensor], None]]
) -> Operator[..., ..., Tensor]:
    """An operator that multiplies each group of rows by its own matrix.

    Rows past the last offset are not read, and give zeros. torch leaves them unwritten, so
    `bind_clear(rows, width, groups)` must return a `clear(sizes, result, offsets)` to zero them.
    """

    def prepare(
        rows: Tensor, weight: Tensor, offsets: Tensor, transpose: bool
    ) -> Run[[Tensor, Tensor, Tensor], Tensor]:
        if not (rows.numel() and weight.numel()):
            return lambda sizes, rows, weight, ends: _fake_project(
                rows, weight, ends, transpose
            ).zero_()
        clear = bind_clear(rows.shape[0], weight.shape[1 if transpose else 2], offsets.shape[0])

        def run(sizes: Sizes, rows: Tensor, weight: Tensor, offsets: Tensor) -> Tensor:
            clear(sizes, result := _launch_project(rows, weight, offsets, transpose), offsets)
            return result

        return run

    def backward(ctx: Any, grad: Tensor, transpose: bool) -> tuple[Tensor | None, ...]:
        (rows, weight, offsets), needed = ctx.saved_tensors, ctx.needs_input_grad
        weight_grad = None
        if needed[1]:
            weight_grad = _outer(grad, rows, offsets) if transpose else _outer(rows, grad, offsets)
        # The rows go before their gradient comes: this is a layer's peak of memory.
        del rows
        release_saved(ctx)
        return operator(grad, weight, offsets, not transpose) if needed[0] else None, weight_grad

    operator = Operator(
        add_op_namespace_prefix(name),
        "(Tensor rows, Tensor weight, Tensor offsets, bool transpose) -> Tensor",
        prepare=prepare,
        fake=_fake_project,
        derivative=Derivative(_keep_all, backward, linear_in("rows", "weight")),
        contiguous="offsets",
    )
    return operator


def _clear_in_torch(sizes: Sizes, result: Tensor, offsets: Tensor) -> None:
    row = torch.arange(len(result), device=result.device)
    result.masked_fill_(row[:, None] >= offsets[-1], 0)


project = projection("grouped_project", lambda *_: _clear_in_torch)

# For each group, the sum of its rows' outer products.
_outer = Operator(
    add_op_namespace_prefix("grouped_outer"),
    "(Tensor left, Tensor right, Tensor offsets) -> Tensor",
    prepare=lambda left, right, offsets: _run_outer,
    fake=_fake_outer,
    derivative=Derivative(_keep_all, _outer_backward, linear_in("left", "right")),
    contiguous="offsets",
)
