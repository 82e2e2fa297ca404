"""Copy the selected elements out, in order, with the kernel that suits the tensor and the count."""

from __future__ import annotations

import math
from functools import partial
from typing import Callable, NamedTuple

from torch import Tensor

from ..._checks.values import Scalar
from ..._runtime import Run, resizable
from ..._runtime.devices import caches, contiguous_strides, empty_beside
from ..._runtime.launch import Launch
from ..primitives.layout import Dims, is_aligned, layout_of
from ..primitives.matrix import transposed_cut
from ..primitives.payload import Fills, as_parts, fill_parts
from ..primitives.rows import power_of_two
from ..tuning import Prefetch, SelectedTiles, Sparse
from .take_elements import bind_elements
from .take_sparse import bind_sparse
from .take_tiles import bind_tiles
from .tiles import Cut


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
    dense = _dense(data, flag_width, planes, side, fill_parts(fill, dtype))
    bind, is_exact, l2 = dense.bind, fill is None and not side, caches(x).l2
    least_prefetched, most_prefetched = l2 * Prefetch.LEAST_INPUT_L2, l2 * Prefetch.MOST_INPUT_L2

    def copy(launch: Launch | None, x: Tensor, bits: Tensor, size: int = size or 0) -> Tensor:
        if plane_shape:
            out = empty(shape := (*plane_shape, size, *row_shape), contiguous_strides(shape), dtype)
        else:
            out = empty((size, *row_shape), strides, dtype)
        if launch and size:
            launch(x, bits, out)
        return out

    def fit(x: Tensor, bits: Tensor) -> Run:
        n = x.numel() * parts
        room = n // (planes or 1) if size is None else size * row
        launch = bind(n, room) if room and planes else None
        is_large = n >= Sparse.MIN_ELEMENTS or x.nbytes >= least_prefetched
        if is_large and is_exact and launch:
            return fit_large(launch, n, room, x.nbytes)
        return partial(copy, launch)

    def fit_large(launch: Launch, n: int, room: int, nbytes: int) -> Run:
        sparse_below = n // (planes * row * dense.one_in) if n >= Sparse.MIN_ELEMENTS else 0
        sparse: dict[int, Launch] = {}  # by the most true flags that each serves

        def run(x: Tensor, bits: Tensor, size: int = size or 0) -> Tensor:
            if not width <= size < sparse_below:
                return copy(launch, x, bits, size)
            if (most := min(power_of_two(size // width), room // flag_width)) not in sparse:
                sparse[most] = bind_sparse(as_parts(x)[0], flag_width, planes, most) or launch
            return copy(sparse[most], x, bits, size)

        if size is None and dense.prefetches and least_prefetched <= nbytes < most_prefetched:
            first_tiles = bind(n, room)
            first_tiles.programs = int(launch.programs * l2 * Prefetch.READ_L2 / nbytes) or 1
            run.prefetch = lambda x, bits: first_tiles(x, bits, None)  # type: ignore[attr-defined]
        return run

    return resizable(fit, x, bits)


class _Dense(NamedTuple):
    """The kernel that visits every flag.

    Attributes:
        bind: takes the number of elements, and the room of a plane.
        one_in: with less than one flag in so many true, a search is faster.
        prefetches: it is bound by memory, so that reading ahead helps.
    """

    bind: Callable[[int, int], Launch]
    one_in: int = 1
    prefetches: bool = False


def _dense(x: Tensor, width: int, planes: int, side: str | None, fills: Fills) -> _Dense:
    shape, strides, itemsize = x.shape, x.stride(), x.itemsize
    if not x.numel():  # there is only padding, which needs no planes
        nothing = Cut.of((1,), (1,), itemsize, 1, 1, None)
        return _Dense(lambda _, room: bind_tiles(nothing, False, 1, fills, 0, planes * room))
    if width == planes == 1 and side != "right" and not transposed_cut(shape, strides, itemsize):
        bind = partial(bind_elements, layout_of(x), itemsize, fills[0])
        return _Dense(bind, Sparse.ELEMENTS_BELOW, prefetches=True)
    cut = Cut.of(shape, strides, itemsize, width, planes, side)
    in_rows = width >= SelectedTiles.NARROW_BELOW and not cut.transposed
    return _Dense(
        partial(bind_tiles, cut, is_aligned(x), planes, fills),
        Sparse.ROWS_BELOW if in_rows else Sparse.TILES_BELOW,
        prefetches=cut.row_is != "other",
    )
