"""Gathering whole rows, in an order that lets L2 serve the ones that are taken again."""

from __future__ import annotations

import triton.language as tl
from torch import Tensor

from ..._checks.values import Scalar
from ..._runtime import Run, pinned
from ..._runtime.devices import caches
from ..._runtime.launch import Launch, kernel
from ..primitives.layout import column_offsets, known_multiple, narrow
from ..primitives.payload import fill_bits
from ..primitives.rows import lanes_up_to, power_of_two, tiles
from .sort import Lines, prepare_sort
from .tuning import Panels, Reuse, RowGather
from .walk import Geometry, Rows, store_picked, targets


def bind_rows(
    like: Tensor, geometry: Geometry, rows: Rows, fill: int | None
) -> Run[[Tensor, Tensor, Tensor], None]:
    """Return `run(sizes, x, index, out)`, which copies a row for each index.

    Where the table of rows overflows L2, it goes a panel of columns at a time. If even the
    narrowest panel overflows it and rows are taken often enough, it sorts the index first.
    """
    walk, itemsize = rows.walk, geometry.itemsize
    fits_narrowed = geometry.stays_in_l2(walk.size * Panels.MIN_ROW_BYTES)
    if not fits_narrowed and _pays_in_order(geometry, rows, RowGather.SORTED):
        lines = Lines(1, walk.n, walk.size)
        # Order does not matter within a window of rows that L2 holds, so the sort ignores the
        # lowest bits.
        window = geometry.caches.of_l2(RowGather.WINDOW_L2) // itemsize // rows.width
        ignored = pinned(min(max(window, 1), walk.size).bit_length()) - 1
        sort = prepare_sort(like, walk.index_layout, lines, starts=None, ignored_bits=ignored)
        in_order = _bind_row_tiles(itemsize, rows, fill, in_order=True)
        return lambda sizes, x, index, out: in_order(sizes, x, sort(sizes, index)[0], out)
    return _bind_row_tiles(itemsize, rows, fill, _row_panel(geometry, rows))


def bind_rows_in_order(x: Tensor, index: Tensor, fill: Scalar) -> Launch | None:
    """Return `launch(sizes, x, pairs, out)` along dim 0, or None if sorted order is no faster."""
    geometry = Geometry(caches(x), x.shape, x.stride(), x.itemsize, 0, index.shape, index.stride())
    rows = geometry.rows()
    if not _pays_in_order(geometry, rows, RowGather.IN_ORDER):
        return None
    return _bind_row_tiles(x.itemsize, rows, fill_bits(fill, x.dtype), in_order=True)


def _pays_in_order(geometry: Geometry, rows: Rows, least: Reuse) -> bool:
    """Whether there is one table, too large for L2, with wide rows that are each taken often."""
    walk, itemsize = rows.walk, geometry.itemsize
    return (
        walk.n == geometry.index_shape[geometry.dim] >= walk.size * least.uses
        and rows.width * itemsize >= least.row_bytes
        and not geometry.stays_in_l2(rows.width * itemsize * walk.size)
    )


def _row_panel(geometry: Geometry, rows: Rows) -> int:
    """Return the number of columns in a panel, or 0 to copy whole rows."""
    itemsize, size, narrowest = geometry.itemsize, geometry.size, Panels.ROW_BYTES
    if rows.factor * itemsize < 16:  # Such rows lose more at a panel's edges than they gain.
        return 0
    room = geometry.caches.of_l2(Panels.NARROWED_L2)
    if (
        rows.width * itemsize % Panels.MIN_ROW_BYTES == 0
        and geometry.index_shape[geometry.dim] >= size * Panels.NARROWED_USES
        and 0 < size * Panels.MIN_ROW_BYTES <= room
    ):
        narrowest = min(power_of_two(room // size + 1) // 2, narrowest)
    return geometry.panel(narrowest // itemsize, RowGather.TILE[itemsize])


def _bind_row_tiles(
    itemsize: int, rows: Rows, fill: int | None, panel: int = 0, in_order: bool = False
) -> Launch:
    (walk, width, column_layout, factor), tile = rows, RowGather.TILE[itemsize]
    if in_order:
        walk = walk._replace(index_layout=(2,))
    columns = lanes_up_to(panel or tile, width)
    return _gather_rows.bind(
        tiles(walk.n, tile // columns) * tiles(width, columns),
        fill=fill,
        **walk.arguments(),
        width=width,
        column_layout=column_layout,
        FACTOR=factor,
        IN_ORDER=in_order,
        BY_PANELS=bool(panel),
        ROWS=tile // columns,
        COLUMNS=columns,
    )


@kernel(pointers=3, unspecialized="fill size", asserts=True)
def _gather_rows(
    x_ptr: tl.tensor,
    index_ptr: tl.tensor,
    out_ptr: tl.tensor,
    fill: tl.tensor,
    n: tl.tensor,
    index_layout: tl.tuple,
    line_layout: tl.tuple,
    stride: tl.tensor,
    size: tl.tensor,
    width: tl.tensor,
    column_layout: tl.tuple,
    FACTOR: tl.constexpr,
    IN_ORDER: tl.constexpr,
    BY_PANELS: tl.constexpr,
    ROWS: tl.constexpr,
    COLUMNS: tl.constexpr,
) -> None:
    """Load one index for each row, and copy the row with vector loads and stores.

    With `IN_ORDER`, the index is the sort's pairs, which also say where each row goes.
    """
    program, width = tl.program_id(0), known_multiple(width, FACTOR)
    if BY_PANELS:  # Programs go down all rows before they move to the next columns.
        down = (n - 1) // ROWS + 1
        top, left = program % down, program // down
    else:
        across = (width - 1) // COLUMNS + 1
        top, left = program // across, program % across
    row = top.to(tl.int64) * ROWS + tl.arange(0, ROWS)
    column = narrow(left, width) * COLUMNS + tl.arange(0, COLUMNS)
    inside, in_row = row < n, (column < width)[:, None]
    source, valid = targets(
        index_ptr, narrow(row, n), inside, (index_layout, line_layout, stride, size)
    )
    if IN_ORDER:
        row = tl.load(index_ptr + 2 * row + 1, inside, 0).to(tl.int64)
    x_ptr += column_offsets(column, column_layout, FACTOR)[:, None]
    value = tl.load(x_ptr + known_multiple(source, FACTOR)[None, :], valid[None, :] & in_row)
    out_ptr += column[:, None] + (row * width)[None, :]
    store_picked(out_ptr, value, inside[None, :] & in_row, valid[None, :], fill)
