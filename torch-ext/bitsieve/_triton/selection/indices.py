"""List the coordinates of the selected elements."""

from __future__ import annotations

import math
from typing import TypedDict

import torch
import triton
import triton.language as tl
from torch import Tensor

from ..._runtime import Run, Sizes, later
from ..._runtime.devices import empty_beside
from ..._runtime.launch import kernel
from ..primitives.layout import Dims, divide, first_position, narrow
from ..primitives.payload import pad
from ..primitives.rows import row_tiling, tile_origin, tiles
from .ranked import find, groups_for, look_up, selected_count
from .tuning import Indices, Sparse


class _Listing(TypedDict):
    """The arguments of both kernels."""

    groups: int
    width: int
    shape: Dims
    n: int
    size: int
    fill: int | None


def prepare_indices(
    like: Tensor, width: int, shape: Dims, size: int | None, fill: int | None
) -> Run[..., Tensor]:
    """Return `[size, ndim]`: the coordinates of the selected elements, then rows of `fill`.

    `fill` is None for an exact result, which needs no padding. If `size` is None, `run` takes the
    count as its last argument. `like` only names the device.
    """
    empty, ndim, n = empty_beside(like), len(shape), math.prod(shape)
    room, is_exact = n if size is None else size, fill is None
    tile, warps = Indices.BY_COLUMN if is_exact or ndim == 1 else Indices.BY_ROW
    programs, columns = row_tiling(n, width, tile)
    listing = _Listing(
        groups=groups_for(n // width), width=width, shape=tuple(shape), n=n, size=room, fill=fill
    )
    dense = _indices.bind(
        max(programs, tiles(room, tile)), warps, **listing, COLUMNS=columns, TILE=tile
    )
    search = None
    if n >= Sparse.MIN_ELEMENTS:
        search = _search_indices.bind(0, **listing, TILE=Sparse.TILE)
    room_of, sparse_below = later(room), later(n // Sparse.INDICES_BELOW)

    def run(sizes: Sizes, bits: Tensor, count: int | None = None) -> Tensor:
        size = room_of(sizes) if count is None else count
        # As in torch, exact results are column-major and padded ones row-major.
        out = empty((size, ndim), (1, size) if is_exact else (ndim, 1), torch.int64)
        if size and search and size < sparse_below(sizes):
            search(sizes, bits, out, programs=tiles(size, Sparse.TILE))
        elif size and ndim:
            dense(sizes, bits, out)
        return out

    return run


@kernel(pointers=2, unspecialized="groups n size fill")
def _indices(
    bits_ptr: tl.tensor,
    out_ptr: tl.tensor,
    groups: tl.tensor,
    width: tl.tensor,
    shape: tl.tuple,
    n: tl.tensor,
    size: tl.tensor,
    fill: tl.tensor,
    COLUMNS: tl.constexpr,
    TILE: tl.constexpr,
) -> None:
    """Store the coordinates of a tile's selected elements. Then pad a tile of the result."""
    if fill is None and len(shape) > 1:  # An exact result's column stride is the count.
        size = tl.minimum(size, selected_count(bits_ptr, groups, width)).to(size.dtype)
    first_row, first_column = tile_origin(width, COLUMNS, TILE)
    if first_row * width < n:
        flag = narrow(first_row, n) + tl.arange(0, TILE // COLUMNS)[:, None]
        column = first_column + tl.arange(0, COLUMNS)[None, :]
        is_true, rank = look_up(bits_ptr, groups, flag)
        place = rank * width + column
        keep = is_true & (column < width) & (place < size)
        store_coordinates(out_ptr, size, fill, shape, flag * width + column, place, keep)
    if fill is not None:
        count = selected_count(bits_ptr, groups, width)
        pad_coordinates(out_ptr, first_position(TILE), count, size, fill, shape, TILE)


@kernel(pointers=2, unspecialized="groups n size fill")
def _search_indices(
    bits_ptr: tl.tensor,
    out_ptr: tl.tensor,
    groups: tl.tensor,
    width: tl.tensor,
    shape: tl.tuple,
    n: tl.tensor,
    size: tl.tensor,
    fill: tl.tensor,
    TILE: tl.constexpr,
) -> None:
    """Write a tile of a small result. Each of its rows searches the ranked bits for its flag."""
    first = first_position(TILE)
    count = narrow(tl.minimum(size, selected_count(bits_ptr, groups, width)), n)
    if first < count:
        place = narrow(first, n) + tl.arange(0, TILE)
        rank = divide(tl.minimum(place, count - 1), width)
        position = (find(bits_ptr, groups, rank) - rank) * width + place
        store_coordinates(out_ptr, count, fill, shape, position, place, place < count)
    if fill is not None:
        pad_coordinates(out_ptr, first, count.to(tl.int64), size, fill, shape, TILE)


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
    """Unravel each kept position into row `place` of the result, column-major if exact."""
    # Streaming stores are faster. But a row-major result fills each 32-byte sector with several
    # stores, and streaming would evict it between them.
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
    """Fill the result's rows from `count` on, within the tile of rows that starts at `first`."""
    NDIM: tl.constexpr = len(shape)
    for part in tl.static_range(NDIM):
        pad(out_ptr, first * NDIM + part * TILE, count * NDIM, size.to(tl.int64) * NDIM, fill, TILE)
