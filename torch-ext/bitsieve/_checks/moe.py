"""What each function of `moe` accepts."""

from __future__ import annotations

from typing import Any, Literal, cast, get_args

import torch
from torch import Tensor

from .._formats import Plan  # Some saved files name it as a member of this module.
from . import values
from .sizes import holds, least, match, surely

Score = Literal["softmax", "sigmoid", "sqrt_softplus"]

_SCORES = get_args(Score)
MAX_EXPERTS = 8192
# A plan is int32. The margin lets a kernel's last block count past the end without overflow.
MAX_ROWS = 2**31 - 2**16

_FLOATS = (torch.bfloat16, torch.float32, torch.float16, torch.float64)
_INTEGERS = (
    *(torch.int32, torch.int64, torch.int16, torch.int8),
    *(torch.uint32, torch.uint64, torch.uint16, torch.uint8),
)


def route(
    logits: Tensor,
    k: int,
    score: str,
    bias: Tensor | None,
    num_groups: int,
    top_groups: int,
    scale: float,
) -> tuple[int, int, int, float]:
    """Return `k`, `num_groups`, `top_groups` and `scale` as plain numbers."""
    _matrix("logits", logits, "[T, E]")
    _floats("logits", logits)
    experts = _between("the number of experts in logits", logits.shape[1], 1, MAX_EXPERTS)
    if score not in _SCORES:
        raise ValueError(f"score must be 'softmax', 'sigmoid' or 'sqrt_softplus', got {score!r}")
    if bias is not None:
        values.tensor("bias", bias, logits)
        _floats("bias", bias)
        if not match(bias.shape, (experts,)):
            raise ValueError(f"bias must have shape [E] = [{experts}], got {list(bias.shape)}")

    num_groups = _between("num_groups", num_groups, 1, experts)
    if experts % num_groups:
        raise ValueError(f"num_groups must divide the {experts} experts, got {num_groups}")
    top_groups = _between("top_groups", top_groups, 1, num_groups)
    k, competing = values.integer("k", k), experts // num_groups * top_groups
    if not (holds(k >= 1) and holds(k <= competing)):
        raise ValueError(f"k must be from 1 to {competing}, the experts that compete, got {k}")
    scale = float(cast(float, values.fill("scale", scale, torch.float32)))
    return k, num_groups, top_groups, scale


def score_dtype(logits: Tensor, bias: Tensor | None = None) -> torch.dtype:
    """Return the dtype in which `route` computes its scores."""
    is_wide = logits.dtype == torch.float64 or (bias is not None and bias.dtype == torch.float64)
    return torch.float64 if is_wide else torch.float32


def plan(
    ids: Tensor, num_experts: int, align: int, capacity: int | None, expert_map: Tensor | None
) -> tuple[int, int, int, int]:
    """Return `num_experts`, `align`, the capacity cut to the number of slots, and the rows."""
    _ids("ids", ids)
    num_experts = _between("num_experts", num_experts, 1, MAX_EXPERTS)
    align = _between("align", align, 1, MAX_ROWS)
    if expert_map is not None:
        _expert_map(expert_map, ids)
    rows = slots = ids.numel()
    if not surely(align == 1):
        rows = _most_rows(slots, num_experts, align) // align * align
    if capacity is None:
        capacity = slots
    else:
        capacity = least(_between("capacity", capacity, 0, 2**63 - 1), slots)
        rows = least(rows, num_experts * ((capacity + align - 1) // align * align))
    return num_experts, align, capacity, _rows_that_fit(rows, slots)


def align_block_size(
    ids: Tensor, block_size: int, num_experts: int, expert_map: Tensor | None, pad_sorted_ids: bool
) -> tuple[int, int, int]:
    """Return `block_size`, `num_experts` and the number of rows."""
    _ids("ids", ids)
    block_size = _between("block_size", block_size, 1, MAX_ROWS)
    num_experts = _between("num_experts", num_experts, 1, MAX_EXPERTS)
    if expert_map is not None:
        _expert_map(expert_map, ids)
        if not holds(expert_map.shape[0] == num_experts):
            raise ValueError(
                f"expert_map must have an entry for each of num_experts = {num_experts}, which "
                f"counts global experts, got {expert_map.shape[0]}"
            )
    slots = ids.numel()
    rows = _most_rows(slots, num_experts, block_size)
    if pad_sorted_ids:
        rows = (rows + block_size - 1) // block_size * block_size
    return block_size, num_experts, _rows_that_fit(rows, slots)


def links(plan: Any) -> tuple[Tensor, Tensor]:
    """Return `slot_to_row` and `row_to_slot`, the only fields that dispatch and combine read."""
    # Not isinstance: a plan may come from another loaded copy of this package.
    if getattr(plan, "_fields", None) != Plan._fields:
        raise TypeError(f"plan must be a Plan, as moe.plan returns, got {type(plan).__name__}")
    return plan.slot_to_row, plan.row_to_slot


def dispatch(x: Tensor, slot_to_row: Tensor, row_to_slot: Tensor) -> None:
    _matrix("x", x, "[T, H]")
    _links_beside(slot_to_row, row_to_slot, x)
    if not holds(x.shape[0] == (tokens := slot_to_row.shape[0])):
        raise ValueError(f"x must have the plan's {tokens} tokens, got {list(x.shape)}")


def combine(y: Tensor, weights: Tensor | None, slot_to_row: Tensor, row_to_slot: Tensor) -> None:
    _matrix("y", y, "[rows, H]")
    if not (y.dtype.is_floating_point or y.dtype.is_complex):
        raise TypeError(f"y must be floating-point or complex, got {y.dtype}")
    _links_beside(slot_to_row, row_to_slot, y)
    if not holds(y.shape[0] == (rows := row_to_slot.shape[0])):
        raise ValueError(f"y must have the plan's {rows} rows, got {list(y.shape)}")
    if weights is not None:
        _weights("weights", weights, slot_to_row)


def experts(x: Tensor, ids: Tensor, weights: Tensor, up: Tensor, transpose: bool) -> None:
    _matrix("hidden_states", x, "[T, H]")
    _floats("hidden_states", x)
    values.tensor("the experts' weights", up, x)
    _ids("top_k_index", ids, x)
    _between("the number of experts", up.shape[0], 1, MAX_EXPERTS)
    if not match(x.shape, shape := (ids.shape[0], up.shape[2 if transpose else 1])):
        raise ValueError(
            f"hidden_states must have top_k_index's tokens and the experts' width, {list(shape)}, "
            f"got {list(x.shape)}"
        )
    _weights("top_k_weights", weights, ids)


def _most_rows(slots: int, experts: int, align: int) -> int:
    """Each expert in use can waste all but one row of its last block."""
    return slots + least(experts, slots) * (align - 1)


def _rows_that_fit(rows: int, slots: int) -> int:
    if not holds(rows <= MAX_ROWS):
        raise ValueError(f"a plan holds at most {MAX_ROWS} rows, got {rows} for {slots} slots")
    return rows


def _between(name: str, value: Any, lowest: int, highest: int) -> int:
    value = values.integer(name, value)
    if not (holds(value >= lowest) and holds(value <= highest)):
        raise ValueError(f"{name} must be from {lowest} to {highest}, got {value}")
    return value


def _ids(name: str, ids: Tensor, beside: Tensor | None = None) -> None:
    _matrix(name, ids, "[T, k]", beside)
    _integers(name, ids)
    if not holds(ids.numel() <= MAX_ROWS):
        raise ValueError(f"a plan holds at most {MAX_ROWS} slots, got {ids.numel()}")


def _expert_map(expert_map: Tensor, ids: Tensor) -> None:
    values.tensor("expert_map", expert_map, ids)
    if expert_map.ndim != 1:
        raise ValueError(
            f"expert_map must have shape [global experts], got {list(expert_map.shape)}"
        )
    _integers("expert_map", expert_map)


def _matrix(name: str, value: Any, shape: str, beside: Tensor | None = None) -> None:
    values.tensor(name, value, beside)
    if value.ndim != 2:
        raise ValueError(f"{name} must have shape {shape}, got {list(value.shape)}")


def _integers(name: str, value: Tensor) -> None:
    if value.dtype not in _INTEGERS:
        raise TypeError(f"{name} must be integers of 8 to 64 bits, got {value.dtype}")


def _floats(name: str, value: Tensor) -> None:
    if value.dtype not in _FLOATS:
        raise TypeError(f"{name} must be float16, bfloat16, float32 or float64, got {value.dtype}")


def _weights(name: str, weights: Tensor, slots: Tensor) -> None:
    values.tensor(name, weights, slots)
    _floats(name, weights)
    if not match(weights.shape, slots.shape):
        raise ValueError(
            f"{name} must have shape [T, k] = {list(slots.shape)}, got {list(weights.shape)}"
        )


def _links_beside(slot_to_row: Tensor, row_to_slot: Tensor, data: Tensor) -> None:
    for name, field, ndim in (
        ("plan.row_to_slot", row_to_slot, 1),
        ("plan.slot_to_row", slot_to_row, 2),
    ):
        values.tensor(name, field, data)
        if field.dtype != torch.int32 or field.ndim != ndim:
            raise TypeError(
                f"{name} must be int32 and {ndim}-D, got {field.dtype} {list(field.shape)}"
            )
        if not holds(field.numel() <= MAX_ROWS):
            raise ValueError(f"{name} holds at most {MAX_ROWS} entries, got {field.numel()}")
