"""Which block of an expert's rows, and which tile of its columns, a program of a product takes."""

from __future__ import annotations

import triton
import triton.language as tl

from ..._checks.moe import MAX_EXPERTS
from ..primitives.flags import as_mask
from .plan import load_ids, to_expert
from .tuning import Product

_SLOTS, _PROBES = tl.constexpr(Product.FEW_SLOTS), tl.constexpr(Product.PROBES)
assert Product.PROBES**2 > MAX_EXPERTS, "two rounds must find any expert"


@triton.jit
def block_and_tile(
    program: tl.tensor, blocks: tl.tensor, TILES: tl.constexpr, GROUP: tl.constexpr
) -> tl.tuple:
    """Return a program's block and tile.

    `GROUP` blocks go through the tiles together, so that both operands stay in L2.
    """
    first, place = program // (GROUP * TILES) * GROUP, program % (GROUP * TILES)
    size = tl.minimum(blocks - first, GROUP)
    return first + place % size, place // size


@triton.jit
def rank_of_slot(
    ids_ptr: tl.tensor, ids_layout: tl.tuple, n: tl.tensor, this: tl.tensor, EXPERTS: tl.constexpr
) -> tl.tuple:
    """Return a slot's expert, which slots have that expert, and how many of those are earlier."""
    slot = tl.arange(0, _SLOTS)
    expert = to_expert(load_ids(ids_ptr, ids_layout, this, n), EXPERTS)
    is_same = (to_expert(load_ids(ids_ptr, ids_layout, slot, n), EXPERTS) == expert) & (slot < n)
    return expert, is_same, tl.sum((is_same & (slot < this)).to(tl.int32))


@triton.jit
def slots_from_rank(
    is_same: tl.tensor, rank: tl.tensor, n: tl.tensor, ROWS: tl.constexpr
) -> tl.tuple:
    """Return `ROWS` of an expert's slots, from the one of this rank on, and which of them exist.

    The slot of rank r is the number of places where the running count of `is_same` is at most r.
    """
    so_far = tl.cumsum(is_same.to(tl.int32))
    slot = tl.sum((so_far[None, :] <= rank + tl.arange(0, ROWS)[:, None]).to(tl.int32), 1)
    return slot, slot < n


@triton.jit
def rows_from(first: tl.tensor, count: tl.tensor, ROWS: tl.constexpr) -> tl.tuple:
    """Return `ROWS` rows from `first` on, and which of them are among the first `count`."""
    return first + tl.arange(0, ROWS), as_mask(tl.arange(0, ROWS) < count)


@triton.jit
def block_of_rows(
    ends_ptr: tl.tensor,
    block: tl.tensor,
    unused_end: tl.tensor,
    EXPERTS: tl.constexpr,
    ROWS: tl.constexpr,
) -> tl.tuple:
    """Return the block's expert, its first row, and how many rows the expert has from there on.

    The first block of expert e is number `start // ROWS + e`, where `start` is its first row. That
    leaves a few blocks idle, but needs no scan. The rows after the last expert's, up to
    `unused_end`, count as those of one more expert.
    """
    expert = 0
    if EXPERTS > _PROBES:
        expert = _last_to_begin(ends_ptr, block, 0, tl.cdiv(EXPERTS, _PROBES), EXPERTS, ROWS)
    expert = _last_to_begin(ends_ptr, block, expert, 1, EXPERTS, ROWS)
    start = tl.load(ends_ptr + expert - 1, expert > 0, 0)
    end = tl.load(ends_ptr + expert, expert < EXPERTS, unused_end)
    first = start + (block - expert - start // ROWS) * ROWS
    return expert, first, end - first


@triton.jit
def _last_to_begin(
    ends_ptr: tl.tensor,
    block: tl.tensor,
    first: tl.tensor,
    step: tl.tensor,
    EXPERTS: tl.constexpr,
    ROWS: tl.constexpr,
) -> tl.tensor:
    """Return the last of the experts `first`, `first + step`, ... to begin by this block."""
    expert = first + (tl.arange(0, _PROBES) + 1) * step
    start = tl.load(ends_ptr + expert - 1, expert <= EXPERTS, 0)
    has_begun = (expert <= EXPERTS) & (start // ROWS + expert <= block)
    return first + tl.sum(has_begun.to(tl.int32)) * step
