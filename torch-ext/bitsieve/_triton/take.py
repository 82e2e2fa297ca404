"""Copy the selected elements out, in order."""

from __future__ import annotations

import math

import torch
import triton
import triton.language as tl
from torch import Tensor

from .._checks import Scalar
from . import tuning
from .flags import bit_and_rank, popcount
from .launch import kernel, tiles
from .layout import first_position, known_multiple, layout_of, narrow, offsets
from .payload import by_parts, fill_bits, movable, pad
from .plan import GROUP, groups_in, locate, sections, selected_count


def take(x: Tensor, plan: Tensor, width: int, size: int, fill: Scalar | None) -> Tensor:
    """Return `size` elements: the selected ones, then `fill`, which is None if they suffice."""
    if x.dtype == torch.complex128:
        return by_parts(lambda x, fill: take(x, plan, width, size, fill), x, fill)
    out = x.new_empty(size)
    if size == 0:
        return out
    bits = fill_bits(fill, x.dtype)
    x, n, itemsize = movable(x), x.numel(), x.itemsize
    arguments = (x, layout_of(x), n, plan, groups_in(plan), movable(out), size, bits)
    if width == 1:
        tile, sparse_below = tuning.TAKE_TILE[itemsize], tuning.TAKE_SPARSE_BELOW[itemsize]
        _take_elements(tiles(max(n, size), tile), *arguments, SPARSE_BELOW=sparse_below, TILE=tile)
    else:
        tile, vector = tuning.ROWS_TILE[itemsize], math.gcd(width, size, 16)
        _take_rows(tiles(max(n, size), tile), *arguments, width, VECTOR=vector, TILE=tile)
    return out


@kernel(unspecialized="n groups size fill")
def _take_elements(
    x_ptr: tl.tensor,
    layout: tl.tuple,
    n: tl.tensor,
    plan_ptr: tl.tensor,
    groups: tl.tensor,
    out_ptr: tl.tensor,
    size: tl.tensor,
    fill: tl.tensor,
    SPARSE_BELOW: tl.constexpr,
    TILE: tl.constexpr,
) -> None:
    # Last tile first: its part of the plan is still in L2, and a ragged end is slow to walk.
    first = (tl.num_programs(0) - 1 - tl.program_id(0)).to(tl.int64) * TILE
    if fill is not None:
        count = selected_count(plan_ptr, groups, 1)
    if first < n:
        words_ptr, ranks_ptr, starts_ptr = sections(plan_ptr, groups)
        at = first // 32 + tl.arange(0, TILE // 32)
        word, rank = tl.load(words_ptr + at), tl.load(ranks_ptr + at).to(tl.int32)
        start = tl.load(starts_ptr + first // GROUP)
        stop = tl.load(starts_ptr + first // GROUP + 1)
        if (stop - start >= SPARSE_BELOW) & (stop <= size) & (first + TILE <= n):
            _stream(x_ptr, layout, narrow(first, n), word, rank, out_ptr + start)
        elif start < tl.minimum(stop, size):
            _walk(x_ptr, layout, narrow(first, n), word, rank, out_ptr + start, size - start)
    if fill is not None:
        pad(out_ptr, first, count, size, fill, TILE)


@triton.jit
def _stream(
    x_ptr: tl.tensor,
    layout: tl.tuple,
    first: tl.tensor,
    word: tl.tensor,
    rank: tl.tensor,
    out_ptr: tl.tensor,
) -> None:
    """Read a whole tile with vector loads, and store with one lane to each element."""
    element = tl.arange(0, word.numel * 32)
    value = tl.load(x_ptr + offsets(first + element, layout))
    # One 64-bit read of shared memory hands each lane its word and that word's rank.
    both = tl.gather(word.to(tl.uint32) | rank.to(tl.uint64) << 32, element // 32, 0)
    keep, rank_in_word = bit_and_rank(both.to(tl.int32), element % 32)
    tl.store(out_ptr + ((both >> 32).to(tl.int32) + rank_in_word), value, keep)


@triton.jit
def _walk(
    x_ptr: tl.tensor,
    layout: tl.tuple,
    first: tl.tensor,
    word: tl.tensor,
    rank: tl.tensor,
    out_ptr: tl.tensor,
    room: tl.tensor,
) -> None:
    """Read only the selected elements: one lane to each word, visiting its set bits in turn."""
    IN_FLIGHT: tl.constexpr = 4
    word_start = first + tl.arange(0, word.numel) * 32
    remaining = tl.max(popcount(word), 0)
    while remaining > 0:
        values, found = (), ()
        for _ in tl.static_range(IN_FLIGHT):
            lowest = popcount(~word & (word - 1))
            values += (tl.load(x_ptr + offsets(word_start + lowest, layout), word != 0),)  # type: ignore[assignment]
            found += (word != 0,)  # type: ignore[assignment]
            word &= word - 1
        for i in tl.static_range(IN_FLIGHT):
            tl.store(out_ptr + rank + i, values[i], found[i] & (rank + i < room))
        rank += IN_FLIGHT
        remaining -= IN_FLIGHT


@kernel(unspecialized="n groups size fill width")
def _take_rows(
    x_ptr: tl.tensor,
    layout: tl.tuple,
    n: tl.tensor,
    plan_ptr: tl.tensor,
    groups: tl.tensor,
    out_ptr: tl.tensor,
    size: tl.tensor,
    fill: tl.tensor,
    width: tl.tensor,
    VECTOR: tl.constexpr,
    TILE: tl.constexpr,
) -> None:
    first = first_position(TILE)
    if fill is not None:
        count = selected_count(plan_ptr, groups, width)
    if first < n:
        position = tl.max_contiguous(narrow(first, n) + tl.arange(0, TILE), VECTOR)
        keep, place = locate(plan_ptr, groups, known_multiple(width, VECTOR), position)
        keep &= place < known_multiple(size, VECTOR)
        tl.store(out_ptr + place, tl.load(x_ptr + offsets(position, layout), keep), keep)
    if fill is not None:
        pad(out_ptr, first, count, size, fill, TILE)
