"""An experts layer, on whichever `plan`, `dispatch` and `combine` it is given."""

from __future__ import annotations

from typing import Any, Callable

import torch
from torch import Tensor

from . import _moe_arguments
from ._grouped_mm import project
from ._moe_arguments import Plan


def forward(
    module: Any,
    x: Tensor,
    ids: Tensor,
    weights: Tensor,
    make_plan: Callable[..., Plan],
    dispatch: Callable[..., Tensor],
    combine: Callable[..., Tensor],
) -> Tensor:
    up_name = "gate_up_proj" if module.has_gate else "up_proj"
    up = getattr(module, up_name)
    _moe_arguments.experts(x, ids, weights, up, module.is_transposed)
    device = x.device.type
    is_autocast = device != "meta" and torch.is_autocast_enabled(device)
    dtype = torch.get_autocast_dtype(device) if is_autocast else up.dtype

    plan = make_plan(ids, up.shape[0])
    rows = _linear(module, up_name, dispatch(_cast(x, dtype), plan), plan)
    rows = _linear(module, "down_proj", _cast(_activate(module, rows, plan), dtype), plan)
    return _cast(combine(rows, plan, weights), x.dtype)


def _cast(x: Tensor, dtype: torch.dtype) -> Tensor:
    return x if x.dtype is dtype else x.to(dtype)  # even an idle `to` costs host time


def _linear(module: Any, name: str, rows: Tensor, plan: Plan) -> Tensor:
    weight = _cast(getattr(module, name), rows.dtype)
    out = project(rows, weight, plan.offsets, not module.is_transposed)
    if not module.has_bias:
        return out
    # As a product with ones, a bias gets its gradient in a fixed order, and from no unused row.
    bias = _cast(getattr(module, f"{name}_bias"), rows.dtype)
    bias = torch.nn.functional.pad(bias[:, None], (0, 0, 0, 7))
    return out + project(rows.new_ones(rows.shape[0], 8), bias, plan.offsets, False)


def _activate(module: Any, rows: Tensor, plan: Plan) -> Tensor:
    activation = module._apply_gate if module.has_gate else module.act_fn
    if not (torch.is_grad_enabled() and _has_other_parameters(module)):
        return activation(rows)
    # Unused rows hold garbage, both ways, which a learned activation would sum into its gradient.
    is_used = plan.row_to_slot[:, None] >= 0
    return activation(rows.where(is_used, 0)).where(is_used, 0)


def _has_other_parameters(module: Any) -> bool:
    return any("_proj" not in name for name, _ in module.named_parameters())
