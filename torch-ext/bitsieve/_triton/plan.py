"""The plan: a mask packed so that any flag's rank, the number of true flags before it, is O(1).

Flags come in groups of GROUP. One int64 buffer holds three arrays:

    words   int32, 32 flags each; false past the end of the mask, up to a whole group
    ranks   int16, for each word, the true flags before it in its group
    starts  int64, for each group, the true flags before it; then the count

That is 0.19 byte a flag. No program waits on another, so nothing can hang.
"""

from __future__ import annotations

import math

import torch
import triton
import triton.language as tl
from torch import Tensor

from . import mailbox, tuning
from .flags import bit_and_rank, flag_source, load_flags, popcount, to_words
from .launch import kernel
from .layout import CONTIGUOUS, first_position, narrow

GROUP = tl.constexpr(tuning.GROUP)
WORDS = tl.constexpr(tuning.GROUP // 32)
_LENGTH_PER_GROUP = tuning.GROUP // 32 * (4 + 2) // 8 + 1


def plan_length(flags: int) -> int:
    # Always one group more than fits whole, so an empty mask needs no special case.
    return (flags // tuning.GROUP + 1) * _LENGTH_PER_GROUP + 1


def groups_in(plan: Tensor) -> int:
    return plan.numel() // _LENGTH_PER_GROUP


def make_plan(mask: Tensor, row_dims: int) -> tuple[Tensor, Tensor]:
    """Plan the first `row_dims` dims of `mask`. The count is of elements, not rows."""
    count = mask.new_empty((), dtype=torch.int64)
    return _build(mask, row_dims, count), count


def make_plan_and_wait(mask: Tensor, row_dims: int) -> tuple[Tensor, int]:
    count = mailbox.open_for(mask)
    return _build(mask, row_dims, count), mailbox.collect(count, mask)


def _build(mask: Tensor, row_dims: int, count: Tensor) -> Tensor:
    shape = mask.shape
    n, width = math.prod(shape[:row_dims]), math.prod(shape[row_dims:])
    plan = mask.new_empty(plan_length(n), dtype=torch.int64)
    groups = groups_in(plan)
    mask, layout, magnitude, parts = flag_source(mask, row_dims)
    as_quads = mask.dtype == torch.bool and layout == CONTIGUOUS and mask.data_ptr() % 4 == 0
    _pack(
        groups,
        *(mask, layout, n, plan, groups, width, count if groups == 1 else None),
        MAGNITUDE=magnitude,
        PARTS=parts,
        AS_QUADS=as_quads,
        num_warps=tuning.PACK_WARPS,
    )
    if groups > 1:
        _scan(1, plan, groups, width, count, TILE=tuning.SCAN_TILE, num_warps=tuning.SCAN_WARPS)
    return plan


@kernel(unspecialized="groups width")
def _pack(
    mask_ptr: tl.tensor,
    layout: tl.tuple,
    n: tl.tensor,
    plan_ptr: tl.tensor,
    groups: tl.tensor,
    width: tl.tensor,
    count_ptr: tl.tensor,
    MAGNITUDE: tl.constexpr,
    PARTS: tl.constexpr,
    AS_QUADS: tl.constexpr,
) -> None:
    """Pack one group, and leave its count in `starts`. A lone group completes the plan."""
    first = first_position(GROUP)
    if AS_QUADS:
        word = _pack_quads(mask_ptr + first, tl.minimum(n - first, GROUP).to(tl.int32))
    else:
        position = narrow(first, n) + tl.arange(0, GROUP)
        word = to_words(load_flags(mask_ptr, layout, position, position < n, MAGNITUDE, PARTS))

    words_ptr, ranks_ptr, starts_ptr = sections(plan_ptr, groups)
    at = first // 32 + tl.arange(0, WORDS)
    ones = popcount(word)
    tl.store(words_ptr + at, word)
    tl.store(ranks_ptr + at, tl.cumsum(ones, 0) - ones)
    total = tl.sum(ones, 0).to(tl.int64)
    if count_ptr is None:
        tl.store(starts_ptr + tl.program_id(0), total)
    else:
        tl.store(starts_ptr, 0)
        tl.store(starts_ptr + 1, total)
        tl.store(count_ptr, total * width)


@triton.jit
def _pack_quads(mask_ptr: tl.tensor, n: tl.tensor) -> tl.tensor:
    """Pack `n` contiguous bools, four to an operation."""
    word = tl.arange(0, WORDS)
    slot = tl.arange(0, 8)[None, :]
    quad_ptr = mask_ptr.to(tl.pointer_type(tl.uint32)) + word[:, None] * 8 + slot
    quad = tl.load(quad_ptr, word[:, None] < n // 32, 0, eviction_policy="evict_first")
    # Set the top bit of each non-zero byte; the product then lines the four up in the top nibble.
    tops = (((quad & 0x7F7F7F7F) + 0x7F7F7F7F) | quad) & 0x80808080
    nibble = ((tops * 0x00204081) >> 28).to(tl.int32)
    whole = tl.sum(nibble << slot * 4, 1)

    last = n // 32 * 32 + tl.arange(0, 32)
    partial = tl.sum(to_words(tl.load(mask_ptr + last, last < n, 0) != 0), 0)
    return tl.where(word == n // 32, partial, whole)


@kernel(unspecialized="groups width")
def _scan(
    plan_ptr: tl.tensor,
    groups: tl.tensor,
    width: tl.tensor,
    count_ptr: tl.tensor,
    TILE: tl.constexpr,
) -> None:
    """Turn the groups' counts into their starts."""
    _, _, starts_ptr = sections(plan_ptr, groups)
    total = tl.zeros((), tl.int64)
    done = 0
    while done < groups:
        group = done + tl.arange(0, TILE)
        count = tl.load(starts_ptr + group, group < groups, 0).to(tl.int32)
        tl.store(starts_ptr + group, total + (tl.cumsum(count, 0) - count), group < groups)
        total += tl.sum(count, 0)
        done += TILE
    tl.store(starts_ptr + groups, total)
    tl.store(count_ptr, total * width)


@triton.jit
def sections(plan_ptr: tl.tensor, groups: tl.tensor) -> tl.tuple:
    words = groups.to(tl.int64) * WORDS
    words_ptr = plan_ptr.to(tl.pointer_type(tl.int32))
    ranks_ptr = (words_ptr + words).to(tl.pointer_type(tl.int16))
    return words_ptr, ranks_ptr, (ranks_ptr + words).to(tl.pointer_type(tl.int64))


@triton.jit
def selected_count(plan_ptr: tl.tensor, groups: tl.tensor, width: tl.tensor) -> tl.tensor:
    _, _, starts_ptr = sections(plan_ptr, groups)
    return tl.load(starts_ptr + groups) * width


@triton.jit
def locate(
    plan_ptr: tl.tensor, groups: tl.tensor, width: tl.tensor, position: tl.tensor
) -> tl.tuple:
    """Whether each element is selected, and its place among the selected ones.

    Positions may run past the end to fill a tile that divides GROUP: those are not selected.
    """
    words_ptr, ranks_ptr, starts_ptr = sections(plan_ptr, groups)
    row = position // width
    keep, rank = bit_and_rank(tl.load(words_ptr + row // 32), (row % 32).to(tl.int32))
    before = tl.load(starts_ptr + row // GROUP).to(position.dtype) + tl.load(ranks_ptr + row // 32)
    return keep, (before + rank) * width + position % width
