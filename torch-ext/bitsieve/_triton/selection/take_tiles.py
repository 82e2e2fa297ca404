"""`take` for rows, planes and transposed tensors: each tile sends its elements to their places."""

from __future__ import annotations

import triton
import triton.language as tl

from ..._runtime.launch import Launch, kernel
from ..primitives.layout import known_multiple
from ..primitives.payload import Fills, from_bits
from ..primitives.rows import lanes_up_to, tiles
from .ranked import selected_before, selected_count
from .tiles import Cut, addresses, along_memory, locate, this_tile


def bind_tiles(cut: Cut, aligned: bool, planes: int, fills: Fills, n: int, room: int) -> Launch:
    programs, warps, tiled = cut.grid(n, room, aligned)
    pad_columns = tile = tiled["FORM"].rows * tiled["FORM"].columns
    fill, imaginary_fill = fills
    if fill is not None:
        pad_columns = lanes_up_to(tile, room) if cut.span else tile
        programs = max(programs, tiles(planes, tile // pad_columns) * tiles(room, pad_columns))
    return _take_tiles.bind(
        programs,
        warps,
        **tiled,
        planes=planes,
        fill=fill,
        imaginary_fill=imaginary_fill,
        PAD_COLUMNS=pad_columns,
    )


@kernel(pointers=3, unspecialized="rows span groups room planes fill imaginary_fill")
def _take_tiles(
    x_ptr: tl.tensor,
    bits_ptr: tl.tensor,
    out_ptr: tl.tensor,
    row_layout: tl.tuple,
    column_layout: tl.tuple,
    rows: tl.tensor,
    columns: tl.tensor,
    width: tl.tensor,
    span: tl.tensor,
    groups: tl.tensor,
    room: tl.tensor,
    planes: tl.tensor,
    fill: tl.tensor,
    imaginary_fill: tl.tensor,
    FORM: tl.constexpr,
    PAD_COLUMNS: tl.constexpr,
) -> None:
    """Copy the selected elements of a tile, and read no others. Then pad a tile of the result."""
    if fill is None and span is not None:  # An exact result's plane stride is the count.
        room = tl.minimum(room, selected_count(bits_ptr, groups, width)).to(room.dtype)
    first_row, row, column = this_tile(columns, FORM.rows, FORM.columns, FORM.wide)
    if first_row < rows:
        _, keep, place = locate(
            bits_ptr, row, column, rows, columns, width, span, groups, room, FORM
        )
        pointer = addresses(x_ptr, row_layout, column_layout, row, column, FORM, True)
        value = tl.load(pointer, along_memory(keep, FORM))
        tl.store(out_ptr + place[0] + place[1], along_memory(value, FORM), keep)
    if fill is not None:
        fills = (fill,) if imaginary_fill is None else (fill, imaginary_fill)
        _pad(out_ptr, bits_ptr, width, span, groups, room, planes, fills, FORM, PAD_COLUMNS)


@triton.jit
def _pad(
    out_ptr: tl.tensor,
    bits_ptr: tl.tensor,
    width: tl.tensor,
    span: tl.tensor,
    groups: tl.tensor,
    room: tl.tensor,
    planes: tl.tensor,
    fills: tl.tuple,
    FORM: tl.constexpr,
    COLUMNS: tl.constexpr,
) -> None:
    """Fill the places that no element takes, in one tile of the result as `[planes, room]`."""
    room = known_multiple(room, FORM.vector)
    PLANES: tl.constexpr = FORM.rows * FORM.columns // COLUMNS
    first_plane, plane, place = this_tile(room, PLANES, COLUMNS, FORM.wide)
    if first_plane < planes:
        if FORM.side is None:
            count = selected_count(bits_ptr, groups, width)
        else:
            first = tl.minimum(plane, planes - 1) * span
            count = selected_before(bits_ptr, groups, width, first + span)
            count -= selected_before(bits_ptr, groups, width, first)
        count = known_multiple(tl.minimum(count, room).to(place.dtype), FORM.vector)
        if FORM.side == "right":
            is_free = place < room - count
        else:
            is_free = (place >= count) & (place < room)
        value = from_bits(fills[0], out_ptr)
        if len(fills) == 2:
            value = tl.where(place % 2 == 0, value, from_bits(fills[1], out_ptr))
        tl.store(out_ptr + plane * room + place, value, is_free & (plane < planes))
