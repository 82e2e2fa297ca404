"""Copy the selected elements out, in order."""

from __future__ import annotations

import math

import torch
import triton
import triton.language as tl
from torch import Tensor

from ..._checks.values import Scalar
from ..._runtime import Run, resizable
from ..._runtime.devices import contiguous_strides, empty_beside
from ..._runtime.launch import Launch, kernel
from ..primitives.flags import bit_and_rank, popcount
from ..primitives.layout import (
    Dims,
    Layout,
    first_position,
    known_multiple,
    layout_of,
    narrow,
    offsets,
)
from ..primitives.payload import by_parts, complex_fill, fill_bits, pad
from ..primitives.rows import row_tiling, tile_origin, tiles
from ..tuning import SelectedRows, Take
from .ranked import GROUP, groups_for, locate, sections, selected_count


def prepare_take(
    x: Tensor, bits: Tensor, width: int, size: int | None, fill: Scalar | None, row_shape: Dims
) -> Run:
    """Return `size` rows: the selected ones, then `fill`, which is None if they suffice.

    With no `size`, each run is told how many are selected.
    """
    dtype, empty = x.dtype, empty_beside(x)
    if dtype is torch.complex128:
        return by_parts(prepare_take, x, bits, width, size, complex_fill(fill), row_shape)
    row, strides = math.prod(row_shape), contiguous_strides((1, *row_shape))
    layout, itemsize, pattern = layout_of(x), dtype.itemsize, fill_bits(fill, dtype)

    def fit(x: Tensor, bits: Tensor) -> Run:
        n = x.numel()
        room = n if size is None else size * row
        launch = _bind(layout, n, itemsize, width * row, room, pattern) if room else None

        def run(x: Tensor, bits: Tensor, size: int = size or 0) -> Tensor:
            out = empty((size, *row_shape), strides, dtype)
            if launch and size:
                launch(x, bits, out)
            return out

        return run

    return resizable(fit, x, bits)


def _bind(layout: Layout, n: int, itemsize: int, width: int, room: int, fill: int | None) -> Launch:
    """`width` and `room` count elements."""
    scalars = layout, n, groups_for(n // width), room, fill
    if width == 1:
        constants = Take.SPARSE_BELOW[itemsize], Take.SPAN, Take.TILE
        return _take_elements.bind(tiles(max(n, room), Take.TILE), scalars, constants)
    tile = SelectedRows.TILE[itemsize]
    programs, columns = row_tiling(n, width, tile)
    constants = math.gcd(width, room, 16), columns, tile
    return _take_rows.bind(max(programs, tiles(room, tile)), (*scalars, width), constants)


@kernel(unspecialized="n groups size fill")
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
    """Stream the tile, unless its span is sparse, ragged or truncated: then one program walks."""
    # Last tile first: its ranked bits are still in L2, and a ragged end is slow to walk.
    first = (tl.num_programs(0) - 1 - tl.program_id(0)).to(tl.int64) * TILE
    if first < n:
        words_ptr, ranks_ptr, starts_ptr = sections(bits_ptr, groups)
        start = tl.load(starts_ptr + first // GROUP)
        stop = tl.load(starts_ptr + first // GROUP + 1)
        span_first = first // SPAN * SPAN
        if (stop - start >= SPARSE_BELOW) & (stop <= size) & (span_first + SPAN <= n):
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
    bits_ptr: tl.tensor,
    out_ptr: tl.tensor,
    layout: tl.tuple,
    n: tl.tensor,
    groups: tl.tensor,
    size: tl.tensor,
    fill: tl.tensor,
    width: tl.tensor,
    VECTOR: tl.constexpr,
    COLUMNS: tl.constexpr,
    TILE: tl.constexpr,
) -> None:
    """Copy the selected rows of a tile, and read no others. Then pad a tile of the result."""
    width = known_multiple(width, VECTOR)
    origin = tile_origin(width, COLUMNS, TILE)
    if origin[0] * width < n:
        position, _, keep, place = locate(bits_ptr, groups, n, width, origin, COLUMNS, TILE)
        keep &= place < known_multiple(size, VECTOR)
        tl.store(out_ptr + place, tl.load(x_ptr + offsets(position, layout), keep), keep)
    first = first_position(TILE)
    if fill is not None and first < size:
        pad(out_ptr, first, selected_count(bits_ptr, groups, width), size, fill, TILE)
