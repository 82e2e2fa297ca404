"""`take` where each flag stands for one element.

Where many flags are true, a program streams its tile: it loads every element and stores the
selected ones. Where few are, it walks the set bits, and loads only their elements. One program then
walks a whole span, which is several tiles.
"""

from __future__ import annotations

import triton
import triton.language as tl

from ..._runtime.launch import Launch, kernel
from ..primitives.flags import bit_and_rank, popcount
from ..primitives.layout import Layout, narrow, offsets
from ..primitives.payload import pad
from ..primitives.rows import tiles
from .ranked import GROUP, groups_for, sections, selected_count
from .tuning import Take


def bind_elements(layout: Layout, itemsize: int, fill: int | None, n: int, room: int) -> Launch:
    return _take_elements.bind(
        tiles(max(n, room), Take.TILE),
        layout=layout,
        n=n,
        groups=groups_for(n),
        size=room,
        fill=fill,
        SPARSE_BELOW=Take.SPARSE_BELOW[itemsize],
        SPAN=Take.SPAN,
        TILE=Take.TILE,
    )


@kernel(pointers=3, unspecialized="n groups size fill")
def _take_elements(
    x_ptr: tl.tensor,
    bits_ptr: tl.tensor,
    out_ptr: tl.tensor,
    layout: tl.tuple,
    n: tl.tensor,
    groups: tl.tensor,
    size: tl.tensor,
    fill: tl.tensor,
    SPARSE_BELOW: tl.constexpr,
    SPAN: tl.constexpr,
    TILE: tl.constexpr,
) -> None:
    """Stream this program's tile, or leave it to the first program of its span to walk.

    A span is walked if its group is sparse or does not fit the result, or if the input ends in it.
    """
    # The last tile goes first: its ranked bits are still in L2, and a partial span is slow to walk.
    first = (tl.num_programs(0) - 1 - tl.program_id(0)).to(tl.int64) * TILE
    if first < n:
        words_ptr, ranks_ptr, starts_ptr = sections(bits_ptr, groups)
        start = tl.load(starts_ptr + first // GROUP)
        stop = tl.load(starts_ptr + first // GROUP + 1)
        span_first = first // SPAN * SPAN
        streams = (stop - start >= SPARSE_BELOW) & (stop <= size) & (span_first + SPAN <= n)
        if streams:
            _stream(x_ptr, layout, narrow(first, n), words_ptr, ranks_ptr, out_ptr + start, TILE)
        elif (first == span_first) & (start < tl.minimum(stop, size)):
            to_ptr, room = out_ptr + start, size - start
            _walk(x_ptr, layout, narrow(first, n), words_ptr, ranks_ptr, to_ptr, room, SPAN)
    if fill is not None and first < size:
        pad(out_ptr, first, selected_count(bits_ptr, groups, 1), size, fill, TILE)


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
    """Read a whole tile with vector loads, and store with one lane for each element."""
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
    """Read only the selected elements. Each lane visits the set bits of one word in turn."""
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
