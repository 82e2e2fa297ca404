"""Tile sizes and thresholds of the primitives, as `_triton.tuning` describes."""

from typing import NamedTuple


class Transposed:
    """When `transposed_cut` sees a tensor as transposed. Cases `view transposed`."""

    FETCH_BYTES, MIN_COLUMNS = 64, 32


class ScanTile(NamedTuple):
    rows: int
    columns: int
    warps: int = 4


class TableScan:
    """The bound `sort` in cases `reduce`, and cases `moe routing`."""

    # A scan uses the first tile that covers all of the table's rows, or else the last tile.
    TILES = (
        ScanTile(rows=16, columns=128),
        ScanTile(rows=128, columns=8),
        ScanTile(rows=512, columns=4),
        ScanTile(rows=1024, columns=4, warps=16),
    )
