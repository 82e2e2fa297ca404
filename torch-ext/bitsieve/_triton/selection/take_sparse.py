"""`take` for an exact result that is small: each of its rows searches for its flag."""

from __future__ import annotations

import triton.language as tl
from torch import Tensor

from ..._runtime.launch import Launch, kernel
from ..primitives.layout import divide, is_aligned, known_multiple
from ..primitives.matrix import Matrix
from ..primitives.rows import row_tiling
from ..tuning import Sparse
from .ranked import find, groups_for, selected_count
from .tiles import Form, addresses, dims_before, this_tile


def bind_sparse(x: Tensor, width: int, planes: int, most: int) -> Launch | None:
    """For up to `most` true flags. None if a flag's elements are not whole dims of `x`."""
    dims = dims_before(x.shape, width)
    if x.shape[dims:].numel() != width:
        return None
    matrix, flags = Matrix.cut(x.shape, x.stride(), dims, 16), x.numel() // (planes * width)
    tile = Sparse.TILE * (min(matrix.factor, 16 // x.itemsize) if is_aligned(x) else 1)
    programs, columns = row_tiling(planes * most * width, width, tile)
    wide, factor = x.numel() + tile >= 2**31, matrix.factor
    form = Form(tile // columns, columns, "flag", False, factor, factor, None, wide)
    scalars = *matrix[:2], width, planes, flags, groups_for(flags), most
    return _take_sparse.bind(programs, scalars, (form,))


@kernel(unspecialized="planes flags groups most")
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
