"""SwiGLU times the router's weights, alone and fused into the product before it.

A row holds its gates and then as many values, and SwiGLU is `silu(gate) * value`. The `scales` are
the router's weights, one for each slot.
"""

from __future__ import annotations

from typing import Any

import torch
from torch import Tensor

from .._checks import experts as checks
from .._ops import add_op_namespace_prefix
from .._runtime import (
    Derivative,
    Operator,
    Primal,
    Run,
    Sizes,
    Track,
    by_rows,
    entry,
    may_be_differentiated,
    shortcut,
)
from .._triton import moe as kernels
from ._product import project_rows


def _in_one_launch(*arguments: Any) -> Run[..., Tensor]:
    """Compute the product and its SwiGLU in one kernel, and then give autograd a node for each."""
    x, matrices, bias, _, row_to_slot, _, _, transpose = arguments
    checks.product(x, matrices, bias, transpose, is_gated=True)
    launch = kernels.prepare_gates_and_swiglu(x, matrices, bias, row_to_slot, transpose)

    def given(*operands: Any) -> Tensor:
        """Stand in for a launch, and return the result that is already computed.

        That result is passed last, inside a list, so that autograd does not take it for an input.
        """
        return operands[-1][0]

    record_product = project_rows.recorded(given, (transpose, False))
    record_swiglu = swiglu.recorded(given, ())

    def run(sizes: Sizes, *tensors: Any) -> Tensor:
        x, matrices, bias, offsets, row_to_slot, slot_to_row, scales = tensors
        gates, result = launch(sizes, x, matrices, bias, offsets, row_to_slot, scales)
        gates = record_product(sizes, *tensors[:-1], None, [gates])
        return record_swiglu(sizes, gates, scales, row_to_slot, slot_to_row, [result])

    return run


@shortcut(_in_one_launch, loses_gradients=False)
def _prepare_gated_product(
    track: Track,
    x: Tensor,
    matrices: Tensor,
    bias: Tensor | None,
    offsets: Tensor,
    row_to_slot: Tensor,
    slot_to_row: Tensor,
    scales: Tensor | None,
    transpose: bool,
) -> Run[..., Tensor]:
    def run(sizes: Sizes, *tensors: Any) -> Tensor:
        *operands, row_to_slot, slot_to_row, scales = tensors
        gates = project_rows(*operands, row_to_slot, slot_to_row, None, transpose, False)
        return swiglu(gates, scales, row_to_slot, slot_to_row)

    return run


def _prepare(x: Tensor, *selector: Any) -> Run[..., Tensor]:
    checks.gates(x.shape[1])
    return kernels.prepare_swiglu(x, *selector)


def _unscaled(x: Tensor) -> tuple[Tensor, Tensor]:
    """Return SwiGLU in float32, and its derivative by each element of `x`, shaped as `x`."""
    gate, value = x.float().chunk(2, 1)
    share = gate.sigmoid()
    slopes = torch.cat([value * share * (1 + gate * (1 - share)), gate * share], 1)
    return gate * share * value, slopes


def _through(links: Tensor, values: Tensor) -> Tensor:
    """Look `values` up through one of a plan's two maps, in float32. An entry of -1 gives 0."""
    return values.flatten()[links].where(links >= 0, 0).float()


def _backward(ctx: Any, grad: Tensor) -> tuple[Tensor, ...]:
    x, scales, row_to_slot, slot_to_row = ctx.saved_tensors
    if not may_be_differentiated(x, scales, grad):
        if scales is None:
            return (_gradient(x, grad),)
        return _scaled_gradient(x, grad, scales, row_to_slot, slot_to_row)

    # The gradient's kernels have no derivative, so a higher derivative takes torch's operators.
    result, slopes = _unscaled(x)
    x_grad = slopes * grad.repeat(1, 2)
    if scales is None:
        return (x_grad.to(x.dtype),)
    x_grad = x_grad * _through(row_to_slot, scales)[:, None]
    return x_grad.to(x.dtype), _through(slot_to_row, (grad * result).sum(1)).to(scales.dtype)


def _tangent(primal: Primal, tangents: Any) -> Tensor:
    x, scales, row_to_slot, _ = primal.tensors
    x_tangent, scales_tangent = tangents[:2]
    result, slopes = _unscaled(x)
    if x_tangent is None:
        total = torch.zeros_like(result)
    else:
        from_gates, from_values = (slopes * x_tangent).chunk(2, 1)
        total = from_gates + from_values
    if scales is not None:
        total = total * _through(row_to_slot, scales)[:, None]
    if scales_tangent is not None:
        total = total + result * _through(row_to_slot, scales_tangent)[:, None]
    return total.to(x.dtype)


# `project_rows` and then `swiglu`, with every derivative. The caller makes `scales` contiguous.
gated_product = entry(_prepare_gated_product, names=[*project_rows.schema.tensors, "transpose"])

swiglu = Operator(
    add_op_namespace_prefix("moe_swiglu"),
    "(Tensor x, Tensor? scales=None, Tensor? row_to_slot=None, Tensor? slot_to_row=None) -> Tensor",
    prepare=_prepare,
    fake=lambda x, *_: x.new_empty(x.shape[0], checks.gates(x.shape[1])),
    derivative=Derivative(lambda ctx, result, *tensors: tensors, _backward, _tangent),
    contiguous="scales row_to_slot",
)

_gradient = Operator(
    add_op_namespace_prefix("moe_swiglu_gradient"),
    "(Tensor x, Tensor grad) -> Tensor",
    prepare=kernels.prepare_swiglu_gradient,
    fake=lambda x, grad: x.new_empty(x.shape),
    batch=by_rows("x", "grad"),
)

_scaled_gradient = Operator(
    add_op_namespace_prefix("moe_scaled_swiglu_gradient"),
    "(Tensor x, Tensor grad, Tensor scales, Tensor row_to_slot, Tensor slot_to_row)"
    " -> (Tensor, Tensor)",
    prepare=kernels.prepare_scaled_swiglu_gradient,
    fake=lambda x, grad, scales, *_: (x.new_empty(x.shape), scales.new_empty(scales.shape)),
    contiguous="scales row_to_slot slot_to_row",
)
