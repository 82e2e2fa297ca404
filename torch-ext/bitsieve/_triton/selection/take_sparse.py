"""`take` for a small, exact result. Each of its rows searches the ranked bits for its flag."""

from __future__ import annotations

import math

import triton.language as tl
from torch import Tensor

from ..._runtime import Run, Sizes, later
from ..._runtime.launch import kernel
from ..primitives.layout import divide, is_aligned, known_multiple
from ..primitives.matrix import Matrix
from ..primitives.rows import lanes_up_to, matrix_tiles
from .ranked import find, groups_for, selected_count
from .tiles import Form, addresses, dims_before, this_tile
from .tuning import Sparse


def bind_sparse(
    x: Tensor, width: int, planes: int, most: int
) -> Run[[Tensor, Tensor, Tensor, int], None] | None:
    """Return `run(sizes, x, bits, out, true_flags)`, where `true_flags` is at most `most`.

    Return None if the `width` elements under a flag are not whole dims of `x`.
    """
    dims = dims_before(x.shape, width)
    if math.prod(x.shape[dims:]) != width:
        return None
    row_layout, column_layout, factor = Matrix.cut(x.shape, x.stride(), dims, 16)
    tile = Sparse.TILE * (min(factor, 16 // x.itemsize) if is_aligned(x) else 1)
    columns, flags = lanes_up_to(tile, width), x.numel() // (planes * width)
    rows, wide = tile // columns, x.numel() + tile >= 2**31
    launch = _take_sparse.bind(
        0,
        row_layout=row_layout,
        column_layout=column_layout,
        width=width,
        planes=planes,
        flags=flags,
        groups=groups_for(flags),
        most=most,
        FORM=Form(rows, columns, "flag", False, factor, factor, None, wide),
    )
    planes_and_width = later((planes, width))

    def run(sizes: Sizes, x: Tensor, bits: Tensor, out: Tensor, true_flags: int) -> None:
        planes, width = planes_and_width(sizes)
        programs = matrix_tiles(planes * true_flags, width, rows, columns)
        launch(sizes, x, bits, out, programs=programs)

    return run


@kernel(pointers=3, unspecialized="planes flags groups most")
def _take_sparse(
    x_ptr: tl.tensor,
    bits_ptr: tl.tensor,
    out_ptr: tl.tensor,
    row_layout: tl.tuple,
    column_layout: tl.tuple,
    width: tl.tensor,
    planes: tl.tensor,
    flags: tl.tensor,
    groups: tl.tensor,
    most: tl.tensor,
    FORM: tl.constexpr,
) -> None:
    """Write a tile of the result, whose rows are each plane's selected ones in turn."""
    width = known_multiple(width, FORM.vector)
    first_row, row, column = this_tile(width, FORM.rows, FORM.columns, FORM.wide)
    count = tl.minimum(selected_count(bits_ptr, groups, 1), most).to(row.dtype)
    if first_row < planes * count:
        inside = (row < planes * count) & (column < width)
        row = tl.minimum(row, planes * count - 1)
        plane = divide(row, count)
        source_row = plane * flags + find(bits_ptr, groups, row - plane * count)
        pointer = addresses(x_ptr, row_layout, column_layout, source_row, column, FORM, True)
        tl.store(out_ptr + row * width + column, tl.load(pointer, inside), inside)
