"""A differentiable experts layer, on whichever ways to sort, multiply and combine it is given."""

from __future__ import annotations

from typing import Any, Callable

import torch
from torch import Tensor

from .._checks.experts import Linear
from .parts import Parts, cast


def forward(
    parts: Parts,
    x: Tensor,
    ids: Tensor,
    weights: Tensor,
    sort_tokens: Callable[[Tensor, Tensor, int], tuple[Any, ...]],
    project: Callable[..., Tensor],
    combine: Callable[..., Tensor],
) -> Tensor:
    up, activation, down, norm, dtype = parts
    rows, offsets, slot_to_row, row_to_slot = sort_tokens(cast(x, dtype), ids, up.matrices.shape[0])
    rows = activation(_linear(project, up, rows, offsets))
    rows = _linear(project, down, cast(rows, dtype), offsets)
    if norm is not None:
        rows = normalize(norm, rows, offsets)
    return cast(combine(rows, weights, slot_to_row, row_to_slot), x.dtype)


def normalize(norm: Callable[[Tensor, Tensor], Tensor], rows: Tensor, offsets: Tensor) -> Tensor:
    row = torch.arange(rows.shape[0], dtype=offsets.dtype, device=rows.device)
    expert = torch.searchsorted(offsets, row, right=True)
    # Unused rows get a gradient of zero from `combine`, which stays zero only if they are finite
    # inside the norm. Ones are, even with no epsilon.
    rows = rows.where(expert[:, None] < offsets.shape[0], 1)
    return norm(rows, expert.clamp(max=offsets.shape[0] - 1))


def _linear(
    project: Callable[..., Tensor], linear: Linear, rows: Tensor, offsets: Tensor
) -> Tensor:
    out = project(rows, cast(linear.matrices, rows.dtype), offsets, linear.transpose)
    if linear.bias is None:
        return out
    # As a product with ones, a bias gets its gradient in a fixed order, and from no unused row.
    bias = torch.nn.functional.pad(cast(linear.bias, rows.dtype)[:, None], (0, 0, 0, 7))
    return out + project(rows.new_ones(rows.shape[0], 8), bias, offsets, False)
