"""Plan and dispatch in one launch, for decoding, where a launch takes longer than its work.

With so few slots, a slot's row is simply the number of slots that sort before it.
"""

from __future__ import annotations

import torch
import triton.language as tl
from torch import Tensor

from ..._runtime.launch import kernel, tiles
from .. import tuning
from ..primitives.flags import as_mask
from ..primitives.layout import first_position, layout_of
from ..primitives.payload import movable
from ..primitives.rows import tile_origin
from .plan import load_ids, to_expert

_SLOTS, _TILE, _BINS = map(tl.constexpr, (tuning.FEW_SLOTS, tuning.FEW_TILE, tuning.FEW_EXPERTS))


def sort_tokens(x: Tensor, ids: Tensor, experts: int) -> tuple[Tensor, Tensor, Tensor, None]:
    """Return rows, `offsets` and `slot_to_row`. Only a gradient would need `row_to_slot`."""
    x, ids = movable(x), ids.resolve_neg()
    (tokens, k), width = ids.shape, x.shape[1]
    slot_to_row, n = ids.new_empty(tokens, k, dtype=torch.int32), tokens * k
    out, ends = x.new_empty(n, width), slot_to_row.new_empty(experts)
    _sort_tokens.launch(
        max(n * tiles(width, tuning.FEW_TILE), tiles(experts, tuning.FEW_EXPERTS)),
        (x, x.stride(), ids, layout_of(ids), out, ends, slot_to_row, n, k, experts, width),
    )
    return out, ends, slot_to_row, None


@kernel(unspecialized="n k experts")
def _sort_tokens(
    x_ptr: tl.tensor,
    x_strides: tl.tuple,
    ids_ptr: tl.tensor,
    ids_layout: tl.tuple,
    out_ptr: tl.tensor,
    ends_ptr: tl.tensor,
    slot_to_row_ptr: tl.tensor,
    n: tl.tensor,
    k: tl.tensor,
    experts: tl.tensor,
    width: tl.tensor,
) -> None:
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

    bin = first_position(_BINS) + tl.arange(0, _BINS)
    ends = tl.sum((expert[None, :] <= bin[:, None]).to(tl.int32), 1)
    tl.store(ends_ptr + bin, ends, bin < experts)
