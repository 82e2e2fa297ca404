"""Tiles of a strided tensor, and where a mask sends each of their elements.

`take` copies from the tensor to its packed form, which holds only the selected elements, and `put`
copies back. Both use these words:

    plane   all the data at one position of the dims before the masked ones
    span    the number of elements in a plane
    width   the number of consecutive elements that one flag of the mask stands for
    room    the number of places that a plane has in the packed form

Without a `side`, all planes share the same flags, and each keeps its first `room` selected
elements. With one, each plane has its own flags, and its elements are moved to that side.

The tensor is seen as a matrix whose columns are its last dims, and tiles cover that matrix. If a
row is one flag, one look-up in the ranked bits serves a whole row of a tile. If a row is one plane
and the planes share their flags, one look-up serves a whole column.
"""

from __future__ import annotations

import math
from typing import NamedTuple, TypedDict

import triton
import triton.language as tl

from ..._checks.selection import Side
from ..primitives.layout import (
    Dims,
    Layout,
    column_offsets,
    divide,
    dividing_all,
    known_multiple,
    offsets,
)
from ..primitives.matrix import Matrix, transposed_cut
from ..primitives.rows import lanes_up_to, matrix_tiles
from .ranked import groups_for, look_up, selected_before
from .tuning import Put, SelectedTiles


class Form(NamedTuple):
    """What a kernel is compiled for.

    Attributes:
        rows, columns: the shape of a tile.
        row_is: what one row of the matrix holds: one "flag", one "plane", or some "other" part.
        transposed: whether the elements of a column are the neighbours in memory.
        factor: how many columns at a time are contiguous and aligned in the tensor.
        vector: how many columns at a time are selected together, and aligned in the packed form.
        side: the side that each plane is moved to, or None if the planes share their flags.
        wide: whether positions need 64 bits.
    """

    rows: int
    columns: int
    row_is: str
    transposed: bool
    factor: int
    vector: int
    side: Side | None
    wide: bool


class Tiled(TypedDict):
    """The arguments of every kernel that is covered with tiles."""

    row_layout: Layout
    column_layout: Layout
    rows: int
    columns: int
    width: int
    span: int | None
    groups: int
    room: int
    FORM: Form


class Grid(NamedTuple):
    programs: int
    warps: int
    arguments: Tiled


class Cut(NamedTuple):
    """How a tensor is seen as a matrix."""

    matrix: Matrix
    columns: int
    row_is: str
    transposed: bool
    itemsize: int
    width: int
    span: int | None  # None if there is one plane, and it keeps its first elements.
    side: Side | None

    @staticmethod
    def of(
        shape: Dims, strides: Dims, itemsize: int, width: int, planes: int, side: Side | None
    ) -> Cut:
        side = None if planes == 1 and side == "left" else side
        span = None if planes == 1 and not side else math.prod(shape) // planes
        dims = transposed_cut(shape, strides, itemsize)
        transposed = dims > 0
        if not transposed:
            is_wide = width >= SelectedTiles.NARROW_BELOW or width * itemsize % 16 == 0
            row_length = width if span is None or (is_wide and width < span) else span
            dims = dims_before(shape, row_length)
        columns = math.prod(shape[dims:])
        # A flag of an expanded mask may cover whole planes. A row then does not count as a flag.
        is_flag = columns == width and (span is None or width < span)
        row_is = "flag" if is_flag else "plane" if columns == span else "other"
        matrix = Matrix.cut(shape, strides, dims, 16)
        return Cut(matrix, columns, row_is, transposed, itemsize, width, span, side)

    def grid(self, n: int, room: int, aligned: bool, writes_all: bool = False) -> Grid:
        """Choose the tiles for a tensor of `n` elements.

        `writes_all` says that the kernel writes every element, and not only the selected ones.
        """
        matrix, columns, row_is, transposed, itemsize, width, span, side = self
        rows = n // columns
        vector = dividing_all(16, width, room) if row_is == "flag" else 1
        (tile, warps), fewest_rows = SelectedTiles.BY_ELEMENT, 1
        if transposed or (row_is == "plane" and not side):
            fewest_rows = lanes_up_to(SelectedTiles.ROWS, rows)
        elif row_is == "flag":
            per_load = min(vector, matrix.factor, 16 // itemsize) if aligned else 1
            if writes_all and columns < Put.NARROW_BELOW:
                tile = Put.TILE[itemsize]
            elif per_load == 1 and 1 < columns < SelectedTiles.SHORT_ROW:
                tile, warps = SelectedTiles.BY_SHORT_ROW
            elif writes_all:
                tile = Put.ROW_TILE[itemsize]
            elif columns > 1:
                tile = 32 * warps * per_load * SelectedTiles.LOADS[per_load * itemsize]
        tile_columns = lanes_up_to(tile // fewest_rows, columns)
        tile_rows = tile // tile_columns
        programs = matrix_tiles(rows, columns, tile_rows, tile_columns)
        wide = max(n, room * (n // span if span else 1)) + tile >= 2**31
        form = Form(tile_rows, tile_columns, row_is, transposed, matrix.factor, vector, side, wide)
        arguments = Tiled(
            row_layout=matrix.row_layout,
            column_layout=matrix.column_layout,
            rows=rows,
            columns=columns,
            width=width,
            span=span,
            groups=groups_for((span if span and not side else n) // width),
            room=room,
            FORM=form,
        )
        return Grid(programs, warps, arguments)


def dims_before(shape: Dims, elements: int) -> int:
    """How many leading dims leave exactly `elements` in the dims after them. If none do, all."""
    dims = (dim for dim in range(len(shape), -1, -1) if math.prod(shape[dim:]) == elements)
    return next(dims, len(shape))


@triton.jit
def this_tile(
    columns: tl.tensor, ROWS: tl.constexpr, COLUMNS: tl.constexpr, WIDE: tl.constexpr
) -> tl.tuple:
    """This program's first row, and all its rows and columns, shaped to broadcast.

    Triton spreads lanes along a tile's first dim when it finds none contiguous. So the columns come
    first, unless there is only one.
    """
    program = tl.program_id(0).to(tl.int64 if WIDE else tl.int32)
    stretches = (columns - 1) // COLUMNS + 1
    band = divide(program, stretches)
    first_row = band * ROWS
    row = first_row + tl.arange(0, ROWS)
    column = (program - band * stretches) * COLUMNS + tl.arange(0, COLUMNS)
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
    """For each element, return whether it is selected, whether it also fits, and its place.

    The place is its offset in the packed form. It comes as two terms to add, since an address is
    cheaper to compute with the second added last.
    """
    width, room = known_multiple(width, FORM.vector), known_multiple(room, FORM.vector)
    # Rows past the end get a length of 0, and are clamped so that their look-up stays in bounds.
    # One plane of flags needs neither: flags past its end are false, up to a whole group.
    length = known_multiple(columns, FORM.vector)
    if span is not None or FORM.row_is != "flag":
        length = tl.where(row < rows, length, 0)
        row = tl.minimum(row, rows - 1)
    plane, flag, within = _split(row, column, columns, width, span, FORM)

    is_true, rank = look_up(bits_ptr, groups, flag)
    place = rank * width
    if FORM.side == "left":
        place -= known_multiple(selected_before(bits_ptr, groups, width, plane * span), FORM.vector)
    if FORM.side == "right":
        stop = selected_before(bits_ptr, groups, width, plane * span + span)
        place += room - known_multiple(stop, FORM.vector)

    if FORM.row_is == "flag":  # Only the comparison with `column` is made for each element.
        length = tl.where(is_true, length, 0)
        if FORM.side == "right":
            fitting = tl.where(place >= 0, length, 0)
        else:
            fitting = tl.minimum(length, room - place)
        keep = column < known_multiple(length, FORM.vector)
        fits = column < known_multiple(fitting, FORM.vector)
    else:
        place, within = place + within, 0
        keep = is_true & (column < length)
        fits = keep & (place >= 0 if FORM.side == "right" else place < room)
    return keep, fits, (place + plane * room, within)


@triton.jit
def _split(
    row: tl.tensor,
    column: tl.tensor,
    columns: tl.tensor,
    width: tl.tensor,
    span: tl.tensor,
    FORM: tl.constexpr,
) -> tl.tuple:
    """Each element's plane, its flag, and its position under that flag.

    One that depends only on the row, or only on the column, keeps that smaller shape.
    """
    plane = 0
    if FORM.row_is == "flag":
        flag, within = row, column
        if span is not None:
            plane = divide(row, divide(span, width))
            if FORM.side is None:
                flag -= plane * divide(span, width)
    else:
        position = tl.minimum(column, columns - 1)
        if FORM.row_is == "plane":
            plane = row
            if FORM.side is not None:
                position += row * span
        else:
            position += row * columns
            if span is not None:
                plane = divide(position, span)
                if FORM.side is None:
                    position -= plane * span
        flag = divide(position, width)
        within = position - flag * width
    return plane, flag, within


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
    """Pointers to the tile's elements in the tensor, in the orientation of `along_memory`."""
    offset = known_multiple(offsets(row, row_layout), FORM.factor)
    offset += column_offsets(column, column_layout, FORM.factor)
    pointer = x_ptr + along_memory(offset, FORM)
    if SELECTED_ONLY and FORM.vector == 1:
        # Without this, a lane would get several neighbours, and have to visit them one by one.
        pointer = tl.max_contiguous(pointer, [1, 1])
    return pointer


@triton.jit
def along_memory(tile: tl.tensor, FORM: tl.constexpr) -> tl.tensor:
    """Transpose a tile of a transposed tensor, so that its lanes follow memory, or turn it back."""
    return tl.trans(tile) if FORM.transposed else tile
