"""Tiles over `n` elements seen as rows of `width`.

A tile is several narrow rows, or a stretch of one wide row. Single elements are rows of width 1.
"""

from __future__ import annotations

import triton
import triton.language as tl

from ..._symbolic import pinned
from .sort import log2


def tiles(n: int, tile: int) -> int:
    """How many tiles cover `n`. `triton.cdiv` would take microseconds on the host."""
    return (n + (tile - 1)) // tile


def power_of_two(n: int) -> int:
    """The smallest power of two that is at least `n`, which is positive."""
    return 1 << (n - 1).bit_length()


lanes_for = triton.constexpr_function(power_of_two)  # The same, for use in a kernel.


def lanes_up_to(most: int, n: int) -> int:
    """A tile's extent for `n` elements: the next power of two, but no more than `most`.

    Each value compiles its own variant of a kernel, so it is a plain integer and never a symbol.
    """
    return most if n > most // 2 else pinned(power_of_two(n))


def row_tiling(n: int, width: int, tile: int) -> tuple[int, int]:
    """Return the number of tiles, and the columns in each."""
    columns = lanes_up_to(tile, width)
    return matrix_tiles(n // width, width, tile // columns, columns), columns


def matrix_tiles(rows: int, columns: int, tile_rows: int, tile_columns: int) -> int:
    programs = tiles(rows, tile_rows) * tiles(columns, tile_columns)
    if programs >= 2**31:  # Only a broadcast or expanded tensor can be this large.
        n = rows * columns
        raise RuntimeError(f"{n} elements are too many: one launch covers at most 2^31 tiles")
    return programs


@triton.jit
def tile_origin(width: tl.tensor, COLUMNS: tl.constexpr, TILE: tl.constexpr) -> tl.tuple:
    """The first row and column of this program's tile."""
    if COLUMNS == TILE:
        stretches = (width - 1) // TILE + 1
        row, column = tl.program_id(0) // stretches, tl.program_id(0) % stretches * TILE
    else:
        row, column = tl.program_id(0).to(tl.int64) * (TILE // COLUMNS), 0
    return row.to(tl.int64), column


@triton.jit
def row_tile(width: tl.tensor, COLUMNS: tl.constexpr, TILE: tl.constexpr) -> tl.tuple:
    """This program's rows, in 64 bits, and its columns, shaped to broadcast."""
    row, column = tile_origin(width, COLUMNS, TILE)
    return row + tl.arange(0, TILE // COLUMNS)[:, None], column + tl.arange(0, COLUMNS)[None, :]


@triton.jit
def row_sums(x: tl.tensor) -> tl.tensor:
    """Each row's sum, as a column. It adds in pairs, so that no strides can change its bits."""
    for _ in tl.static_range(log2(x.shape[1])):
        x = tl.sum(x.reshape(x.shape[0], x.shape[1] // 2, 2), 2)
    return x
