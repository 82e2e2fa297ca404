"""An experts layer, on whichever ways to sort tokens into rows and to combine them it is given."""

from __future__ import annotations

from typing import Any, Callable

import torch
from torch import Tensor

from .._checks import moe as checks
from .._checks.experts import runnable
from .grouped_mm import project


def forward(
    module: Any,
    x: Tensor,
    ids: Tensor,
    weights: Tensor,
    sort_tokens: Callable[[Tensor, Tensor, int], tuple[Any, ...]],
    combine: Callable[..., Tensor],
) -> Tensor:
    up, down, has_norm = runnable(module)
    up_name = "gate_up_proj" if module.has_gate else "up_proj"
    checks.experts(x, ids, weights, up, module.is_transposed)
    device = "cuda" if x.is_cuda else "cpu"
    dtype = torch.get_autocast_dtype(device) if torch.is_autocast_enabled(device) else up.dtype

    rows, offsets, slot_to_row, row_to_slot = sort_tokens(_cast(x, dtype), ids, up.shape[0])
    rows = _activate(module, _linear(module, up_name, up, rows, offsets), row_to_slot)
    rows = _linear(module, "down_proj", down, _cast(rows, dtype), offsets)
    if has_norm:
        rows = _normalize(module, rows, offsets)
    return _cast(combine(rows, weights, slot_to_row, row_to_slot), x.dtype)


def _cast(x: Tensor, dtype: torch.dtype) -> Tensor:
    return x if x.dtype is dtype else x.to(dtype)  # even an idle `to` costs host time


def _linear(module: Any, name: str, weight: Tensor, rows: Tensor, offsets: Tensor) -> Tensor:
    out = project(rows, _cast(weight, rows.dtype), offsets, not module.is_transposed)
    if not module.has_bias:
        return out
    # As a product with ones, a bias gets its gradient in a fixed order, and from no unused row.
    bias = _cast(getattr(module, f"{name}_bias"), rows.dtype)
    bias = torch.nn.functional.pad(bias[:, None], (0, 0, 0, 7))
    return out + project(rows.new_ones(rows.shape[0], 8), bias, offsets, False)


def _activate(module: Any, rows: Tensor, row_to_slot: Tensor) -> Tensor:
    activation = module._apply_gate if module.has_gate else module.act_fn
    if not (torch.is_grad_enabled() and _has_other_parameters(module)):
        return activation(rows)
    # Unused rows hold garbage, both ways, which a learned activation would sum into its gradient.
    is_used = row_to_slot[:, None] >= 0
    return activation(rows.where(is_used, 0)).where(is_used, 0)


def _normalize(module: Any, rows: Tensor, offsets: Tensor) -> Tensor:
    row = torch.arange(rows.shape[0], dtype=offsets.dtype, device=rows.device)
    expert = torch.searchsorted(offsets, row, right=True)
    # Unused rows get a gradient of zero from `combine`, which stays zero only if they are finite
    # inside the norm. Ones are, even with no epsilon.
    rows = rows.where(expert[:, None] < offsets.shape[0], 1)
    return module._apply_post_expert_norm(rows, expert.clamp(max=offsets.shape[0] - 1))


def _has_other_parameters(module: Any) -> bool:
    return any("_proj" not in name for name, _ in module.named_parameters())
