"""Sharing a sorted index's runs among programs, for the kernels that fold them.

A lane folds one column of one target's run, row after row. A long run would keep that lane busy
long after the others, so the sorted positions are also cut into chunks of equal length. Each chunk
that begins inside a long run folds its part of that run into a "piece", and `pieces.py` then joins
the pieces. The order of the additions depends on neither strides nor timing.
"""

from __future__ import annotations

from typing import NamedTuple, TypedDict

import triton
import triton.language as tl

from ..._checks.values import Scalar
from ..primitives.layout import divide, narrow
from ..primitives.matrix import Matrix, at_columns, at_rows
from ..primitives.payload import plus_scaled, rounded, widened
from ..primitives.rows import tiles
from .folds import Fold
from .sort import Lines
from .tuning import SortedRuns


class Reduction(NamedTuple):
    """Describes `out = base + alpha * fold(source)` over a sorted index. With no base, alpha is 1.

    Attributes:
        width: the number of columns in a row.
        adjacent: how many of those columns lie together in the source's memory, before the next
            row.
        fills: whether a target with no entries is written too.
        by_entry: whether the sort lists its starts "by entry", and not "by target".
        in_order: whether the index came from offsets. Each position is then its own entry, and
            there are no pairs.
    """

    lines: Lines
    width: int
    adjacent: int
    source: Matrix
    base: Matrix
    out: Matrix
    fold: Fold
    alpha: Scalar = 1
    fills: bool = True
    by_entry: bool = False
    in_order: bool = False


class Tile(NamedTuple):
    """How many runs (`rows`) and columns a warp takes. `Reading` describes the other two fields."""

    rows: int
    columns: int
    unroll: int
    ways: int = 1


class Cut(NamedTuple):
    """How the sorted positions are cut: into `chunks` chunks, of `chunk` positions each.

    A run is long if it has more than `chunk` entries. If `chunks` is 0, no run can be long.
    """

    chunk: int
    chunks: int

    @staticmethod
    def of(job: Reduction, shortest: int) -> Cut:
        n, taken = job.lines.lines * job.lines.taken, job.lines.taken
        most_chunks = min(SortedRuns.MOST_CHUNKS, tiles(SortedRuns.MOST_PIECES, job.width))
        chunk = max(tiles(n, most_chunks), shortest)
        is_cut = taken > max(chunk, SortedRuns.UNCUT)
        return Cut(chunk, tiles(n, chunk)) if is_cut else Cut(taken, 0)


class Turns(TypedDict):
    """The arguments of `take_turn`.

    Attributes:
        chunk_tiles: how many of the `down` programs take chunks. The others take whole runs.
        period: every `period`-th program takes chunks, until none is left.
        down: how many programs work on each panel, which is the columns of one tile.
    """

    chunk_tiles: int
    period: int
    down: int


def turns(runs: int, cut: Cut, rows: int) -> Turns:
    chunk_tiles = tiles(cut.chunks, rows)
    down = chunk_tiles + tiles(runs, rows)
    within = down * SortedRuns.CHUNKS_WITHIN_PERCENT // 100
    return Turns(chunk_tiles=chunk_tiles, period=max(within // max(chunk_tiles, 1), 1), down=down)


@triton.jit
def take_turn(
    chunk_tiles: tl.tensor,
    period: tl.tensor,
    down: tl.tensor,
    width: tl.tensor,
    ROWS: tl.constexpr,
    COLUMNS: tl.constexpr,
) -> tl.tuple:
    """Return whether this program takes chunks or whole runs, their numbers, and its first column.

    Programs finish one panel of columns before the next, and those with chunks are spread among
    those with runs. Long runs are bound by bandwidth and short ones by latency, so they overlap
    well, and no long run is left for last.
    """
    panel = divide(tl.program_id(0), down)
    tile = tl.program_id(0) - panel * down
    periods = divide(tile, period)
    is_chunk = (tile == periods * period) & (periods < chunk_tiles)
    tile = tl.where(is_chunk, periods, tile - tl.minimum(periods + 1, chunk_tiles))
    item = tile.to(tl.int64) * ROWS + tl.arange(0, ROWS)
    return is_chunk, item, narrow(panel, width) * COLUMNS


@triton.jit
def target_at(
    starts_ptr: tl.tensor, position: tl.tensor, exists: tl.tensor, size: tl.tensor
) -> tl.tensor:
    """Bisect the starts of one line for each position's target, which is `size` if it has none."""
    target, span = tl.zeros(position.shape, starts_ptr.dtype.element_ty), size + 1
    while span > 1:
        half = span // 2
        target += tl.where(tl.load(starts_ptr + target + half) <= position, half, 0)
        span -= half
    return tl.where(exists & (tl.load(starts_ptr) <= position), target, size)


@triton.jit
def find_run(
    starts_ptr: tl.tensor,
    position: tl.tensor,
    line: tl.tensor,
    target: tl.tensor,
    size: tl.tensor,
    BY_ENTRY: tl.constexpr,
) -> tl.tuple:
    """Return a target's row in the result, and the start and the length of its run.

    The target `size` stands for dropped entries, and gets a length of 0.
    """
    row = line.to(tl.int64) * size + target
    starts_ptr += 2 * (position if BY_ENTRY else line).to(tl.int64) + (0 if BY_ENTRY else row)
    start = tl.load(starts_ptr, target < size, 0)
    return row, start, tl.load(starts_ptr + 1, target < size, 0) - start


@triton.jit
def stretch(
    is_chunk: tl.tensor, position: tl.tensor, start: tl.tensor, length: tl.tensor, chunk: tl.tensor
) -> tl.tuple:
    """Return the first position and the length of what a lane folds: a run, or a piece of one."""
    # A long run's first piece also takes the rows before its chunk.
    first = tl.where(is_chunk & (position - start >= chunk), position, start).to(start.dtype)
    stop = tl.where(is_chunk, tl.minimum(start + length, position + chunk), start + length)
    return first, (stop - first).to(tl.int32)


@triton.jit
def store_rows(
    x_ptr: tl.tensor,
    tile: tl.tensor,
    row: tl.tensor,
    is_stored: tl.tensor,
    column: tl.tensor,
    width: tl.tensor,
    row_layout: tl.tuple,
    column_layout: tl.tuple,
    FACTOR: tl.constexpr,
) -> None:
    """Store a tile's rows where `is_stored`. If `x_ptr` is None, nothing is stored."""
    if x_ptr is not None:
        to_ptr, in_row = at_columns(x_ptr, column, width, column_layout, FACTOR)
        to_ptr += at_rows(row, row_layout, FACTOR)
        tl.store(to_ptr, tile, in_row & is_stored[None, :])


@triton.jit
def onto_base(
    total: tl.tensor,
    length: tl.tensor,
    base: tl.tensor,
    alpha: tl.tensor,
    out_ptr: tl.tensor,
) -> tl.tensor:
    """Return `base + alpha * total`, rounded once. An empty run keeps the bits of its base."""
    if base is None:
        return rounded(total, out_ptr)
    else:
        total = plus_scaled(widened(base), total, alpha)
        return tl.where(length[None, :] > 0, rounded(total, out_ptr), base)
