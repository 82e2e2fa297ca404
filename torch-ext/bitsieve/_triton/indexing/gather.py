"""Gather: choosing a path, and the paths that pick single elements."""

from __future__ import annotations

import math

import torch
import triton
import triton.language as tl
from torch import Tensor

from ..._checks.values import Scalar
from ..._runtime import INTERPRETED, Run, resizable
from ..._runtime.devices import caches, contiguous_strides, empty_beside
from ..._runtime.launch import Launch, kernel
from ..primitives.layout import fold, narrow, offsets, paired_offsets
from ..primitives.payload import by_parts, complex_fill, fill_bits
from ..primitives.rows import power_of_two, tiles
from ..tuning import DirectGather, PlaneGather, RowGather, StagedGather
from .gather_rows import bind_rows
from .gather_slabs import bind_slabs
from .walk import Geometry, Rows, Walk, check_range, load_index, positions, store_picked, targets


def prepare_gather(x: Tensor, index: Tensor, dim: int, fill: Scalar | None, *_: bool) -> Run:
    """Up to 8 bytes an element, `run` also takes a contiguous `out` with memory of its own."""
    dtype = x.dtype
    if dtype is torch.complex128:
        return by_parts(prepare_gather, x, index, dim, complex_fill(fill))
    empty, out_strides = empty_beside(x), contiguous_strides(index.shape)
    if 0 in index.shape:
        return lambda x, index, *_: empty(tuple(index.shape), out_strides, dtype)
    strides, itemsize, bits = x.stride(), dtype.itemsize, fill_bits(fill, dtype)
    index_strides, gpu = index.stride(), caches(x)
    geometry = Geometry(gpu, x.shape, strides, itemsize, dim, index.shape, index_strides)
    walk, width, column_layout, factor = _rows_or_elements(geometry)
    plane_dims = geometry.planes() if 0 in index_strides else 0
    lines = walk.index_layout, walk.line_layout, walk.stride

    def fit(x: Tensor, index: Tensor) -> Run:
        shape = tuple(index.shape)
        sized = Geometry(gpu, x.shape, strides, itemsize, dim, shape, index_strides)
        walk = Walk(index.numel() // width, *lines, sized.size)
        if width > 1:
            launch = bind_rows(index, sized, Rows(walk, width, column_layout, factor), bits)
        elif plane_dims:
            launch = _bind_planes(sized, plane_dims, bits) or _bind_elements(sized, walk, bits)
        else:
            launch = bind_slabs(sized, walk, bits) or _bind_elements(sized, walk, bits)

        def run(x: Tensor, index: Tensor, out: Tensor | None = None) -> Tensor:
            if INTERPRETED and fill is None:
                check_range(index, dim, walk.size)
            if out is None:
                out = empty(shape, out_strides, dtype)
            launch(x, index, out)
            return out

        return run

    return resizable(fit, x, index)


def _rows_or_elements(geometry: Geometry) -> Rows:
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
    if len(index_layout) > 3 or len(line_layout) > 3:  # more than one division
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
    return _gather_direct.bind(programs, (fill, *walk, inner), (panel, tile), warps)


def _bind_planes(geometry: Geometry, dims: int, fill: int | None) -> Launch | None:
    """Where the first `dims` dims share the index, if L1 can hold the planes that an SM reads."""
    shape, tile = geometry.index_shape, PlaneGather.TILE
    planes, walk = math.prod(shape[:dims]), geometry.walk(dims)
    together, across = min(power_of_two(planes), PlaneGather.PLANES), tiles(walk.n, tile)
    on_one_sm = together * min(tiles(PlaneGather.GPU_PROGRAMS, across), PlaneGather.SM_PROGRAMS)
    plane_bytes = walk.size * max(walk.stride, walk.n // shape[geometry.dim]) * geometry.itemsize
    if (
        planes == 1
        or 2 * walk.n < tile
        or min(on_one_sm, planes) * plane_bytes > geometry.caches.l1
    ):
        return None
    programs = across * tiles(planes, together)
    scalars = fill, *walk, planes, fold(shape[:dims], geometry.strides)
    return _gather_planes.bind(programs, scalars, (together, tile))


def _bind_staged(geometry: Geometry, walk: Walk, fill: int | None) -> Launch:
    dim, line = geometry.dim, power_of_two(walk.size)
    outer, taken = geometry.index_shape[:dim], geometry.index_shape[dim]
    tile, warps = StagedGather.SHORT.get(line, StagedGather.LONG)
    segment = StagedGather.SEGMENT_LINES * line
    if walk.n < segment * StagedGather.MIN_LINES:
        segment = line
    segments = tiles(taken, segment)
    lines = fold(outer, geometry.strides), walk.size
    indices = fold(outer, geometry.index_strides), geometry.index_strides[dim], taken
    scalars = fill, *lines, *indices, segments
    return _gather_staged.bind(walk.n // taken * segments, scalars, (line, segment, tile), warps)


@kernel(unspecialized="fill size", asserts=True)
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
    """One lane to each index."""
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


@kernel(unspecialized="fill size planes", asserts=True)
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
    """Work out a tile's offsets once, and pick at them from several planes of `n` results."""
    across = ((n - 1) // TILE + 1).to(tl.int32)
    position, inside, _ = positions(tl.program_id(0) % across, n, 1, 0, TILE)
    source, valid = targets(index_ptr, position, inside, (index_layout, line_layout, stride, size))
    plane = narrow(tl.program_id(0) // across, planes) * PLANES + tl.arange(0, PLANES)[None, :]
    x_ptr += source[:, None] + offsets(plane, plane_layout)
    value = tl.load(x_ptr, valid[:, None] & (plane < planes))
    out_ptr += position[:, None] + plane.to(tl.int64) * n
    store_picked(out_ptr, value, inside[:, None] & (plane < planes), valid[:, None], fill)


@kernel(unspecialized="fill segments", asserts=True)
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
    """Load a whole line, and pick from it in shared memory for one segment of its indices."""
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
