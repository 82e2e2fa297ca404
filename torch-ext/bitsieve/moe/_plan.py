"""Sorting slots by expert."""

from __future__ import annotations

from typing import Any

import torch
from torch import Tensor
from torch.library import custom_op

from .. import reference
from .._checks import moe as _moe_arguments
from .._checks.moe import Plan
from .._ops import add_op_namespace_prefix
from .._runtime.operator import operator, runs_kernels
from .._triton.moe import blocks
from .._triton.moe import plan as kernels


def plan(
    ids: Tensor,
    num_experts: int,
    *,
    align: int = 1,
    capacity: int | None = None,
    expert_map: Tensor | None = None,
) -> Plan:
    """Sort the slots of `ids`, `[T, k]`, by expert, keeping their order within each.

    Args:
        num_experts: a slot whose id is outside `[0, num_experts)` is dropped.
        align: each expert's rows are padded to a multiple of this.
        capacity: each expert keeps this many of its first slots, and drops the rest.
        expert_map: applied first: each global id's local id, or -1. `num_experts` then counts
            local experts, and an id that the map does not cover is dropped.
    """
    if not runs_kernels(ids):
        return reference.moe.plan(
            ids, num_experts, align=align, capacity=capacity, expert_map=expert_map
        )
    sizes = _moe_arguments.plan(ids, num_experts, align, capacity, expert_map)
    return Plan(*_plan(ids, *sizes, expert_map))


def align_block_size(
    ids: Tensor, block_size: int, num_experts: int, expert_map: Tensor | None = None
) -> tuple[Tensor, Tensor, Tensor]:
    """As vLLM's `moe_align_block_size`, with each expert's slots in their order.

    Args:
        ids: `[T, k]`. A slot whose id is outside `[0, num_experts)` is dropped.
        num_experts: counts global experts.
        expert_map: `[num_experts]`, each one's local id or -1. It changes only `expert_ids`.

    Returns:
        Three int32 tensors. `sorted_token_ids`: slots, with each expert's padded by `T * k` to
        whole blocks. `expert_ids`: each block's expert, or -1 if it is foreign or unused.
        `num_tokens_post_padded`: `[1]`, where the last block in use ends.
    """
    if not runs_kernels(ids):
        return reference.moe.align_block_size(ids, block_size, num_experts, expert_map)
    sizes = _moe_arguments.align_block_size(ids, block_size, num_experts, expert_map)
    return _align_block_size(ids, *sizes, expert_map)


def _int32s(beside: Tensor, *shapes: Any) -> tuple[Tensor, ...]:
    return tuple(beside.new_empty(shape, dtype=torch.int32) for shape in shapes)


_plan = operator(
    custom_op(
        add_op_namespace_prefix("moe_plan"),
        kernels.plan,
        mutates_args=(),
        schema="(Tensor ids, SymInt experts, SymInt align, SymInt capacity, SymInt rows,"
        " Tensor? expert_map=None) -> (Tensor, Tensor, Tensor, Tensor)",
    ),
    kernels.plan,
    lambda ids, experts, align, capacity, rows, *_: _int32s(ids, experts, experts, rows, ids.shape),
)

_align_block_size = operator(
    custom_op(
        add_op_namespace_prefix("moe_align_block_size"),
        blocks.align_block_size,
        mutates_args=(),
        schema="(Tensor ids, SymInt block_size, SymInt experts, SymInt rows, Tensor? expert_map)"
        " -> (Tensor, Tensor, Tensor)",
    ),
    blocks.align_block_size,
    lambda ids, size, experts, rows, _: _int32s(ids, rows, (rows + size - 1) // size, 1),
)
