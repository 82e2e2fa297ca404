"""Copy the selected elements out, in order."""

from __future__ import annotations

import math

import torch
import triton
import triton.language as tl
from torch import Tensor

from ..._checks.values import Scalar
from ..._runtime.launch import kernel, tiles
from .. import tuning
from ..primitives.flags import bit_and_rank, popcount
from ..primitives.layout import first_position, known_multiple, layout_of, narrow, offsets
from ..primitives.payload import by_parts, fill_bits, movable, pad
from ..primitives.rows import row_tiling, tile_origin
from .ranked import GROUP, groups_in, locate, sections, selected_count


def take(x: Tensor, plan: Tensor, width: int, size: int, fill: Scalar | None) -> Tensor:
    """Return `size` elements: the selected ones, then `fill`, which is None if they suffice."""
    if x.dtype == torch.complex128:
        return by_parts(lambda x, fill: take(x, plan, width, size, fill), x, fill)
    out = x.new_empty(size)
    if size == 0:
        return out
    n, itemsize, bits = x.numel(), x.itemsize, fill_bits(fill, x.dtype)
    x = movable(x)
    arguments = (x, layout_of(x), n, plan, groups_in(plan), movable(out), size, bits)
    if width == 1:
        tile = tuning.TAKE_TILE
        constants = (tuning.TAKE_SPARSE_BELOW[itemsize], tuning.TAKE_SPAN, tile)
        _take_elements.launch(tiles(max(n, size), tile), arguments, constants)
    else:
        tile = tuning.ROWS_TILE[itemsize]
        programs, columns = row_tiling(n, width, tile)
        constants = (math.gcd(width, size, 16), columns, tile)
        _take_rows.launch(max(programs, tiles(size, tile)), (*arguments, width), constants)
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
    SPAN: tl.constexpr,
    TILE: tl.constexpr,
) -> None:
    """Stream the tile, unless its span is sparse, ragged or truncated: then one program walks."""
    # Last tile first: its part of the plan is still in L2, and a ragged end is slow to walk.
    first = (tl.num_programs(0) - 1 - tl.program_id(0)).to(tl.int64) * TILE
    if first < n:
        words_ptr, ranks_ptr, starts_ptr = sections(plan_ptr, groups)
        start = tl.load(starts_ptr + first // GROUP)
        stop = tl.load(starts_ptr + first // GROUP + 1)
        span_first = first // SPAN * SPAN
        if (stop - start >= SPARSE_BELOW) & (stop <= size) & (span_first + SPAN <= n):
            _stream(x_ptr, layout, narrow(first, n), words_ptr, ranks_ptr, out_ptr + start, TILE)
        elif (first == span_first) & (start < tl.minimum(stop, size)):
            to_ptr, room = out_ptr + start, size - start
            _walk(x_ptr, layout, narrow(first, n), words_ptr, ranks_ptr, to_ptr, room, SPAN)
    if fill is not None and first < size:
        pad(out_ptr, first, selected_count(plan_ptr, groups, 1), size, fill, TILE)


@triton.jit
def _stream(
    x_ptr: tl.tensor,
    layout: tl.tuple,
    first: tl.tensor,
    words_ptr: tl.tensor,
    ranks_ptr: tl.tensor,
    out_ptr: tl.tensor,
    TILE: tl.constexpr,
) -> None:
    """Read a whole tile with vector loads, and store with one lane to each element."""
    element, at = tl.arange(0, TILE), first // 32 + tl.arange(0, TILE // 32)
    word, rank = tl.load(words_ptr + at), tl.load(ranks_ptr + at)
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
    words_ptr: tl.tensor,
    ranks_ptr: tl.tensor,
    out_ptr: tl.tensor,
    room: tl.tensor,
    SPAN: tl.constexpr,
) -> None:
    """Read only the selected elements: one lane to each word, visiting its set bits in turn."""
    IN_FLIGHT: tl.constexpr = 4
    at = first // 32 + tl.arange(0, SPAN // 32)
    word, rank = tl.load(words_ptr + at), tl.load(ranks_ptr + at).to(tl.int32)
    remaining = tl.max(popcount(word), 0)
    while remaining > 0:
        values, found = (), ()
        for _ in tl.static_range(IN_FLIGHT):
            lowest = popcount(~word & (word - 1))
            values += (tl.load(x_ptr + offsets(at * 32 + lowest, layout), word != 0),)  # type: ignore[assignment]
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
    COLUMNS: tl.constexpr,
    TILE: tl.constexpr,
) -> None:
    width = known_multiple(width, VECTOR)
    origin = tile_origin(width, COLUMNS, TILE)
    if origin[0] * width < n:
        position, _, keep, place = locate(plan_ptr, groups, n, width, origin, COLUMNS, TILE)
        keep &= place < known_multiple(size, VECTOR)
        tl.store(out_ptr + place, tl.load(x_ptr + offsets(position, layout), keep), keep)
    first = first_position(TILE)
    if fill is not None and first < size:
        pad(out_ptr, first, selected_count(plan_ptr, groups, width), size, fill, TILE)
