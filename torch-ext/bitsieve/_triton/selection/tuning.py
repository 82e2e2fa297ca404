"""Tile sizes and thresholds of selection by mask, as `_triton.tuning` describes."""

from typing import Final

from ..._formats import GROUP
from ..tuning import Tiling


class Ranking:
    """Cases `select`, `static` and `nonzero`."""

    # Contiguous bools are packed four to an operation, and need fewer lanes than other flags.
    QUADS_WARPS, WARPS = 8, 16
    SCAN_TILE_PER_WARP = 256
    SCAN_WARPS, LONG_SCAN_WARPS = 4, 16


class Take:
    """Cases `select` and `static`."""

    TILE = 2048  # Each tile of a selection must divide `GROUP`.
    # A group with fewer true flags than this is walked bit by bit, `SPAN` flags in each program.
    SPARSE_BELOW: Final = {1: GROUP // 12, 2: GROUP // 11, 4: GROUP // 9, 8: GROUP // 6}
    SPAN = 4096


class Put:
    """Cases `scatter`, `rows scatter` and `backward`. Every element is written, in small tiles."""

    TILE: Final = {1: 2048, 2: 1024, 4: 1024, 8: 512}
    NARROW_BELOW = 32  # Narrower rows use `TILE`, and the others `ROW_TILE`.
    ROW_TILE: Final = {1: 4096, 2: 2048, 4: 1024, 8: 512}


class SelectedTiles:
    """Cases `rows`, `put_`, `take`, `compact` and `view transposed`, and `make sweep`."""

    BY_ELEMENT = Tiling(1024)
    # Where there are planes, a flag of fewer elements is not a row of its own, unless it fills
    # whole vectors. From this width on, `Sparse.ROWS_BELOW` applies.
    NARROW_BELOW = 24
    # How many rows a transposed tile reads together, and how many planes share a look-up.
    ROWS = 8
    # Where a row is a flag: how many loads a lane makes, by the bytes of one load. They are many
    # because the loads of unselected rows do nothing.
    LOADS: Final = {1: 16, 2: 16, 4: 16, 8: 8, 16: 8}
    # Each warp across a row repeats its look-up, so short rows that are not vectorised get fewer.
    SHORT_ROW, BY_SHORT_ROW = 512, Tiling(1024, warps=2)


class Sparse:
    """Cases `select` and `nonzero` at 1%, and `make sweep`."""

    # With less than one flag in so many true, each place of the result searches for its flag.
    ELEMENTS_BELOW, TILES_BELOW, ROWS_BELOW, INDICES_BELOW = 64, 8, 4, 12
    MIN_ELEMENTS = 1 << 24  # Visiting all flags of a smaller input is as quick as a search.
    TILE = 512  # It counts vectors, where elements are loaded as those.


class TransposedFlags:
    """Cases `view transposed`."""

    MIN_NEIGHBOURS = 8
    ROWS, TILE, WARPS = 128, 1024, 8


class Indices:
    """Cases `nonzero`."""

    BY_COLUMN, BY_ROW = Tiling(1024, warps=1), Tiling(256, warps=4)


class Counts:
    """It is not tuned, since the kernel makes only a few loads for each row."""

    TILE = 256


class SmallSelection:
    """A selection of a fixed size from up to `TILE` elements is done by one program."""

    TILE, WARPS = 4096, 16
