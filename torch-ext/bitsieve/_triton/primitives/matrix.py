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
    """A tensor as rows of columns. Each `factor` columns are contiguous, and aligned to as many."""

    row_layout: Layout
    column_layout: Layout
    factor: int

    @staticmethod
    def of(
        shape: Dims, strides: Dims, rows: list[int], columns: list[int], most: int = 8
    ) -> Matrix:
        """`rows` and `columns` are dims, the outermost first."""
        row_layout, column_layout = (
            fold(tuple(shape[dim] for dim in dims), [strides[dim] for dim in dims])
            for dims in (rows, columns)
        )
        width = math.prod(shape[dim] for dim in columns)
        factor = common_factor(most, width, column_layout, *row_layout[::2])
        return Matrix(row_layout, column_layout, factor)

    @staticmethod
    def cut(shape: Dims, strides: Dims, dims: int, most: int = 8) -> Matrix:
        """The first `dims` dims are the rows."""
        return Matrix.of(shape, strides, [*range(dims)], [*range(dims, len(shape))], most)


def transposed_cut(shape: Dims, strides: Dims, itemsize: int, fewest: int = 2) -> int:
    """How many dims to take as rows so that memory runs down them, or 0 if it runs along the end.

    The last of them is the one with the most neighbours in a fetch, of which it needs `fewest`.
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
    """Put these dims in the order of memory, and count the columns that lie between two rows."""
    shape, strides = x.shape, x.stride()
    inner = [dim for dim in dims if strides[dim] < row_stride or not row_stride]
    ordered = sorted(dims, key=lambda dim: -strides[dim]) if all(strides) else dims
    return ordered, math.prod(shape[dim] for dim in inner)


@triton.jit
def at_columns(
    x_ptr: tl.tensor, column: tl.tensor, width: tl.tensor, layout: tl.tuple, FACTOR: tl.constexpr
) -> tl.tuple:
    """These columns of the first row, and which exist, in a form that the compiler vectorises.

    Columns are a tile's first dim, since lanes go down that one where nothing is contiguous.
    """
    in_row = column < known_multiple(width, FACTOR)
    return x_ptr + column_offsets(column, layout, FACTOR)[:, None], in_row[:, None]


@triton.jit
def at_rows(row: tl.tensor, layout: tl.tuple, FACTOR: tl.constexpr) -> tl.tensor:
    return row_offsets(row[None, :], layout, FACTOR)


@triton.jit
def row_offsets(row: tl.tensor, layout: tl.tuple, FACTOR: tl.constexpr) -> tl.tensor:
    """On a single stride, the hint costs one instruction for all rows, and not a few for each."""
    if len(layout) == 1:
        return unsigned_64(row) * known_multiple(unsigned_64(layout[0]), FACTOR)
    else:
        return known_multiple(offsets(row, layout), FACTOR)
