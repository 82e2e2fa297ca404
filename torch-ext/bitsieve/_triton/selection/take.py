"""Copy the selected elements out, in order, with the kernel that suits the tensor and the count."""

from __future__ import annotations

import functools
import math
from typing import Callable

from torch import Tensor

from ..._checks.values import Scalar
from ..._runtime import Run, resizable
from ..._runtime.devices import contiguous_strides, empty_beside
from ..._runtime.launch import Launch
from ..primitives.layout import Dims, is_aligned, layout_of
from ..primitives.matrix import Matrix, transposed_cut
from ..primitives.payload import Fills, as_parts, fill_parts
from ..primitives.rows import power_of_two
from ..tuning import Prefetch, SelectedTiles, Sparse
from .take_elements import bind_elements
from .take_sparse import bind_sparse
from .take_tiles import bind_tiles
from .tiles import Cut, dims_before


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

    With no `size`, each run is told how many are selected. Until that is known, its `prefetch`,
    if it has one, can start on the reading.
    """
    dtype, empty, (data, parts) = x.dtype, empty_beside(x), as_parts(x)
    planes, row = math.prod(plane_shape), math.prod(row_shape) * parts
    strides, flag_width = contiguous_strides((1, *row_shape)), width * row
    bind_dense, one_in = _dense_binder(data, flag_width, planes, side, fill_parts(fill, dtype))

    def fit(x: Tensor, bits: Tensor) -> Run:
        n = x.numel() * parts
        room = n // (planes or 1) if size is None else size * row
        dense = bind_dense(n, room) if room and planes else None
        may_search = fill is None and not side and n >= Sparse.MIN_ELEMENTS
        sparse_below = n // (planes * row * one_in) if may_search else 0
        sparse: dict[int, Launch | None] = {}

        def run(x: Tensor, bits: Tensor, size: int = size or 0) -> Tensor:
            shape, launch = (*plane_shape, size, *row_shape), dense
            out = empty(shape, contiguous_strides(shape) if plane_shape else strides, dtype)
            if width <= size < sparse_below:
                most = min(power_of_two(size // width), room // flag_width)
                if most not in sparse:
                    sparse[most] = _bind_sparse(as_parts(x)[0], flag_width, planes, most)
                launch = sparse[most] or dense
            if launch and size:
                launch(x, bits, out)
            return out

        if dense and size is None and x.nbytes in Prefetch.INPUT_BYTES:
            first_tiles = bind_dense(n, room)
            first_tiles.programs = dense.programs * Prefetch.BYTES // x.nbytes or 1
            run.prefetch = lambda x, bits: first_tiles(x, bits, None)  # type: ignore[attr-defined]
        return run

    return resizable(fit, x, bits)


def _dense_binder(
    x: Tensor, width: int, planes: int, side: str | None, fills: Fills
) -> tuple[Callable[[int, int], Launch], int]:
    """Return `bind(n, room)`, and of how many flags one must be true for it to beat a search."""
    shape, strides, itemsize = x.shape, x.stride(), x.itemsize
    if not x.numel():  # there is only padding, which needs no planes
        nothing = Cut.of((1,), (1,), itemsize, 1, 1, None)
        return lambda _, room: bind_tiles(nothing, False, 1, fills, 0, planes * room), 1
    if width == planes == 1 and side != "right" and not transposed_cut(shape, strides, itemsize):
        bind = functools.partial(bind_elements, layout_of(x), itemsize, fills[0])
        return bind, Sparse.ELEMENTS_BELOW
    cut = Cut.of(shape, strides, itemsize, width, planes, side)
    in_rows = width >= SelectedTiles.NARROW_BELOW and not cut.transposed
    bind = functools.partial(bind_tiles, cut, is_aligned(x), planes, fills)
    return bind, Sparse.ROWS_BELOW if in_rows else Sparse.TILES_BELOW


def _bind_sparse(x: Tensor, width: int, planes: int, most: int) -> Launch | None:
    """None if a flag's elements are not whole dims."""
    dims = dims_before(x.shape, width)
    if x.shape[dims:].numel() != width:
        return None
    matrix = Matrix.cut(x.shape, x.stride(), dims, 16)
    per_load = min(matrix.factor, 16 // x.itemsize) if is_aligned(x) else 1
    return bind_sparse(matrix, per_load, width, planes, x.numel() // (planes * width), most)
