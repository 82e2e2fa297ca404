"""Gathering down the columns of a huge input, from copies of a few columns at a time.

The reads of a panel (a few neighbouring columns) are spread over all of the input's pages. Past a
few hundred MiB of those, each read waits for its address to be translated. A slab is a contiguous
copy of one or more panels, so it lies on few pages.
"""

from __future__ import annotations

import triton.language as tl
from torch import Tensor

from ..._runtime import Run, Sizes, allocator, pinned
from ..._runtime.launch import kernel
from ..primitives.layout import fold, offsets
from ..primitives.rows import row_tile, row_tiling, tiles
from .tuning import DirectGather, Slabs
from .walk import Geometry, Walk, load_index, positions, store_picked


def bind_slabs(
    like: Tensor, geometry: Geometry, walk: Walk, fill: int | None
) -> Run[[Tensor, Tensor, Tensor], None] | None:
    """Return `run(sizes, x, index, out)`, or None if the copies would not pay."""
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
    for slab in range(pinned(tiles(inner, width))):
        left = slab * width
        here = min(width, inner - left)
        copy = _copy_slab.bind(
            programs,
            column_layout=columns,
            stride=walk.stride,
            size=size,
            left=left,
            here=here,
            width=width,
            COLUMNS=tile_columns,
            TILE=Slabs.TILE,
        )
        gather = _gather_slab.bind(
            down * tiles(here, panel),
            warps,
            index_layout=walk.index_layout,
            fill=fill,
            n=walk.n,
            size=size,
            inner=inner,
            down=down,
            first_panel=left // panel,
            width=width,
            PANEL=panel,
            TILE=tile,
        )
        steps.append((copy, gather))
    new_slab = allocator(like, (size * width,), like.dtype)

    def run(sizes: Sizes, x: Tensor, index: Tensor, out: Tensor) -> None:
        slab = new_slab(sizes)
        for copy, gather in steps:
            copy(sizes, x, slab)
            gather(sizes, slab, index, out)

    return run


@kernel(pointers=2, unspecialized="size left here")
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
    """Copy `here` columns, starting at column `left`, into a slab whose rows have `width`."""
    row, column = row_tile(width, COLUMNS, TILE)
    inside = (row < size) & (column < here)
    x_ptr += row * stride + offsets(left + column, column_layout)
    value = tl.load(x_ptr, inside, eviction_policy="evict_first")
    tl.store(slab_ptr + row * width + column, value, inside)


@kernel(pointers=3, unspecialized="fill size down first_panel", asserts=True)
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
    """Gather from a slab, with one lane for each index and `down` programs for each panel."""
    position, inside, _ = positions(first_panel * down + tl.program_id(0), n, inner, PANEL, TILE)
    index, valid = load_index(index_ptr + offsets(position, index_layout), inside, size)
    column = tl.program_id(0) // down * PANEL + tl.arange(0, TILE) % PANEL
    value = tl.load(slab_ptr + index.to(tl.int32) * width + column, valid)
    store_picked(out_ptr + position, value, inside, valid, fill)
