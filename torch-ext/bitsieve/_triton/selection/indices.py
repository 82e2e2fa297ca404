"""List the coordinates of the selected elements."""

from __future__ import annotations

import math

import torch
import triton
import triton.language as tl
from torch import Tensor

from ..._runtime import Run
from ..._runtime.devices import empty_beside
from ..._runtime.launch import Launch, kernel
from ..primitives.flags import lowest_bit, popcount
from ..primitives.layout import Dims, first_position, narrow
from ..primitives.payload import pad
from ..primitives.rows import row_tiling, tile_origin, tiles
from ..tuning import Indices, Tiling
from .ranked import groups_for, look_up, sections, selected_count


def coordinates_allocator(beside: Tensor, ndim: int, fill: int | None) -> Run:
    """As in torch, exact results are column-major and padded ones row-major."""
    empty = empty_beside(beside)
    return lambda size: empty((size, ndim), (1, size) if fill is None else (ndim, 1), torch.int64)


def prepare_indices(
    like: Tensor, width: int, shape: Dims, size: int | None, fill: int | None
) -> Run:
    """Return `[size, ndim]` coordinates, then `fill`, which is None if they suffice.

    With no `size`, each run is told how many are selected. `like` only names the device.
    """
    new_out, n = coordinates_allocator(like, len(shape), fill), math.prod(shape)
    room = n if size is None else size
    scalars = groups_for(n // width), width, tuple(shape), n, room, fill

    def bind(tiling: Tiling, walks: bool) -> Launch:
        programs, columns = row_tiling(n, width, tile := tiling.tile)
        programs = max(programs, tiles(room, tile))
        return _indices.bind(programs, scalars, (walks, columns, tile), tiling.warps)

    dense = bind(Indices.BY_COLUMN if fill is None or len(shape) == 1 else Indices.BY_ROW, False)
    sparse = bind(Indices.WALK, True) if width == 1 else dense
    sparse_below = n // Indices.WALK_BELOW

    def run(bits: Tensor, size: int = room) -> Tensor:
        out = new_out(size)
        if size and shape:
            (sparse if size < sparse_below else dense)(bits, out)
        return out

    return run


@kernel(unspecialized="groups n size fill")
def _indices(
    bits_ptr: tl.tensor,
    out_ptr: tl.tensor,
    groups: tl.tensor,
    width: tl.tensor,
    shape: tl.tuple,
    n: tl.tensor,
    size: tl.tensor,
    fill: tl.tensor,
    WALKS: tl.constexpr,
    COLUMNS: tl.constexpr,
    TILE: tl.constexpr,
) -> None:
    """Store the coordinates of a tile's selected elements. Then pad a tile of the result."""
    if fill is None and len(shape) > 1:  # an exact result's columns are the count apart
        size = tl.minimum(size, selected_count(bits_ptr, groups, width)).to(size.dtype)
    first_row, first_column = tile_origin(width, COLUMNS, TILE)
    if first_row * width < n:
        if WALKS:
            flag = narrow(first_row, n) + tl.arange(0, TILE // 32) * 32
            word = tl.load(sections(bits_ptr, groups)[0] + flag // 32)
            _, place = look_up(bits_ptr, groups, flag)
            remaining = tl.max(tl.minimum(popcount(word), size - place), 0)
            while remaining > 0:
                keep = (word != 0) & (place < size)
                store_coordinates(out_ptr, size, fill, shape, flag + lowest_bit(word), place, keep)
                word &= word - 1
                place += 1
                remaining -= 1
        else:
            flag = narrow(first_row, n) + tl.arange(0, TILE // COLUMNS)[:, None]
            column = first_column + tl.arange(0, COLUMNS)[None, :]
            is_true, rank = look_up(bits_ptr, groups, flag)
            place = rank * width + column
            keep = is_true & (column < width) & (place < size)
            store_coordinates(out_ptr, size, fill, shape, flag * width + column, place, keep)
    if fill is not None:
        count = selected_count(bits_ptr, groups, width)
        pad_coordinates(out_ptr, first_position(TILE), count, size, fill, shape, TILE)


@triton.jit
def store_coordinates(
    out_ptr: tl.tensor,
    size: tl.tensor,
    fill: tl.tensor,
    shape: tl.tuple,
    position: tl.tensor,
    place: tl.tensor,
    keep: tl.tensor,
) -> None:
    """Unravel each kept position into row `place` of a result from `coordinates_allocator`."""
    # Streaming stores are faster, but would evict a row-major sector half written.
    CACHE: tl.constexpr = ".cs" if fill is None or len(shape) == 1 else ""
    if fill is None:
        dim_stride = size.to(tl.int64)
        out_ptr += place
    else:
        dim_stride = 1
        out_ptr += place.to(tl.int64) * len(shape)
    for dim in tl.static_range(len(shape) - 1, 0, -1):
        tl.store(out_ptr + dim * dim_stride, position % shape[dim], keep, cache_modifier=CACHE)
        position //= shape[dim]
    tl.store(out_ptr, position, keep, cache_modifier=CACHE)


@triton.jit
def pad_coordinates(
    out_ptr: tl.tensor,
    first: tl.tensor,
    count: tl.tensor,
    size: tl.tensor,
    fill: tl.tensor,
    shape: tl.tuple,
    TILE: tl.constexpr,
) -> None:
    NDIM: tl.constexpr = len(shape)
    for part in tl.static_range(NDIM):
        pad(out_ptr, first * NDIM + part * TILE, count * NDIM, size.to(tl.int64) * NDIM, fill, TILE)
