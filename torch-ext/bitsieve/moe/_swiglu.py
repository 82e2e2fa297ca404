"""SwiGLU in one launch each way, where torch takes two forward and four backward."""

from __future__ import annotations

from typing import Any

import torch
from torch import Tensor

from .._checks import experts as checks
from .._ops import add_op_namespace_prefix
from .._runtime import Derivative, Operator, Primal, Run, by_rows, may_be_differentiated
from .._triton import moe as kernels


def _prepare(x: Tensor) -> Run[[Tensor], Tensor]:
    checks.gates(x.shape[1])
    return kernels.prepare_swiglu(x)


def _slopes(x: Tensor) -> Tensor:
    """The result's derivatives by its gate and by its value, laid out as these are."""
    gate, value = x.float().chunk(2, 1)
    share = gate.sigmoid()
    return torch.cat([value * share * (1 + gate * (1 - share)), gate * share], 1)


def _backward(ctx: Any, grad: Tensor) -> tuple[Tensor]:
    (x,) = ctx.saved_tensors
    if may_be_differentiated(x, grad):
        return ((_slopes(x) * grad.repeat(1, 2)).to(x.dtype),)
    return (_gradient(x, grad),)


def _tangent(primal: Primal, tangents: Any) -> Tensor:
    (x,) = primal.tensors
    by_gate, by_value = (_slopes(x) * tangents[0]).chunk(2, 1)
    return (by_gate + by_value).to(x.dtype)


swiglu = Operator(
    add_op_namespace_prefix("moe_swiglu"),
    "(Tensor x) -> Tensor",
    prepare=_prepare,
    fake=lambda x: x.new_empty(x.shape[0], checks.gates(x.shape[1])),
    derivative=Derivative(lambda ctx, result, x: (x,), _backward, _tangent),
    batch=by_rows("x"),
)

_gradient = Operator(
    add_op_namespace_prefix("moe_swiglu_gradient"),
    "(Tensor x, Tensor grad) -> Tensor",
    prepare=kernels.prepare_swiglu_gradient,
    fake=lambda x, grad: x.new_empty(x.shape),
    batch=by_rows("x", "grad"),
)
