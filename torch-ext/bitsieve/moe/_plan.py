"""Sorting the slots, which are the tokens' choices, by expert."""

from __future__ import annotations

from typing import Any

import torch
from torch import Tensor

from .. import reference
from .._checks import moe as checks
from .._formats import Plan
from .._ops import add_op_namespace_prefix
from .._runtime import Operator, Run, Track, entry
from .._triton import moe as kernels


def plan(
    ids: Tensor,
    num_experts: int,
    *,
    align: int = 1,
    capacity: int | None = None,
    expert_map: Tensor | None = None,
) -> Plan:
    """Sort the tokens' choices by expert, for `dispatch`, `combine` and `grouped_mm`.

    Slot `t * k + j` is token t's j-th choice. Each slot that is kept gets a row in a buffer that
    is sorted by expert, and an expert's slots keep their order. The call never waits for the GPU.

    Args:
        ids: `[T, k]` integers, the expert of each slot.
        num_experts: E, at most 8192. A slot whose id is outside `[0, num_experts)` is dropped.
        align: each expert's rows are padded to a multiple of this.
        capacity: each expert keeps this many of its first slots, and drops the rest. None keeps
            them all.
        expert_map: a vector of integers with each global id's local id, or -1. It is applied
            first, so `num_experts` then counts local experts. An id outside the map is dropped.

    Returns:
        A `Plan` of four int32 tensors: `counts` `[E]`, `offsets` `[E]`, `row_to_slot` `[rows]`
        and `slot_to_row` `[T, k]`. `rows` is the most that any ids could need, which is `T * k`
        by default. Neither slots nor rows may number more than 2^31 - 2^16.
    """
    return _plan((ids, expert_map), (num_experts, align, capacity))


def align_block_size(
    ids: Tensor,
    block_size: int,
    num_experts: int,
    expert_map: Tensor | None = None,
    pad_sorted_ids: bool = False,
) -> tuple[Tensor, Tensor, Tensor]:
    """Sort the tokens' choices by expert into whole blocks, as vLLM's `moe_align_block_size` does.

    Slot `t * k + j` is token t's j-th choice. Unlike in vLLM, an expert's slots always keep their
    order. The call never waits for the GPU.

    Args:
        ids: `[T, k]` integers, the expert of each slot.
        block_size: each expert's slots are padded to a multiple of this.
        num_experts: E, the number of experts on all ranks together, at most 8192. A slot whose id
            is outside `[0, num_experts)` is dropped.
        expert_map: `[E]` integers, each expert's local id, or -1 if it is on another rank. It
            changes only `expert_ids`.
        pad_sorted_ids: whether the length of `sorted_token_ids` is rounded up to whole blocks.

    Returns:
        Three int32 vectors, `(sorted_token_ids, expert_ids, num_tokens_post_padded)`. With
        `n = T * k`, the first has `n + min(n, E) * (block_size - 1)` entries: the sorted slots,
        with `n` as padding. The second has each block's expert, or -1 if the block is unused or
        its expert is on another rank. The third has one entry: where the last block in use ends.
    """
    return _align_block_size((ids, expert_map), (block_size, num_experts, pad_sorted_ids))


def _prepare_plan(
    track: Track,
    ids: Tensor,
    expert_map: Tensor | None,
    num_experts: int,
    align: int,
    capacity: int | None,
) -> Run[[Tensor, Tensor | None], Plan]:
    options = checks.plan(ids, num_experts, align, capacity, expert_map)
    run = _sort_slots.bind(track, ids, expert_map, *options)
    return lambda sizes, ids, expert_map: Plan._make(run(sizes, ids, expert_map))


def _prepare_align_block_size(
    track: Track,
    ids: Tensor,
    expert_map: Tensor | None,
    block_size: int,
    num_experts: int,
    pad_sorted_ids: bool,
) -> Run[[Tensor, Tensor | None], tuple[Tensor, Tensor, Tensor]]:
    options = checks.align_block_size(ids, block_size, num_experts, expert_map, pad_sorted_ids)
    return _sort_into_blocks.bind(track, ids, expert_map, *options)


def _fake_plan(ids: Tensor, _: Any, experts: int, align: int, capacity: int, rows: int) -> Any:
    return _int32s(ids, experts, experts, rows, ids.shape)


def _fake_blocks(ids: Tensor, _: Any, block_size: int, experts: int, rows: int) -> Any:
    return _int32s(ids, rows, (rows + block_size - 1) // block_size, 1)


def _int32s(beside: Tensor, *shapes: Any) -> tuple[Tensor, ...]:
    return tuple(beside.new_empty(shape, dtype=torch.int32) for shape in shapes)


_plan = entry(_prepare_plan, reference.moe.plan, sizes="capacity")
_align_block_size = entry(_prepare_align_block_size, reference.moe.align_block_size)

_sort_slots = Operator(
    add_op_namespace_prefix("moe_plan"),
    "(Tensor ids, SymInt experts, SymInt align, SymInt capacity, SymInt rows,"
    " Tensor? expert_map=None) -> (Tensor, Tensor, Tensor, Tensor)",
    prepare=kernels.prepare_plan,
    fake=_fake_plan,
)

_sort_into_blocks = Operator(
    add_op_namespace_prefix("moe_align_block_size"),
    "(Tensor ids, SymInt block_size, SymInt experts, SymInt rows, Tensor? expert_map)"
    " -> (Tensor, Tensor, Tensor)",
    prepare=kernels.prepare_align_block_size,
    fake=_fake_blocks,
)
