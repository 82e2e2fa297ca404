"""Tiles of a strided tensor, and where a mask sends each of their elements.

The tensor is planes of `span` elements, in which each flag stands for `width`. Its packed form gives
each plane `room` places. The planes share one run of flags, and keep their first elements; or with a
`side`, each has its own flags, and keeps the elements of that side, at that side.

A tile belongs to a matrix whose columns are the tensor's last dims. Cut at a flag or a plane, it
needs only one look-up for each row or column.
"""

from __future__ import annotations

import math
from typing import NamedTuple

import triton
import triton.language as tl

from ..primitives.layout import Dims, column_offsets, divide, known_multiple, offsets
from ..primitives.matrix import Matrix, transposed_cut
from ..primitives.rows import power_of_two, tiles
from ..tuning import SelectedTiles
from .ranked import groups_for, look_up, selected_before


class Form(NamedTuple):
    """What a kernel is compiled for.

    Attributes:
        row_is: "flag", "plane" or "other".
        transposed: memory runs down the rows.
        factor: how many columns at a time are contiguous and aligned in the tensor.
        vector: how many at a time are selected together, and aligned in the packed form.
        wide: positions need 64 bits.
    """

    rows: int
    columns: int
    row_is: str
    transposed: bool
    factor: int
    vector: int
    side: str | None
    wide: bool
    reads_all: bool


class Cut(NamedTuple):
    """How a tensor is seen as a matrix. With one plane, that holds for any leading size."""

    matrix: Matrix
    columns: int
    transposed: bool
    width: int
    span: int | None  # None for one plane that keeps its first elements
    side: str | None

    @staticmethod
    def of(
        shape: Dims,
        strides: Dims,
        itemsize: int,
        width: int,
        planes: int,
        side: str | None,
    ) -> Cut:
        if planes == 1 and side == "left":
            side = None
        span = None if planes == 1 and not side else math.prod(shape) // planes
        dims = transposed_cut(shape, strides, itemsize)
        if not (transposed := bool(dims)):
            is_row = width >= SelectedTiles.NARROW_BELOW or width * itemsize % 16 == 0
            dims = _dims_before(shape, width if is_row and width <= (span or width) else span or 1)
        matrix = Matrix.cut(shape, strides, dims, 16)
        return Cut(matrix, math.prod(shape[dims:]), transposed, width, span, side)

    def tiling(self, n: int, room: int, tile: int) -> tuple[int, tuple[object, ...], Form]:
        """Return the programs for `n` elements, the scalars that every kernel takes, and the form."""
        matrix, columns, transposed, width, span, side = self
        rows = n // columns
        row_is = "flag" if columns == width <= (span or width) else "other"
        if columns == span and row_is != "flag":
            row_is = "plane"
        if row_is == "flag" and not transposed:
            tile_columns = min(power_of_two(columns), tile)
        else:
            most_rows = min(
                power_of_two(rows or 1),
                SelectedTiles.TRANSPOSED_ROWS if transposed else SelectedTiles.PLANES,
            )
            tile_columns = min(power_of_two(columns), tile // most_rows)
        tile_rows = tile // tile_columns
        programs = tiles(rows, tile_rows) * tiles(columns, tile_columns)
        if programs >= 2**31:  # only a broadcast or expanded tensor gets this far
            raise RuntimeError(f"{n} elements are too many: one launch covers at most 2^31 tiles")
        vector = math.gcd(width, room, 16) if row_is == "flag" else 1
        reach = max(n + tile, room * (n // span if span else 1) + tile)
        form = Form(
            tile_rows,
            tile_columns,
            row_is,
            transposed,
            matrix.factor,
            vector,
            side,
            reach >= 2**31,
            SelectedTiles.READS_ALL,
        )
        groups = groups_for((span if span and not side else n) // width)
        return programs, (*matrix[:2], rows, columns, width, span, groups, room), form


def _dims_before(shape: Dims, elements: int) -> int:
    """How many dims precede the last ones, which hold so many elements."""
    return next(d for d in range(len(shape), -1, -1) if math.prod(shape[d:]) == elements)


@triton.jit
def this_tile(
    columns: tl.tensor, ROWS: tl.constexpr, COLUMNS: tl.constexpr, WIDE: tl.constexpr
) -> tl.tuple:
    """This program's first row, and all its rows and columns, shaped to broadcast.

    Lanes go down a tile's first dim where nothing is contiguous, so that is the columns, if any.
    """
    program = tl.program_id(0).to(tl.int64 if WIDE else tl.int32)
    stretches = (columns - 1) // COLUMNS + 1
    first_row = program // stretches * ROWS
    row = first_row + tl.arange(0, ROWS)
    column = program % stretches * COLUMNS + tl.arange(0, COLUMNS)
    if COLUMNS == 1:
        row, column = row[:, None], column[None, :]
    else:
        row, column = row[None, :], column[:, None]
    return first_row, row, column


@triton.jit
def locate(
    bits_ptr: tl.tensor,
    row: tl.tensor,
    column: tl.tensor,
    rows: tl.tensor,
    columns: tl.tensor,
    width: tl.tensor,
    span: tl.tensor,
    groups: tl.tensor,
    room: tl.tensor,
    FORM: tl.constexpr,
) -> tl.tuple:
    """For each element, as `[columns, rows]`: whether it is selected, whether it then has a place
    in the packed form, and that place.
    """
    width, room = known_multiple(width, FORM.vector), known_multiple(room, FORM.vector)
    inside = column < known_multiple(columns, FORM.vector)
    # Flags past the end are false, but only up to a whole group, and only after the last plane.
    if span is not None or FORM.row_is != "flag":
        inside &= row < rows
        row = tl.minimum(row, rows - 1)
    if FORM.row_is != "flag":
        column = tl.minimum(column, columns - 1)

    if FORM.row_is == "flag":
        flag, within = row, column
        if span is not None:
            plane = divide(row, divide(span, width))
            if FORM.side is None:
                flag -= plane * divide(span, width)
    else:
        if FORM.row_is == "plane":
            plane, position = row, column if FORM.side is None else row * span + column
        else:
            position = row * columns + column
            if span is not None:
                plane = divide(position, span)
                if FORM.side is None:
                    position -= plane * span
        flag = divide(position, width)
        within = position - flag * width

    is_true, rank = look_up(bits_ptr, groups, flag)
    place = rank * width
    if FORM.side == "left":
        place -= known_multiple(selected_before(bits_ptr, groups, width, plane * span), FORM.vector)
    if FORM.side == "right":
        stop = selected_before(bits_ptr, groups, width, plane * span + span)
        place += room - known_multiple(stop, FORM.vector)
    place += within
    fits = place >= 0 if FORM.side == "right" else place < room
    if span is not None:
        place += plane * room
    return is_true & inside, is_true & inside & fits, place


@triton.jit
def addresses(
    x_ptr: tl.tensor,
    row_layout: tl.tuple,
    column_layout: tl.tuple,
    row: tl.tensor,
    column: tl.tensor,
    FORM: tl.constexpr,
    SELECTED_ONLY: tl.constexpr,
) -> tl.tensor:
    """The tile's elements in the tensor, `along_memory`."""
    offset = known_multiple(offsets(row, row_layout), FORM.factor)
    offset += column_offsets(column, column_layout, FORM.factor)
    pointer = x_ptr + along_memory(offset, FORM)
    if SELECTED_ONLY and FORM.vector == 1:
        # Or a lane would get a vector of neighbours, and have to visit them in turn.
        pointer = tl.max_contiguous(pointer, [1, 1])
    return pointer


@triton.jit
def along_memory(tile: tl.tensor, FORM: tl.constexpr) -> tl.tensor:
    """To or from the orientation in which lanes, which go down the first dim, follow memory."""
    return tl.trans(tile) if FORM.transposed else tile
