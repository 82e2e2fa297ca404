"""The middle step of a counting sort: the running sums down a table of counts.

A table has a row for each block of entries, and a column for each value that is counted.
"""

from __future__ import annotations

import triton.language as tl

from ..._runtime.launch import Launch, kernel
from .rows import tiles
from .tuning import TableScan


def bind_scan(tables: int, blocks: int, width: int) -> Launch:
    """`launch(tables, totals)` turns each column into its running sums, in place.

    Each column's total also goes to `totals`, unless that is None.
    """
    fitting = (tile for tile in TableScan.TILES if blocks <= tile.rows)
    rows, columns, warps = next(fitting, TableScan.TILES[-1])
    programs = tables * tiles(width, columns)
    return _scan_table.bind(programs, warps, blocks=blocks, width=width, ROWS=rows, COLUMNS=columns)


@kernel(pointers=2, unspecialized="blocks")
def _scan_table(
    tables_ptr: tl.tensor,
    totals_ptr: tl.tensor,
    blocks: tl.tensor,
    width: tl.tensor,
    ROWS: tl.constexpr,
    COLUMNS: tl.constexpr,
) -> None:
    """Scan some columns of one table."""
    across = tl.cdiv(width, COLUMNS)
    table = (tl.program_id(0) // across).to(tl.int64)
    column = tl.program_id(0) % across * COLUMNS + tl.arange(0, COLUMNS)[None, :]
    tables_ptr += table * blocks * width + column
    first, carried = 0, tl.zeros((1, COLUMNS), tables_ptr.dtype.element_ty)
    while first < blocks:
        block = first + tl.arange(0, ROWS)[:, None].to(tl.int64)
        inside = (block < blocks) & (column < width)
        counts = tl.load(tables_ptr + block * width, inside, 0)
        tl.store(tables_ptr + block * width, carried + tl.cumsum(counts, 0), inside)
        carried += tl.sum(counts, 0, keep_dims=True)
        first += ROWS
    if totals_ptr is not None:
        tl.store(totals_ptr + table * width + column, carried, column < width)
