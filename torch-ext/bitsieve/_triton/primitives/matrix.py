"""Any strided tensor as a matrix, with some of its dims as rows and the others as columns."""

from __future__ import annotations

import math
from typing import NamedTuple

import triton
import triton.language as tl
from torch import Tensor

from .layout import (
    CONTIGUOUS,
    Dims,
    Layout,
    column_offsets,
    common_factor,
    fold,
    known_multiple,
    offsets,
    unsigned_64,
)
from .tuning import Transposed


class Matrix(NamedTuple):
    """A tensor as rows and columns.

    The columns come in contiguous blocks of `factor`, each at an offset that is a multiple of that.
    """

    row_layout: Layout
    column_layout: Layout
    factor: int

    @staticmethod
    def of(
        shape: Dims, strides: Dims, rows: list[int], columns: list[int], most: int = 8
    ) -> Matrix:
        """`rows` and `columns` list dims, the outermost first. `most` limits the `factor`."""
        row_layout, column_layout = (
            fold(tuple(shape[dim] for dim in dims), [strides[dim] for dim in dims])
            for dims in (rows, columns)
        )
        width = math.prod(shape[dim] for dim in columns)
        factor = common_factor(most, width, column_layout, *row_layout[::2])
        return Matrix(row_layout, column_layout, factor)

    @staticmethod
    def cut(shape: Dims, strides: Dims, dims: int, most: int = 8) -> Matrix:
        """Take the first `dims` dims as the rows, and the others as the columns."""
        return Matrix.of(shape, strides, [*range(dims)], [*range(dims, len(shape))], most)


def transposed_cut(shape: Dims, strides: Dims, itemsize: int, fewest: int = 2) -> int:
    """For a transposed tensor, how many leading dims to take as rows. For any other, 0.

    A tensor counts as transposed if some dim has a smaller stride than a later one, and one fetch
    from memory holds at least `fewest` of its elements. The dim with the most in a fetch becomes
    the last of the rows, so a column's elements lie close together.
    """
    if fold(shape, strides) == CONTIGUOUS:
        return 0
    cut, columns, farthest = 0, 1, 0
    for dim in reversed(range(len(shape))):
        size, stride = shape[dim], strides[dim]
        if 0 < stride < farthest and columns >= Transposed.MIN_COLUMNS:
            neighbours = min(size, Transposed.FETCH_BYTES // (stride * itemsize))
            if neighbours >= fewest:
                cut, fewest = dim + 1, neighbours + 1
        if size > 1:
            farthest = max(farthest, stride)
        columns *= size
    return cut


def columns_by_stride(x: Tensor, dims: list[int], row_stride: int) -> tuple[list[int], int]:
    """Order these dims as memory does, and count the columns that lie between two rows in memory.

    The largest stride comes first. If `x` is expanded along any dim, the order is left as it is.
    """
    shape, strides = x.shape, x.stride()
    inner = [dim for dim in dims if strides[dim] < row_stride or not row_stride]
    ordered = sorted(dims, key=lambda dim: -strides[dim]) if all(strides) else dims
    return ordered, math.prod(shape[dim] for dim in inner)


@triton.jit
def at_columns(
    x_ptr: tl.tensor, column: tl.tensor, width: tl.tensor, layout: tl.tuple, FACTOR: tl.constexpr
) -> tl.tuple:
    """Pointers to these columns of the first row, and which of the columns exist.

    Both have a form that the compiler vectorises. Columns are the tile's first dim, because Triton
    spreads lanes along that dim when it finds none contiguous.
    """
    in_row = column < known_multiple(width, FACTOR)
    return x_ptr + column_offsets(column, layout, FACTOR)[:, None], in_row[:, None]


@triton.jit
def at_rows(row: tl.tensor, layout: tl.tuple, FACTOR: tl.constexpr) -> tl.tensor:
    """The offsets of these rows along a tile's second dim, to add to `at_columns`' pointers."""
    return row_offsets(row[None, :], layout, FACTOR)


@triton.jit
def row_offsets(row: tl.tensor, layout: tl.tuple, FACTOR: tl.constexpr) -> tl.tensor:
    """The offsets of these rows, which the compiler is told are multiples of `FACTOR`.

    With a single stride, the hint goes on the stride. It then costs one instruction for all rows,
    instead of a few for each.
    """
    if len(layout) == 1:
        return unsigned_64(row) * known_multiple(unsigned_64(layout[0]), FACTOR)
    else:
        return known_multiple(offsets(row, layout), FACTOR)
