"""Copy the selected elements out, in order, with the kernel that suits the tensor and the count."""

from __future__ import annotations

import math

from torch import Tensor

from ..._checks.selection import Side
from ..._checks.values import Scalar
from ..._runtime import Run, Sizes, later
from ..._runtime.devices import empty_beside
from ..._runtime.launch import Launch
from ..._symbolic import contiguous_strides
from ..primitives.layout import Dims, is_aligned, layout_of
from ..primitives.matrix import transposed_cut
from ..primitives.payload import Fills, as_parts, fill_parts
from .take_elements import bind_elements
from .take_sparse import bind_sparse
from .take_tiles import bind_tiles
from .tiles import Cut
from .tuning import SelectedTiles, Sparse


def prepare_take(
    x: Tensor,
    bits: Tensor,
    width: int,
    size: int | None,
    fill: Scalar | None,
    row_shape: Dims,
    plane_shape: Dims,
    side: Side | None,
) -> Run[..., Tensor]:
    """Return `size` rows for each plane: the selected ones, and rows of `fill` for the rest.

    `fill` is None for an exact result, which needs no padding. If `size` is None, `run` takes the
    count as its last argument.
    """
    dtype, empty, (data, parts) = x.dtype, empty_beside(x), as_parts(x)
    n, planes, row = data.numel(), math.prod(plane_shape), math.prod(row_shape) * parts
    # The most elements that a plane of the result can have.
    room = n // (planes or 1) if size is None else size * row
    flag_width = width * row
    dense, search, sparse_below = None, None, 0
    if room and planes:
        dense, one_in = _bind_dense(data, flag_width, planes, side, fill_parts(fill, dtype), room)
        if fill is None and not side and n >= Sparse.MIN_ELEMENTS:
            search = bind_sparse(data, flag_width, planes, most=room // flag_width)
            sparse_below = n // (planes * row * one_in)

    searched = later((width, sparse_below))
    result = later((plane_shape, size, row_shape, contiguous_strides((1, *row_shape))))

    def run(sizes: Sizes, x: Tensor, bits: Tensor, count: int | None = None) -> Tensor:
        plane_shape, size, row_shape, strides = result(sizes)
        rows = size or count or 0
        shape = (*plane_shape, rows, *row_shape)
        out = empty(shape, contiguous_strides(shape) if plane_shape else strides, dtype)
        if search:
            width, sparse_below = searched(sizes)
            if width <= rows < sparse_below:
                search(sizes, x, bits, out, rows // width)
                return out
        if dense and rows:
            dense(sizes, x, bits, out)
        return out

    return run


def _bind_dense(
    x: Tensor, width: int, planes: int, side: Side | None, fills: Fills, room: int
) -> tuple[Launch, int]:
    """Return the launch that visits every flag, and a threshold `one_in`.

    If fewer than one flag in `one_in` is true, `bind_sparse`'s search is faster than that launch.
    """
    shape, strides, itemsize, n = x.shape, x.stride(), x.itemsize, x.numel()
    if not n:  # The result is all padding, so it can be filled as a single plane.
        nothing = Cut.of((1,), (1,), itemsize, 1, 1, None)
        return bind_tiles(nothing, False, 1, fills, 0, planes * room), 1
    if width == planes == 1 and side != "right" and not transposed_cut(shape, strides, itemsize):
        return bind_elements(layout_of(x), itemsize, fills[0], n, room), Sparse.ELEMENTS_BELOW
    cut = Cut.of(shape, strides, itemsize, width, planes, side)
    in_rows = width >= SelectedTiles.NARROW_BELOW and not cut.transposed
    one_in = Sparse.ROWS_BELOW if in_rows else Sparse.TILES_BELOW
    return bind_tiles(cut, is_aligned(x), planes, fills, n, room), one_in
