"""Gathering down the columns of a huge input, from copies of a few columns at a time.

A panel's reads are spread over all of the input's pages. Past a few hundred MiB of those, each read
waits for its address to be translated. A slab of columns, copied together, lies on a few pages.
"""

from __future__ import annotations

import triton.language as tl
from torch import Tensor

from ..._runtime import Run
from ..._runtime.devices import empty_beside
from ..._runtime.launch import kernel
from ..primitives.layout import fold, offsets
from ..primitives.rows import row_tile, row_tiling, tiles
from ..tuning import DirectGather, Slabs
from .walk import Geometry, Walk, load_index, positions, store_picked


def bind_slabs(geometry: Geometry, walk: Walk, fill: int | None) -> Run | None:
    """`run(x, index, out)`, if the copies pay."""
    size, dim, itemsize = walk.size, geometry.dim, geometry.itemsize
    if size * walk.stride * itemsize < Slabs.FROM_BYTES:
        return None
    tile, warps = DirectGather.PLAIN
    _, inner, panel = geometry.tiling(walk.n, tile)
    taken = geometry.index_shape[dim]
    if not panel or walk.n != taken * inner or taken < size * Slabs.MIN_USE:
        return None
    if not (width := geometry.caches.of_l2(Slabs.SLAB_L2) // (size * itemsize * panel) * panel):
        return None

    columns = fold(geometry.index_shape[dim + 1 :], geometry.strides[dim + 1 :])
    programs, tile_columns = row_tiling(size * width, width, Slabs.TILE)
    down, steps = tiles(taken, tile // panel), []
    for left in range(0, inner, width):
        here = min(width, inner - left)
        source = columns, walk.stride, size, left, here, width
        copy = _copy_slab.bind(programs, source, (tile_columns, Slabs.TILE))
        scalars = walk.index_layout, fill, walk.n, size, inner, down, left // panel, width
        gather = _gather_slab.bind(down * tiles(here, panel), scalars, (panel, tile), warps)
        steps.append((copy, gather))

    def run(x: Tensor, index: Tensor, out: Tensor) -> None:
        slab = empty_beside(x)((size * width,), (1,), x.dtype)
        for copy, gather in steps:
            copy(x, slab)
            gather(slab, index, out)

    return run


@kernel(unspecialized="size left here")
def _copy_slab(
    x_ptr: tl.tensor,
    slab_ptr: tl.tensor,
    column_layout: tl.tuple,
    stride: tl.tensor,
    size: tl.tensor,
    left: tl.tensor,
    here: tl.tensor,
    width: tl.tensor,
    COLUMNS: tl.constexpr,
    TILE: tl.constexpr,
) -> None:
    """Copy the `here` columns from `left` on, into rows of `width`."""
    row, column = row_tile(width, COLUMNS, TILE)
    inside = (row < size) & (column < here)
    x_ptr += row * stride + offsets(left + column, column_layout)
    value = tl.load(x_ptr, inside, eviction_policy="evict_first")
    tl.store(slab_ptr + row * width + column, value, inside)


@kernel(unspecialized="fill size down first_panel", asserts=True)
def _gather_slab(
    slab_ptr: tl.tensor,
    index_ptr: tl.tensor,
    out_ptr: tl.tensor,
    index_layout: tl.tuple,
    fill: tl.tensor,
    n: tl.tensor,
    size: tl.tensor,
    inner: tl.tensor,
    down: tl.tensor,
    first_panel: tl.tensor,
    width: tl.tensor,
    PANEL: tl.constexpr,
    TILE: tl.constexpr,
) -> None:
    """Go `down` each of the slab's panels, with one lane to each index."""
    position, inside, _ = positions(first_panel * down + tl.program_id(0), n, inner, PANEL, TILE)
    index, valid = load_index(index_ptr + offsets(position, index_layout), inside, size)
    column = tl.program_id(0) // down * PANEL + tl.arange(0, TILE) % PANEL
    value = tl.load(slab_ptr + index.to(tl.int32) * width + column, valid)
    store_picked(out_ptr + position, value, inside, valid, fill)
