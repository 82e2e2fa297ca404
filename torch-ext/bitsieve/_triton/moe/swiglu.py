"""`silu(gate) * value` and its gradient, on rows that hold their gates and then their values.

`scales` are the router's weights, one for each slot. If they are given, the rows and the maps are
those of an unpadded plan, and each row's result is also multiplied by its slot's scale.
"""

from __future__ import annotations

from typing import Any

import torch
import triton
import triton.language as tl
from torch import Tensor

from ..._runtime import Run, Sizes, allocator
from ..._runtime.launch import Launch, into, kernel
from ..primitives.layout import first_position
from ..primitives.payload import rounded, widened
from ..primitives.rows import matrix_tiles, row_sums, tiles
from .tuning import Gating

_ROWS, _COLUMNS = tl.constexpr(Gating.ROWS), tl.constexpr(Gating.COLUMNS)
_LOG2_OF_E = tl.constexpr(1.4426950408889634)


def has_range_for_scales(dtype: torch.dtype) -> bool:
    """Whether the gate may apply the router's weights in this dtype.

    In float16, a weighted activation could overflow or vanish though the layer's result would fit.
    """
    return dtype is not torch.float16


def prepare_swiglu(
    x: Tensor, scales: Tensor | None, row_to_slot: Tensor | None, slot_to_row: Tensor | None
) -> Run[[Tensor, Tensor | None, Tensor | None, Tensor | None], Tensor]:
    rows, width = x.shape[0], x.shape[1] // 2
    new_out = allocator(x, (rows, width), x.dtype)
    if not x.numel():
        return lambda sizes, *_: new_out(sizes)
    programs = matrix_tiles(rows, width, Gating.ROWS, Gating.COLUMNS)
    run = into(_swiglu.bind(programs, x_strides=x.stride(), rows=rows, width=width), new_out)
    return lambda sizes, x, scales, row_to_slot, _: run(sizes, x, scales, row_to_slot)


def prepare_swiglu_gradient(x: Tensor, grad: Tensor) -> Run[[Tensor, Tensor], Tensor]:
    new_out = allocator(x, x.shape, x.dtype)
    if not x.numel():
        return lambda sizes, *_: new_out(sizes)
    run = into(_bind_gradient(x, grad), new_out)
    return lambda sizes, x, grad: run(sizes, x, grad, None, None, None, None)


def prepare_scaled_swiglu_gradient(
    x: Tensor, grad: Tensor, scales: Tensor, row_to_slot: Tensor, slot_to_row: Tensor
) -> Run[[Tensor, Tensor, Tensor, Tensor, Tensor], tuple[Tensor, Tensor]]:
    """The gradients of `x` and of the scales, in one pass."""
    new_x_grad, new_scales_grad = (allocator(x, like.shape, like.dtype) for like in (x, scales))
    if not x.numel():
        return lambda sizes, *_: (new_x_grad(sizes), new_scales_grad(sizes).zero_())
    launch = _bind_gradient(x, grad)

    def run(sizes: Sizes, *tensors: Any) -> tuple[Tensor, Tensor]:
        launch(sizes, *tensors, scales_grad := new_scales_grad(sizes), x_grad := new_x_grad(sizes))
        return x_grad, scales_grad

    return run


def _bind_gradient(x: Tensor, grad: Tensor) -> Launch:
    rows, width = grad.shape
    return _swiglu_gradient.bind(
        tiles(rows, Gating.ROWS),
        x_strides=x.stride(),
        grad_strides=grad.stride(),
        rows=rows,
        width=width,
    )


@triton.jit
def swiglu(gate: tl.tensor, value: tl.tensor) -> tl.tensor:
    """Return `silu(gate) * value` in float32."""
    return widened(gate) * _sigmoid(widened(gate)) * widened(value)


@triton.jit
def _sigmoid(x: tl.tensor) -> tl.tensor:
    """`tl.sigmoid` divides, which takes three times the instructions and stalls a fused product."""
    root = tl.rsqrt(1 + tl.exp2(x * -_LOG2_OF_E))
    return root * root


@triton.jit
def _gate_and_value(
    x_ptr: tl.tensor,
    strides: tl.tuple,
    row: tl.tensor,
    column: tl.tensor,
    width: tl.tensor,
    inside: tl.tensor,
) -> tl.tuple:
    x_ptr += row * strides[0]
    gate = tl.load(x_ptr + column * strides[1], inside, 0)
    return widened(gate), widened(tl.load(x_ptr + (width + column) * strides[1], inside, 0))


@triton.jit
def _slot_and_scale(
    scales_ptr: tl.tensor, row_to_slot_ptr: tl.tensor, row: tl.tensor, rows: tl.tensor
) -> tl.tuple:
    slot = tl.load(row_to_slot_ptr + row, row < rows, -1)
    return slot, tl.load(scales_ptr + slot, slot >= 0, 0).to(tl.float32)


@kernel(pointers=4, unspecialized="rows")
def _swiglu(
    x_ptr: tl.tensor,
    scales_ptr: tl.tensor,
    row_to_slot_ptr: tl.tensor,
    out_ptr: tl.tensor,
    x_strides: tl.tuple,
    rows: tl.tensor,
    width: tl.tensor,
) -> None:
    """One tile of the result."""
    stretches = tl.cdiv(width, _COLUMNS)
    band, stretch = tl.program_id(0) // stretches, tl.program_id(0) % stretches
    row = band.to(tl.int64) * _ROWS + tl.arange(0, _ROWS)[:, None]
    column = stretch.to(tl.int64) * _COLUMNS + tl.arange(0, _COLUMNS)[None, :]
    inside = (row < rows) & (column < width)
    gate, value = _gate_and_value(x_ptr, x_strides, row, column, width, inside)
    result = swiglu(gate, value)
    if scales_ptr is not None:
        result *= _slot_and_scale(scales_ptr, row_to_slot_ptr, row, rows)[1]
    tl.store(out_ptr + row * width + column, rounded(result, out_ptr), inside)


@kernel(pointers=7, unspecialized="rows")
def _swiglu_gradient(
    x_ptr: tl.tensor,
    grad_ptr: tl.tensor,
    scales_ptr: tl.tensor,
    row_to_slot_ptr: tl.tensor,
    slot_to_row_ptr: tl.tensor,
    scales_grad_ptr: tl.tensor,
    out_ptr: tl.tensor,
    x_strides: tl.tuple,
    grad_strides: tl.tuple,
    rows: tl.tensor,
    width: tl.tensor,
) -> None:
    """A program takes a few whole rows, since a scale's gradient is a sum along its row."""
    row = first_position(_ROWS) + tl.arange(0, _ROWS)[:, None]
    if scales_ptr is not None:
        slot, scale = _slot_and_scale(scales_ptr, row_to_slot_ptr, row, rows)
    first, total = tl.zeros((), tl.int64), tl.zeros((_ROWS, _COLUMNS), tl.float32)
    while first < width:
        column = tl.multiple_of(first, _COLUMNS) + tl.arange(0, _COLUMNS)[None, :]
        inside = (row < rows) & (column < width)
        gate, value = _gate_and_value(x_ptr, x_strides, row, column, width, inside)
        grad = tl.load(grad_ptr + row * grad_strides[0] + column * grad_strides[1], inside, 0)
        grad, share = widened(grad), _sigmoid(gate)
        silu, slope = gate * share, share * (1 + gate * (1 - share))
        if scales_ptr is not None:
            total = tl.fma(grad, silu * value, total)
            grad *= scale
        target_ptr = out_ptr + row * 2 * width + column
        tl.store(target_ptr, rounded(grad * value * slope, out_ptr), inside)
        tl.store(target_ptr + width, rounded(grad * silu, out_ptr), inside)
        first += _COLUMNS

    if scales_ptr is not None:
        tl.store(scales_grad_ptr + slot, rounded(row_sums(total), scales_grad_ptr), slot >= 0)
        # A dropped slot has no row, so row r also zeroes the gradient of slot r if that is dropped.
        tl.store(scales_grad_ptr + row, 0, tl.load(slot_to_row_ptr + row, row < rows, 0) < 0)
