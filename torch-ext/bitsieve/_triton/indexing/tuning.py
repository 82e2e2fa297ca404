"""Tile sizes and thresholds of selection by index, as `_triton.tuning` describes."""

from typing import Final, NamedTuple

from ..tuning import Tiling


class DirectGather:
    """Cases `gather`, and `make sweep`."""

    # A larger tile shares the setup of divisions among more elements.
    PLAIN, DIVIDING = Tiling(256), Tiling(512)
    # A line too long to stage may still fit in L1, and a large tile then finds it there.
    FROM_L1 = Tiling(4096, warps=16)


class PlaneGather:
    """`make sweep` on `index_select`."""

    # Where leading dims share an index, a program takes up to so many planes with one load of it.
    TILE, PLANES = 512, 4
    # It pays while the planes of the programs on one SM mostly stay in its L1.
    SM_PROGRAMS, GPU_PROGRAMS = 16, 2048


class Panels:
    """Cases `gather` along dim 0."""

    # What stays in L2 when every SM reads it, and what a panel aims for.
    RESIDENT_L2, PANEL_L2 = 0.4, 0.08
    FEWEST_LINES, MOST_LINES = 16, 64
    # A panel of rows is this wide if that fits, and may narrow to a cache line until it does.
    ROW_BYTES, MIN_ROW_BYTES, NARROWED_L2, NARROWED_USES = 1024, 128, 0.56, 4
    # A panel needs an index for every so many elements of a line.
    MIN_USE = 16


class Slabs:
    """Cases `scale gather dim 0`."""

    # From lines that span so many bytes, with so many indices for each of their elements.
    FROM_BYTES, MIN_USE = 512 << 20, 3 / 4
    SLAB_L2, TILE = 0.8, 2048


class Reuse(NamedTuple):
    """Rows of at least so many bytes, each of which is taken so many times."""

    row_bytes: int
    uses: int


class RowGather:
    """Cases `gather tokens` and `gather ... rows`."""

    MIN_BYTES = 16
    TILE: Final = {1: 4096, 2: 2048, 4: 1024, 8: 512}
    # Rows that move in single elements of 8 bytes must fill so much of their tile.
    MIN_FILL = 0.75
    # Cases `index_select`. In the order of their sources, rows are each fetched once. That pays
    # from this much reuse: if the order is at hand, and if it must be sorted.
    IN_ORDER, SORTED = Reuse(row_bytes=128, uses=2), Reuse(row_bytes=512, uses=4)
    # Within so much of the table any order will do.
    WINDOW_L2 = 0.04


class StagedGather:
    """Cases `gather` along dim 1."""

    # A line is staged in shared memory if it is too long for L1 to serve, fits, and is used enough.
    # The bytes are all that a program has on sm_75 and gfx942.
    ABOVE, MAX_BYTES = 1024, 65536
    MIN_USE, MIN_LINES = 1 / 8, 128
    # A program serves this many line lengths of indices, so that a few long lines fill the GPU.
    SEGMENT_LINES = 4
    # By the line's length, rounded up to a power of two.
    SHORT: Final = {2048: Tiling(512), 4096: Tiling(1024, warps=8), 8192: Tiling(1024, warps=8)}
    LONG = Tiling(4096, warps=32)


class Atomics:
    """Cases `gather backward` and `gather deterministic`, on single elements."""

    SEND = Tiling(256)
    # Atomics on one cache line queue up, so programs take turns among so many slices at most.
    MOST_WAYS, LONG_SLICE = 64, 1 << 13
    FINISH_TILE = 1024
    # Within these limits, one program owns a line: it zeroes it and adds to it.
    OWNED = Tiling(1024, warps=16)
    OWNED_SHORTEST, OWNED_LONGEST = 1024, 8192
    OWNED_MIN_LINES, OWNED_MAX_ADDENDS = 1024, 32768
    # So does a sum that the GPU does at once, where it saves the host a launch: case `eager`.
    OWNED_FEW_LINES, OWNED_FEW_ADDENDS = 512, 1024


class RadixSort:
    """The bound `sort` in cases `reduce`, and cases `new size index_add_`."""

    BLOCKS = (
        Tiling(64, warps=1),
        Tiling(256, warps=2),
        Tiling(1024, warps=8),
        Tiling(2048, warps=8),
        Tiling(4096, warps=8),
    )
    # From here on throughput counts for more than latency: loops unroll, and the last block serves.
    MANY_ENTRIES = 3 << 19
    DIGIT_BITS = 11
    # With no more counts than this, one pass sorts by all bits. So many programs fill the GPU.
    SMALL_TABLE, PROGRAMS = 1 << 20, 256
    MERGED_PER_WARP, SEARCH_TILE = 256, 256
    # Each block adds up the table for itself, which saves the scan's launch, if all together read
    # no more counts than this. That many cost the GPU 3 µs, and the launch costs the host 6.
    SUMMED_READS = 1 << 22
    SUM_TILE, FEWEST_SUMMED_BINS, MOST_SUMMED_BINS = 8192, 128, 4096


class RunTile(NamedTuple):
    """From a mean run's length on: a warp's bytes, its most runs, and the rows it loads at once."""

    mean_run: int
    nbytes: int
    most_runs: int
    unroll: int


class SortedRuns:
    """Cases `index_add`, `reduce` and `gather backward`, and `make sweep`."""

    # A sum always sorts if so many columns share an index.
    MIN_WIDTH = 32
    # Atomics give integers the same bits too, and win up to so many.
    MIN_INTEGERS = 1 << 23
    # A narrower one sorts to spare a buffer, if that has so many elements for each entry. Unless
    # it must be deterministic, there must also be enough of them to repay the sort's launches.
    SPARSITY, MIN_ELEMENTS = 16, 1 << 24
    # With more targets than this, programs go through the entries instead.
    TARGETS_PER_ENTRY = 8

    TILES = (
        RunTile(mean_run=8, nbytes=512, most_runs=32, unroll=8),
        RunTile(mean_run=1, nbytes=1024, most_runs=32, unroll=2),
        RunTile(mean_run=0, nbytes=2048, most_runs=64, unroll=1),
    )
    MOST_SCALARS, FEWEST_COLUMNS = 256, 4
    # Rows that are read in pieces this long are not needed again, and should leave L2 first.
    STREAMED_BYTES = 128
    # The share of a launch's programs among which those of the chunks are spread.
    CHUNKS_WITHIN_PERCENT = 75

    # These fix the order of the additions, so a change to them changes the last bits of sums.
    SHORTEST_CHUNK, MOST_CHUNKS, MOST_PIECES, UNCUT = 32, 1 << 17, 1 << 21, 256
    FEW_CHUNKS, FEW_JOINED_ROWS, MANY_JOINED_ROWS = 1 << 11, 32, 128

    JOIN, JOIN_UNROLL = Tiling(1024), 8


class Sharing(NamedTuple):
    unroll: int
    ways: int


class Ways:
    """Cases `softmax`, `scatter_max` and `segment_csr`. All of it fixes the order of additions."""

    # Several lanes share each run of narrow rows, so that longer runs need not be cut.
    MOST_BYTES, MEAN_RUN, SHORTEST_CHUNK = 64, 8, 128
    TWO_TILES, IN_ORDER = Sharing(unroll=4, ways=4), Sharing(unroll=8, ways=2)


class Offsets:
    """Cases `segment_csr`."""

    TILE = 512


class Shares:
    """Cases `softmax`."""

    TILE = 1024
