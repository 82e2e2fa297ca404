"""A stable counting sort of slots by expert, with no atomics.

Each program sorts one block of slots. That gives the block's count for each expert, and each slot's
rank: how many slots of the same expert come before it in the block. The counts of all blocks form a
table. A slot's row is its expert's first row, plus that expert's counts in earlier blocks, plus its
rank.
"""

from __future__ import annotations

from typing import TypedDict

import torch
import triton
import triton.language as tl
from torch import Tensor

from ..._runtime import Run, Sizes, allocator, pinned
from ..._runtime.launch import kernel
from ..primitives.flags import as_mask
from ..primitives.layout import Layout, first_position, layout_of, offsets
from ..primitives.payload import pad
from ..primitives.rows import power_of_two, tiles
from ..primitives.sort import count_below, sort
from ..primitives.table import bind_scan
from .tuning import Planning

_CLEAR_TILE = tl.constexpr(Planning.CLEAR_TILE)


class Slots(TypedDict):
    """The arguments with which a kernel finds each slot's expert, from the ids and the map."""

    ids_layout: Layout
    n: int
    map_size: int | None
    experts: int


class _Clearing(TypedDict):
    """The length of `row_to_slot`, and what its rows without a slot hold."""

    rows: int
    padding: int


class _Placing(TypedDict):
    """Each expert's rows are cut to `capacity`, and padded to a multiple of `align`."""

    align: int
    capacity: int


def slots_of(ids: Tensor, expert_map: Tensor | None, experts: int) -> Slots:
    map_size = None if expert_map is None else expert_map.numel()
    return Slots(ids_layout=layout_of(ids), n=ids.numel(), map_size=map_size, experts=experts)


def prepare_plan(
    ids: Tensor,
    expert_map: Tensor | None,
    experts: int,
    align: int,
    capacity: int,
    rows: int,
    padding: int = -1,
) -> Run[[Tensor, Tensor | None], tuple[Tensor, ...]]:
    """Its `run` returns a `Plan`'s fields. Rows without a slot hold `padding` in `row_to_slot`."""
    slots, bins = slots_of(ids, expert_map, experts), pinned(power_of_two(max(experts, 32)))
    clearing = _Clearing(rows=rows, padding=padding)
    placing = _Placing(align=align, capacity=capacity)
    if ids.numel() <= Planning.ALONE:
        block = pinned(power_of_two(max(ids.numel(), 32)))
        warps = min(max(max(bins, block) // Planning.ALONE_LANES_PER_WARP, 1), 16)
        fill: Run[..., None] = _plan_alone.bind(
            1, warps, **slots, **clearing, **placing, BINS=bins, BLOCK=block
        )
    else:
        fill = _bind_by_blocks(ids, slots, clearing, placing, bins)
    new_by_expert = allocator(ids, (experts,), torch.int32)
    new_row_to_slot = allocator(ids, (rows,), torch.int32)
    new_slot_to_row = allocator(ids, ids.shape, torch.int32)

    def run(sizes: Sizes, ids: Tensor, expert_map: Tensor | None) -> tuple[Tensor, ...]:
        counts, offsets = new_by_expert(sizes), new_by_expert(sizes)
        fields = counts, offsets, new_row_to_slot(sizes), new_slot_to_row(sizes)
        fill(sizes, ids, None if expert_map is None else expert_map.contiguous(), *fields)
        return fields

    return run


def _bind_by_blocks(
    like: Tensor, slots: Slots, clearing: _Clearing, placing: _Placing, bins: int
) -> Run[..., None]:
    """Return what does the work of `_plan_alone`, with a program for each block of slots."""
    block, warps = Planning.SHORT if slots["n"] <= Planning.SHORT_SLOTS else Planning.LONG
    blocks = tiles(slots["n"], block)
    new_table = allocator(like, (blocks, bins), torch.int32)
    rank = _rank.bind(blocks, warps, **slots, **clearing, BINS=bins, BLOCK=block)
    # If the table is small, each program sums it for itself, which is quicker than one more launch.
    scan, summed_rows = None, max(Planning.SUM_TILE // bins, 1)
    if blocks * bins > Planning.SCAN_ABOVE:
        scan, summed_rows = bind_scan(1, blocks, bins), 0
    place = _place.bind(
        blocks, warps, **slots, **placing, SUMMED_ROWS=summed_rows, BINS=bins, BLOCK=block
    )

    def fill(sizes: Sizes, ids: Tensor, expert_map: Tensor | None, *fields: Tensor) -> None:
        table, links = new_table(sizes), fields[2:]
        rank(sizes, ids, expert_map, *links, table)
        if scan:
            scan(sizes, table, None)
        place(sizes, ids, expert_map, *fields, table)

    return fill


@triton.jit
def load_ids(
    ids_ptr: tl.tensor,
    ids_layout: tl.tuple,
    slot: tl.tensor,
    n: tl.tensor,
    map_ptr: tl.tensor = None,
    map_size: tl.tensor = None,
) -> tl.tensor:
    """Load these slots' ids, through the map if there is one. A slot past the end gets -1.

    A uint64 of 2^63 or more turns negative, and so still names no expert.
    """
    id = tl.load(ids_ptr + offsets(slot, ids_layout), slot < n, 0).to(tl.int64)
    exists = slot < n
    if map_ptr is not None:
        exists &= (id >= 0) & (id < map_size)
        id = tl.load(map_ptr + id, exists, 0).to(tl.int64)
    return tl.where(exists, id, -1)


@triton.jit
def to_expert(id: tl.tensor, experts: tl.tensor) -> tl.tensor:
    """An id that names no expert becomes `experts`, which sorts last."""
    return tl.where((id >= 0) & (id < experts), id, experts).to(tl.int32)


@triton.jit
def _slots(BLOCK: tl.constexpr) -> tl.tensor:
    return tl.program_id(0) * BLOCK + tl.arange(0, BLOCK)


@triton.jit
def _sort_block(expert: tl.tensor, BINS: tl.constexpr) -> tl.tuple:
    """Return the slots in sorted order, with their experts and ranks, and each expert's count."""
    BLOCK: tl.constexpr = expert.numel
    lane, bin = tl.arange(0, BLOCK), tl.arange(0, BINS)
    keys = sort(expert * BLOCK + lane)
    ends = count_below(keys, (bin + 1) * BLOCK)
    starts = tl.where(bin > 0, tl.gather(ends, tl.maximum(bin - 1, 0), 0), 0)
    slot, expert = tl.program_id(0) * BLOCK + keys % BLOCK, keys // BLOCK
    return slot, expert, lane - tl.gather(starts, expert % BINS, 0), ends - starts


@triton.jit
def _clear(row_to_slot_ptr: tl.tensor, rows: tl.tensor, padding: tl.tensor) -> None:
    first = first_position(_CLEAR_TILE)
    while first < rows:
        pad(row_to_slot_ptr, first, 0, rows, padding, _CLEAR_TILE)
        first += tl.num_programs(0).to(tl.int64) * _CLEAR_TILE


@triton.jit
def _first_rows(
    totals: tl.tensor,
    experts: tl.tensor,
    counts_ptr: tl.tensor,
    ends_ptr: tl.tensor,
    align: tl.tensor,
    capacity: tl.tensor,
) -> tl.tensor:
    """Return where each expert's rows start. The first program stores their counts and ends."""
    bin = tl.arange(0, totals.numel)
    counts = tl.where(bin < experts, tl.minimum(totals, capacity), 0)
    padded = tl.where(counts > 0, (counts - 1) // align + 1, 0) * align
    ends = tl.cumsum(padded, 0)
    is_stored = as_mask((bin < experts) & (tl.program_id(0) == 0))
    tl.store(counts_ptr + bin, counts, is_stored)
    tl.store(ends_ptr + bin, ends, is_stored)
    return ends - padded


@triton.jit
def _link(
    slot_to_row_ptr: tl.tensor,
    row_to_slot_ptr: tl.tensor,
    slot: tl.tensor,
    row: tl.tensor,
    is_kept: tl.tensor,
    n: tl.tensor,
) -> None:
    tl.store(slot_to_row_ptr + slot, tl.where(is_kept, row, -1), slot < n)
    tl.store(row_to_slot_ptr + row, slot, is_kept)


@kernel(pointers=6, unspecialized="n map_size experts rows padding capacity")
def _plan_alone(
    ids_ptr: tl.tensor,
    map_ptr: tl.tensor,
    counts_ptr: tl.tensor,
    ends_ptr: tl.tensor,
    row_to_slot_ptr: tl.tensor,
    slot_to_row_ptr: tl.tensor,
    ids_layout: tl.tuple,
    n: tl.tensor,
    map_size: tl.tensor,
    experts: tl.tensor,
    rows: tl.tensor,
    padding: tl.tensor,
    align: tl.tensor,
    capacity: tl.tensor,
    BINS: tl.constexpr,
    BLOCK: tl.constexpr,
) -> None:
    """Make a whole plan in one program. There is one block, so its counts are the totals."""
    expert = to_expert(load_ids(ids_ptr, ids_layout, _slots(BLOCK), n, map_ptr, map_size), experts)
    _clear(row_to_slot_ptr, rows, padding)
    slot, expert, rank, totals = _sort_block(expert, BINS)
    first_rows = _first_rows(totals, experts, counts_ptr, ends_ptr, align, capacity)
    row = tl.gather(first_rows, expert % BINS, 0) + rank
    tl.debug_barrier()  # Every row is cleared before any is linked.
    _link(slot_to_row_ptr, row_to_slot_ptr, slot, row, (expert < experts) & (rank < capacity), n)


@kernel(pointers=5, unspecialized="n map_size experts rows padding")
def _rank(
    ids_ptr: tl.tensor,
    map_ptr: tl.tensor,
    row_to_slot_ptr: tl.tensor,
    ranks_ptr: tl.tensor,
    table_ptr: tl.tensor,
    ids_layout: tl.tuple,
    n: tl.tensor,
    map_size: tl.tensor,
    experts: tl.tensor,
    rows: tl.tensor,
    padding: tl.tensor,
    BINS: tl.constexpr,
    BLOCK: tl.constexpr,
) -> None:
    """Sort a block. Store its ranks in `slot_to_row` for `_place`, and its counts in the table."""
    expert = to_expert(load_ids(ids_ptr, ids_layout, _slots(BLOCK), n, map_ptr, map_size), experts)
    _clear(row_to_slot_ptr, rows, padding)
    slot, _, rank, counts = _sort_block(expert, BINS)
    tl.store(ranks_ptr + slot, rank, slot < n)
    tl.store(table_ptr + first_position(BINS) + tl.arange(0, BINS), counts)


@triton.jit
def _read_table(table_ptr: tl.tensor, SUMMED_ROWS: tl.constexpr, BINS: tl.constexpr) -> tl.tuple:
    """Return each expert's count in the earlier blocks, and in all blocks.

    `SUMMED_ROWS` rows of the table are summed at once. It is 0 if a scan has already summed them.
    """
    this, blocks = tl.program_id(0), tl.num_programs(0)
    table_ptr += tl.arange(0, BINS)
    if SUMMED_ROWS == 0:
        has_earlier = as_mask(tl.broadcast_to(this > 0, BINS))
        earlier = tl.load(table_ptr + first_position(BINS) - BINS, has_earlier, 0)
        totals = tl.load(table_ptr + (blocks - 1).to(tl.int64) * BINS)
    else:
        first = 0
        earlier, totals = tl.zeros((BINS,), tl.int32), tl.zeros((BINS,), tl.int32)
        while first < blocks:
            block = first + tl.arange(0, SUMMED_ROWS)[:, None]
            counts = tl.load(table_ptr[None, :] + block * BINS, block < blocks, 0)
            earlier += tl.sum(tl.where(block < this, counts, 0), 0)
            totals += tl.sum(counts, 0)
            first += SUMMED_ROWS
    return earlier, totals


@kernel(pointers=7, unspecialized="n map_size experts capacity")
def _place(
    ids_ptr: tl.tensor,
    map_ptr: tl.tensor,
    counts_ptr: tl.tensor,
    ends_ptr: tl.tensor,
    row_to_slot_ptr: tl.tensor,
    slot_to_row_ptr: tl.tensor,
    table_ptr: tl.tensor,
    ids_layout: tl.tuple,
    n: tl.tensor,
    map_size: tl.tensor,
    experts: tl.tensor,
    align: tl.tensor,
    capacity: tl.tensor,
    SUMMED_ROWS: tl.constexpr,
    BINS: tl.constexpr,
    BLOCK: tl.constexpr,
) -> None:
    """Turn a block's ranks into rows, and link each slot and its row both ways."""
    slot = _slots(BLOCK)
    expert = to_expert(load_ids(ids_ptr, ids_layout, slot, n, map_ptr, map_size), experts)
    rank = tl.load(slot_to_row_ptr + slot, slot < n, 0)
    earlier, totals = _read_table(table_ptr, SUMMED_ROWS, BINS)
    first_rows = _first_rows(totals, experts, counts_ptr, ends_ptr, align, capacity)
    rank += tl.gather(earlier, expert % BINS, 0)
    row = tl.gather(first_rows, expert % BINS, 0) + rank
    tl.debug_barrier()  # Every rank is read before any is overwritten.
    _link(slot_to_row_ptr, row_to_slot_ptr, slot, row, (expert < experts) & (rank < capacity), n)
