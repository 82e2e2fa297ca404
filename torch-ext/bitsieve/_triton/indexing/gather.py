"""Gather: choosing a kernel, and the kernels that pick single elements.

    direct    Each lane loads one index, and the element that it names.
    planes    Leading dims share the index, so one load of it serves several planes. A plane is all
              the data at one position of those dims.
    staged    A program copies a whole line to shared memory, and picks from it there.

`gather_rows.py` and `gather_slabs.py` have the other kernels.
"""

from __future__ import annotations

import math

import torch
import triton
import triton.language as tl
from torch import Tensor

from ..._checks.values import Scalar
from ..._runtime import INTERPRETED, Run, Sizes, allocator, pinned
from ..._runtime.devices import caches
from ..._runtime.launch import Launch, into, kernel
from ..primitives.layout import fold, narrow, offsets, paired_offsets
from ..primitives.payload import by_parts, complex_fill, fill_bits
from ..primitives.rows import lanes_up_to, power_of_two, tiles
from .gather_rows import bind_rows
from .gather_slabs import bind_slabs
from .tuning import DirectGather, PlaneGather, RowGather, StagedGather
from .walk import Geometry, Rows, Walk, check_range, load_index, positions, store_picked, targets


def prepare_gather(
    x: Tensor, index: Tensor, dim: int, fill: Scalar | None, sparse_grad: bool = False
) -> Run[[Tensor, Tensor], Tensor]:
    """It ignores `sparse_grad`, which only the operator's backward needs."""
    if x.dtype is torch.complex128:
        return by_parts(prepare_gather, x, index, dim, complex_fill(fill))
    return into(bind_gather(x, index, dim, fill), allocator(x, index.shape, x.dtype))


def bind_gather(
    x: Tensor, index: Tensor, dim: int, fill: Scalar | None
) -> Run[[Tensor, Tensor, Tensor], None]:
    """Return `run(sizes, x, index, out)`. Elements have up to 8 bytes, and `out` is contiguous."""
    if 0 in index.shape:
        return lambda *_: None
    geometry = Geometry(
        caches(x), x.shape, x.stride(), x.itemsize, dim, index.shape, index.stride()
    )
    rows, bits = _rows_or_elements(geometry), fill_bits(fill, x.dtype)
    walk = rows.walk
    if rows.width > 1:
        launch = bind_rows(index, geometry, rows, bits)
    elif 0 in index.stride() and (plane_dims := geometry.planes()):
        launch = _bind_planes(geometry, plane_dims, bits) or _bind_elements(geometry, walk, bits)
    else:
        launch = bind_slabs(x, geometry, walk, bits) or _bind_elements(geometry, walk, bits)

    def check_then_launch(sizes: Sizes, x: Tensor, index: Tensor, out: Tensor) -> None:
        check_range(index, x, dim)
        launch(sizes, x, index, out)

    return check_then_launch if INTERPRETED and fill is None else launch


def _rows_or_elements(geometry: Geometry) -> Rows:
    """Return whole rows if it pays to copy those, and otherwise rows of one element."""
    narrowest = RowGather.MIN_BYTES // geometry.itemsize
    if geometry.inner >= narrowest and 0 in geometry.index_strides:
        rows = geometry.rows()
        is_scalar = rows.factor == 1 and geometry.itemsize == 8
        is_wasteful = is_scalar and rows.width < power_of_two(rows.width) * RowGather.MIN_FILL
        if rows.width >= narrowest and not is_wasteful:
            return rows
    return Rows(geometry.walk(), 1)


def _bind_elements(geometry: Geometry, walk: Walk, fill: int | None) -> Launch:
    (n, index_layout, line_layout, stride, size), itemsize = walk, geometry.itemsize
    tiling = DirectGather.PLAIN
    if len(index_layout) > 3 or len(line_layout) > 3:  # An offset takes more than one division.
        tiling = DirectGather.DIVIDING
    reuses_long_lines = (
        size > StagedGather.ABOVE
        and stride == geometry.inner == 1
        and geometry.index_shape[geometry.dim] >= size * StagedGather.MIN_USE
        and n >= size * StagedGather.MIN_LINES
    )
    if reuses_long_lines:
        if size * itemsize <= StagedGather.MAX_BYTES:
            return _bind_staged(geometry, walk, fill)
        if size * itemsize <= geometry.caches.l1:
            tiling = DirectGather.FROM_L1
    tile, warps = tiling
    programs, inner, panel = geometry.tiling(n, tile)
    return _gather_direct.bind(
        programs, warps, fill=fill, **walk.arguments(), inner=inner, PANEL=panel, TILE=tile
    )


def _bind_planes(geometry: Geometry, dims: int, fill: int | None) -> Launch | None:
    """Bind the kernel for an index that the first `dims` dims share, or return None.

    It pays only if L1 can hold all the planes that one SM reads at a time.
    """
    shape, tile = geometry.index_shape, PlaneGather.TILE
    planes, walk = math.prod(shape[:dims]), geometry.walk(dims)
    together, across = lanes_up_to(PlaneGather.PLANES, planes), tiles(walk.n, tile)
    on_one_sm = together * min(tiles(PlaneGather.GPU_PROGRAMS, across), PlaneGather.SM_PROGRAMS)
    plane_bytes = walk.size * max(walk.stride, walk.n // shape[geometry.dim]) * geometry.itemsize
    if (
        planes == 1
        or 2 * walk.n < tile
        or min(on_one_sm, planes) * plane_bytes > geometry.caches.l1
    ):
        return None
    return _gather_planes.bind(
        across * tiles(planes, together),
        fill=fill,
        **walk.arguments(),
        planes=planes,
        plane_layout=fold(shape[:dims], geometry.strides),
        PLANES=together,
        TILE=tile,
    )


def _bind_staged(geometry: Geometry, walk: Walk, fill: int | None) -> Launch:
    dim, line = geometry.dim, pinned(power_of_two(walk.size))
    outer, taken = geometry.index_shape[:dim], geometry.index_shape[dim]
    tile, warps = StagedGather.SHORT.get(line, StagedGather.LONG)
    segment = StagedGather.SEGMENT_LINES * line
    if walk.n < segment * StagedGather.MIN_LINES:
        segment = line
    segments = tiles(taken, segment)
    return _gather_staged.bind(
        walk.n // taken * segments,
        warps,
        fill=fill,
        line_layout=fold(outer, geometry.strides),
        size=walk.size,
        index_line_layout=fold(outer, geometry.index_strides),
        index_stride=geometry.index_strides[dim],
        taken=taken,
        segments=segments,
        LINE=line,
        SEGMENT=segment,
        TILE=tile,
    )


@kernel(pointers=3, unspecialized="fill size", asserts=True)
def _gather_direct(
    x_ptr: tl.tensor,
    index_ptr: tl.tensor,
    out_ptr: tl.tensor,
    fill: tl.tensor,
    n: tl.tensor,
    index_layout: tl.tuple,
    line_layout: tl.tuple,
    stride: tl.tensor,
    size: tl.tensor,
    inner: tl.tensor,
    PANEL: tl.constexpr,
    TILE: tl.constexpr,
) -> None:
    """Each lane loads one index, and the element that it names."""
    position, inside, is_whole = positions(tl.program_id(0), n, inner, PANEL, TILE)
    at, line = paired_offsets(position, index_layout, line_layout)
    index_ptr, line_ptr = index_ptr + at, x_ptr + line
    # Only edge tiles are masked, so that the others are vectorised whatever the sizes are.
    if is_whole:
        everywhere = tl.full((TILE,), 1, tl.int1)
        _pick(line_ptr, stride, size, index_ptr, out_ptr + position, everywhere, fill)
    else:
        _pick(line_ptr, stride, size, index_ptr, out_ptr + position, inside, fill)


@triton.jit
def _pick(
    line_ptr: tl.tensor,
    stride: tl.tensor,
    size: tl.tensor,
    index_ptr: tl.tensor,
    out_ptr: tl.tensor,
    inside: tl.tensor,
    fill: tl.tensor,
) -> None:
    index, valid = load_index(index_ptr, inside, size)
    store_picked(
        out_ptr, tl.load(line_ptr + index.to(tl.int64) * stride, valid), inside, valid, fill
    )


@kernel(pointers=3, unspecialized="fill size planes", asserts=True)
def _gather_planes(
    x_ptr: tl.tensor,
    index_ptr: tl.tensor,
    out_ptr: tl.tensor,
    fill: tl.tensor,
    n: tl.tensor,
    index_layout: tl.tuple,
    line_layout: tl.tuple,
    stride: tl.tensor,
    size: tl.tensor,
    planes: tl.tensor,
    plane_layout: tl.tuple,
    PLANES: tl.constexpr,
    TILE: tl.constexpr,
) -> None:
    """Work out a tile's offsets once, and use them in several planes. Each gives `n` results."""
    across = ((n - 1) // TILE + 1).to(tl.int32)
    position, inside, _ = positions(tl.program_id(0) % across, n, 1, 0, TILE)
    source, valid = targets(index_ptr, position, inside, (index_layout, line_layout, stride, size))
    plane = narrow(tl.program_id(0) // across, planes) * PLANES + tl.arange(0, PLANES)[None, :]
    x_ptr += source[:, None] + offsets(plane, plane_layout)
    value = tl.load(x_ptr, valid[:, None] & (plane < planes))
    out_ptr += position[:, None] + plane.to(tl.int64) * n
    store_picked(out_ptr, value, inside[:, None] & (plane < planes), valid[:, None], fill)


@kernel(pointers=3, unspecialized="fill segments", asserts=True)
def _gather_staged(
    x_ptr: tl.tensor,
    index_ptr: tl.tensor,
    out_ptr: tl.tensor,
    fill: tl.tensor,
    line_layout: tl.tuple,
    size: tl.tensor,
    index_line_layout: tl.tuple,
    index_stride: tl.tensor,
    taken: tl.tensor,
    segments: tl.tensor,
    LINE: tl.constexpr,
    SEGMENT: tl.constexpr,
    TILE: tl.constexpr,
) -> None:
    """Load a whole line into shared memory, and pick from it for `SEGMENT` of its indices."""
    line, segment = tl.program_id(0) // segments, tl.program_id(0) % segments
    column = tl.arange(0, LINE)
    staged = tl.load(x_ptr + offsets(line, line_layout) + column, column < size)
    index_ptr += offsets(line, index_line_layout)
    out_ptr += line.to(tl.int64) * taken

    first = segment.to(tl.int64) * SEGMENT
    stop = tl.minimum(first + SEGMENT, taken)
    while first < stop:
        at = tl.multiple_of(first, TILE) + tl.arange(0, TILE)
        inside = at < taken
        index, valid = load_index(index_ptr + at * index_stride, inside, size)
        value = tl.gather(staged, tl.where(valid, index, 0).to(tl.int32), 0)
        store_picked(out_ptr + at, value, inside, valid, fill)
        first += TILE
