"""vLLM's layout: a plan's rows in whole blocks, each labelled with its expert.

A block in use never starts with padding, so the slot in its first row gives its expert.
"""

from __future__ import annotations

import torch
import triton.language as tl
from torch import Tensor

from ..._runtime import Run, Sizes, allocator
from ..._runtime.launch import kernel
from ..primitives.layout import first_position
from ..primitives.rows import tiles
from .plan import load_ids, prepare_plan, slots_of
from .tuning import Planning

_TILE = tl.constexpr(Planning.LABEL_TILE)


def prepare_align_block_size(
    ids: Tensor, expert_map: Tensor | None, block_size: int, experts: int, rows: int
) -> Run[[Tensor, Tensor | None], tuple[Tensor, Tensor, Tensor]]:
    slots, blocks = ids.numel(), tiles(rows, block_size)
    plan = prepare_plan(ids, None, experts, block_size, slots, rows, padding=slots)
    new_labels, new_total = (allocator(ids, (size,), torch.int32) for size in (blocks, 1))
    label = _label.bind(
        max(tiles(blocks, Planning.LABEL_TILE), 1),
        **slots_of(ids, expert_map, experts),
        blocks=blocks,
        block_size=block_size,
    )

    def run(sizes: Sizes, ids: Tensor, expert_map: Tensor | None) -> tuple[Tensor, Tensor, Tensor]:
        _, ends, row_to_slot, _ = plan(sizes, ids, None)
        labels, total = new_labels(sizes), new_total(sizes)
        expert_map = None if expert_map is None else expert_map.contiguous()
        label(sizes, ids, expert_map, row_to_slot, ends, labels, total)
        return row_to_slot, labels, total

    return run


@kernel(pointers=6, unspecialized="n map_size experts blocks block_size")
def _label(
    ids_ptr: tl.tensor,
    map_ptr: tl.tensor,
    row_to_slot_ptr: tl.tensor,
    ends_ptr: tl.tensor,
    labels_ptr: tl.tensor,
    total_ptr: tl.tensor,
    ids_layout: tl.tuple,
    n: tl.tensor,
    map_size: tl.tensor,
    experts: tl.tensor,
    blocks: tl.tensor,
    block_size: tl.tensor,
) -> None:
    """Label each block with the expert of its first slot, as a local id if there is a map."""
    block = first_position(_TILE) + tl.arange(0, _TILE)
    total = tl.load(ends_ptr + experts - 1)
    slot = tl.load(row_to_slot_ptr + block * block_size, block < blocks, n)
    id = load_ids(ids_ptr, ids_layout, slot, n, map_ptr, map_size)
    tl.store(labels_ptr + block, tl.where((id >= 0) & (id < experts), id, -1), block < blocks)
    tl.store(total_ptr, total, tl.program_id(0) == 0)
