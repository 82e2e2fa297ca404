"""vLLM's layout: a plan's rows in whole blocks, each labelled with its expert.

Padding only ever follows a slot in its block, so a block's first row tells whose it is.
"""

from __future__ import annotations

import triton.language as tl
from torch import Tensor

from ..._runtime.launch import kernel, tiles
from .. import tuning
from ..primitives.layout import first_position, layout_of
from .plan import load_ids, map_arguments, plan

_TILE = tl.constexpr(tuning.LABEL_TILE)


def align_block_size(
    ids: Tensor, block_size: int, experts: int, rows: int, expert_map: Tensor | None
) -> tuple[Tensor, Tensor, Tensor]:
    ids, n, blocks = ids.resolve_neg(), ids.numel(), tiles(rows, block_size)
    _, ends, row_to_slot, _ = plan(ids, experts, block_size, n, rows, padding=n)
    labels, total = ends.new_empty(blocks), ends.new_empty(1)
    slots = ids, layout_of(ids), n, *map_arguments(expert_map), experts
    _label.launch(
        max(tiles(blocks, tuning.LABEL_TILE), 1),
        (*slots, row_to_slot, ends, labels, total, blocks, block_size),
    )
    return row_to_slot, labels, total


@kernel(unspecialized="n map_size experts blocks block_size")
def _label(
    ids_ptr: tl.tensor,
    ids_layout: tl.tuple,
    n: tl.tensor,
    map_ptr: tl.tensor,
    map_size: tl.tensor,
    experts: tl.tensor,
    row_to_slot_ptr: tl.tensor,
    ends_ptr: tl.tensor,
    labels_ptr: tl.tensor,
    total_ptr: tl.tensor,
    blocks: tl.tensor,
    block_size: tl.tensor,
) -> None:
    block = first_position(_TILE) + tl.arange(0, _TILE)
    total = tl.load(ends_ptr + experts - 1)
    slot = tl.load(row_to_slot_ptr + block * block_size, block < blocks, n)
    id = load_ids(ids_ptr, ids_layout, slot, n, map_ptr, map_size)
    tl.store(labels_ptr + block, tl.where((id >= 0) & (id < experts), id, -1), block < blocks)
    tl.store(total_ptr, total, tl.program_id(0) == 0)
