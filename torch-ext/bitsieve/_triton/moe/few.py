"""Plan and dispatch in one launch, for decoding, where a launch takes longer than its work.

With so few slots, a slot's row is simply the number of slots that sort before it.
"""

from __future__ import annotations

import torch
import triton.language as tl
from torch import Tensor

from ..._runtime import Run, allocator
from ..._runtime.launch import kernel
from ..primitives.flags import as_mask
from ..primitives.layout import first_position, layout_of
from ..primitives.rows import tile_origin, tiles
from ..tuning import Decoding
from .plan import load_ids, to_expert

_SLOTS, _TILE, _BINS = map(tl.constexpr, (Decoding.SLOTS, Decoding.COLUMNS, Decoding.EXPERTS))


def prepare_sort_tokens(x: Tensor, ids: Tensor, experts: int) -> Run | None:
    """Return rows, `offsets`, `slot_to_row` and `row_to_slot`, or None if the slots are many.

    The rows past the last offset are not zero.
    """
    n, k, width = ids.numel(), ids.shape[1], x.shape[1]
    if not (0 < n <= Decoding.SLOTS and width):
        return None
    new_rows = allocator(x, (n, width), x.dtype)
    new_ends, new_slot_to_row, new_row_to_slot = (
        allocator(x, shape, torch.int32) for shape in ((experts,), ids.shape, (n,))
    )
    programs = max(n * tiles(width, Decoding.COLUMNS), tiles(experts, Decoding.EXPERTS))
    launch = _sort_tokens.bind(programs, (x.stride(), layout_of(ids), n, k, experts, width))

    def run(x: Tensor, ids: Tensor) -> tuple[Tensor, ...]:
        results = new_rows(), new_ends(), new_slot_to_row(), new_row_to_slot()
        launch(x, ids, *results)
        return results

    return run


@kernel(unspecialized="n k experts")
def _sort_tokens(
    x_ptr: tl.tensor,
    ids_ptr: tl.tensor,
    out_ptr: tl.tensor,
    ends_ptr: tl.tensor,
    slot_to_row_ptr: tl.tensor,
    row_to_slot_ptr: tl.tensor,
    x_strides: tl.tuple,
    ids_layout: tl.tuple,
    n: tl.tensor,
    k: tl.tensor,
    experts: tl.tensor,
    width: tl.tensor,
) -> None:
    """A program moves a stretch of one slot's token, and counts the slots of a few experts."""
    this, first_column = tile_origin(width, _TILE, _TILE)
    column = first_column + tl.arange(0, _TILE)
    inside = as_mask((this < n) & (column < width))
    x = tl.load(x_ptr + this // k * x_strides[0] + column.to(tl.int64) * x_strides[1], inside)

    slot = tl.arange(0, _SLOTS)
    expert = to_expert(load_ids(ids_ptr, ids_layout, slot, n), experts)
    own = to_expert(load_ids(ids_ptr, ids_layout, this, n), experts)
    row = tl.sum((expert * _SLOTS + slot < own * _SLOTS + this).to(tl.int32))
    tl.store(out_ptr + row.to(tl.int64) * width + column, x, inside)
    tl.store(slot_to_row_ptr + this, tl.where(own < experts, row, -1), this < n)
    tl.store(row_to_slot_ptr + row, tl.where(own < experts, this, -1), this < n)

    bin = first_position(_BINS) + tl.arange(0, _BINS)
    ends = tl.sum((expert[None, :] <= bin[:, None]).to(tl.int32), 1)
    tl.store(ends_ptr + bin, ends, bin < experts)
