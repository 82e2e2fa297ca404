"""Copy the selected elements out, in order."""

from __future__ import annotations

import math
from typing import Callable, Optional

import torch
import triton
import triton.language as tl
from torch import Tensor

from ..._checks.values import Scalar
from ..._runtime import Run, resizable
from ..._runtime.devices import contiguous_strides, empty_beside
from ..._runtime.launch import Launch, kernel
from ..primitives.layout import Dims, known_multiple, layout_of
from ..primitives.payload import as_parts, fill_bits, from_bits
from ..primitives.rows import power_of_two, tiles
from ..tuning import SelectedTiles
from .elements import bind_elements
from .ranked import selected_before, selected_count
from .tiles import Cut, addresses, along_memory, locate, this_tile

Fills = tuple[Optional[int], Optional[int]]
Binder = Callable[[int, int], tuple[Launch, Launch]]


def prepare_take(
    x: Tensor,
    bits: Tensor,
    width: int,
    size: int | None,
    fill: Scalar | None,
    row_shape: Dims,
    plane_shape: Dims,
    side: str | None,
) -> Run:
    """Return `size` rows a plane: the selected ones, and `fill`, which is None if they suffice.

    With no `size`, each run is told how many are selected.
    """
    dtype, empty, (data, parts) = x.dtype, empty_beside(x), as_parts(x)
    planes, row = math.prod(plane_shape), math.prod(row_shape) * parts
    strides, fills = contiguous_strides((1, *row_shape)), _fill_parts(fill, dtype)
    bind = _binder(data, width * row, planes, side, fills)

    def fit(x: Tensor, bits: Tensor) -> Run:
        n = x.numel() * parts
        room = n // (planes or 1) if size is None else size * row
        dense, sparse = bind(n, room) if room and planes else (None, None)
        sparse_below = n // SelectedTiles.WALK_BELOW

        def run(x: Tensor, bits: Tensor, size: int = size or 0) -> Tensor:
            shape = *plane_shape, size, *row_shape
            out = empty(shape, contiguous_strides(shape) if plane_shape else strides, dtype)
            if dense and sparse and size:
                (sparse if size < sparse_below else dense)(x, bits, out)
            return out

        return run

    return resizable(fit, x, bits)


def _binder(x: Tensor, width: int, planes: int, side: str | None, fills: Fills) -> Binder:
    """Return what binds `n` elements and a plane's `room`, for a dense mask and a sparse one."""
    layout, itemsize = layout_of(x), x.itemsize
    if not x.numel():  # there is only padding, which has no planes
        nothing = Cut.of((1,), (1,), itemsize, 1, 1, None)
        return lambda n, room: (_bind_tiles(nothing, 0, itemsize, 1, planes * room, fills),) * 2
    is_flat = width == planes == 1 and side != "right"
    if not (is_flat and len(layout) == 1):
        cut = Cut.of(x.shape, x.stride(), itemsize, width, planes, side)
        if not is_flat:
            return lambda n, room: (_bind_tiles(cut, n, itemsize, planes, room, fills),) * 2
        if cut.transposed:
            return lambda n, room: (
                _bind_tiles(cut, n, itemsize, planes, room, fills),
                bind_elements(layout, n, itemsize, room, fills[0]),
            )
    return lambda n, room: (bind_elements(layout, n, itemsize, room, fills[0]),) * 2


def _fill_parts(fill: Scalar | None, dtype: torch.dtype) -> Fills:
    """The bits of the fill, and apart from them, those of a complex128's imaginary part."""
    if fill is None or dtype is not torch.complex128:
        return fill_bits(fill, dtype), None
    number = complex(fill)
    return fill_bits(number.real, torch.float64), fill_bits(number.imag, torch.float64)


def _bind_tiles(cut: Cut, n: int, itemsize: int, planes: int, room: int, fills: Fills) -> Launch:
    tile = SelectedTiles.TRANSPOSED_TILE if cut.transposed else SelectedTiles.TILE[itemsize]
    programs, scalars, form = cut.tiling(n, room, tile)
    pad_columns = tile
    if fills[0] is not None:
        pad_columns = min(power_of_two(room), tile) if cut.span else tile
        programs = max(programs, tiles(planes, tile // pad_columns) * tiles(room, pad_columns))
    return _take_tiles.bind(
        programs, (*scalars, planes, *fills), (form, pad_columns), SelectedTiles.WARPS
    )


@kernel(unspecialized="rows span groups room planes fill imaginary_fill")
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
    if fill is None and span is not None:  # an exact result's planes are the count apart
        room = tl.minimum(room, selected_count(bits_ptr, groups, width)).to(room.dtype)
    first_row, row, column = this_tile(columns, FORM.rows, FORM.columns, FORM.wide)
    if first_row < rows:
        _, keep, place = locate(
            bits_ptr, row, column, rows, columns, width, span, groups, room, FORM
        )
        pointer = addresses(x_ptr, row_layout, column_layout, row, column, FORM, True)
        needed = (
            (row < rows) & (column < known_multiple(columns, FORM.vector))
            if FORM.reads_all
            else keep
        )
        value = along_memory(tl.load(pointer, along_memory(needed, FORM)), FORM)
        tl.store(out_ptr + place, value, keep)
    if fill is not None:
        _pad(
            out_ptr,
            bits_ptr,
            width,
            span,
            groups,
            room,
            planes,
            fill,
            imaginary_fill,
            FORM,
            PAD_COLUMNS,
        )


@triton.jit
def _pad(
    out_ptr: tl.tensor,
    bits_ptr: tl.tensor,
    width: tl.tensor,
    span: tl.tensor,
    groups: tl.tensor,
    room: tl.tensor,
    planes: tl.tensor,
    fill: tl.tensor,
    imaginary_fill: tl.tensor,
    FORM: tl.constexpr,
    COLUMNS: tl.constexpr,
) -> None:
    """Fill the places that no element takes, in one tile of the result as `[planes, room]`."""
    room = known_multiple(room, FORM.vector)
    first_plane, plane, place = this_tile(
        room, FORM.rows * FORM.columns // COLUMNS, COLUMNS, FORM.wide
    )
    if first_plane < planes:
        if FORM.side is None:
            count = selected_count(bits_ptr, groups, width)
        else:
            first = tl.minimum(plane, planes - 1) * span
            count = selected_before(bits_ptr, groups, width, first + span)
            count -= selected_before(bits_ptr, groups, width, first)
        count = known_multiple(tl.minimum(count, room).to(place.dtype), FORM.vector)
        is_free = (
            place < room - count if FORM.side == "right" else (place >= count) & (place < room)
        )
        if imaginary_fill is not None:
            fill = tl.where(place % 2 == 0, fill.to(tl.int64), imaginary_fill.to(tl.int64))
        tl.store(
            out_ptr + plane * room + place, from_bits(fill, out_ptr), is_free & (plane < planes)
        )
