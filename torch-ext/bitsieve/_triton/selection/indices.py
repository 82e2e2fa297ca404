"""List the coordinates of the selected elements."""

from __future__ import annotations

import math
from collections.abc import Sequence

import torch
import triton
import triton.language as tl
from torch import Tensor

from ..._runtime.launch import kernel, tiles
from .. import tuning
from ..primitives.layout import first_position
from ..primitives.payload import pad
from ..primitives.rows import row_tiling, tile_origin
from .ranked import groups_in, locate, selected_count


def empty_indices(beside: Tensor, ndim: int, size: int, fill: int | None) -> Tensor:
    """As in torch, exact results are column-major and padded ones row-major."""
    strides = (1, size) if fill is None else (ndim, 1)
    return beside.new_empty_strided((size, ndim), strides, dtype=torch.int64)


def indices(plan: Tensor, width: int, shape: Sequence[int], size: int, fill: int | None) -> Tensor:
    """Return `[size, ndim]` coordinates, then `fill`, which is None if they suffice."""
    out = empty_indices(plan, len(shape), size, fill)
    if size and shape:
        n = math.prod(shape)
        tile, warps = (
            tuning.INDICES if fill is None or len(shape) == 1 else tuning.INTERLEAVED_INDICES
        )
        programs, columns = row_tiling(n, width, tile)
        _indices.launch(
            max(programs, tiles(size, tile)),
            (plan, groups_in(plan), width, tuple(shape), n, out, size, fill),
            (columns, tile),
            warps,
        )
    return out


@kernel(unspecialized="groups n size fill")
def _indices(
    plan_ptr: tl.tensor,
    groups: tl.tensor,
    width: tl.tensor,
    shape: tl.tuple,
    n: tl.tensor,
    out_ptr: tl.tensor,
    size: tl.tensor,
    fill: tl.tensor,
    COLUMNS: tl.constexpr,
    TILE: tl.constexpr,
) -> None:
    origin = tile_origin(width, COLUMNS, TILE)
    if origin[0] * width < n:
        position, _, keep, place = locate(plan_ptr, groups, n, width, origin, COLUMNS, TILE)
        store_coordinates(out_ptr, size, fill, shape, position, place, keep & (place < size))
    if fill is not None:
        count = selected_count(plan_ptr, groups, width)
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
    """Unravel each kept position into row `place` of what `empty_indices` made."""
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
