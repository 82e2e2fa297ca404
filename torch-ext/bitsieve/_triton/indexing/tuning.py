"""Tile sizes and thresholds of selection by index, as `_triton.tuning` describes."""

from typing import Final, NamedTuple

from ..tuning import Tiling


class DirectGather:
    """A gather of single elements. Timed by the cases `gather`, and `make sweep`."""

    # A larger tile shares the setup of divisions among more elements.
    PLAIN, DIVIDING = Tiling(256), Tiling(512)
    # A line too long to stage may still fit in L1, and a large tile then finds it there.
    FROM_L1 = Tiling(4096, warps=16)


class PlaneGather:
    """A gather whose leading dims share the index. Timed by `make sweep` on `index_select`."""

    # One load of the index serves up to PLANES planes.
    TILE, PLANES = 512, 4
    # That pays while the planes of one SM's programs mostly stay in its L1. These are the programs
    # that an SM and the whole GPU hold at once.
    SM_PROGRAMS, GPU_PROGRAMS = 16, 2048


class Panels:
    """Working on a few neighbouring lines at a time. Timed by the cases `gather` along dim 0."""

    # Data of up to RESIDENT_L2 stays in L2 even when every SM reads it. A panel aims for PANEL_L2.
    RESIDENT_L2, PANEL_L2 = 0.4, 0.08
    FEWEST_LINES, MOST_LINES = 16, 64
    # A panel of rows is ROW_BYTES wide. If each row is taken NARROWED_USES times, the panel narrows
    # until it fits in NARROWED_L2, but not below a cache line.
    ROW_BYTES, MIN_ROW_BYTES, NARROWED_L2, NARROWED_USES = 1024, 128, 0.56, 4
    # Panels pay only with at least one index for every MIN_USE elements of a line.
    MIN_USE = 16


class Slabs:
    """A gather from copies of a few columns. Timed by the cases `scale gather dim 0`."""

    # Slabs pay if a line spans FROM_BYTES, and has MIN_USE indices for each of its elements.
    FROM_BYTES, MIN_USE = 512 << 20, 3 / 4
    SLAB_L2, TILE = 0.8, 2048


class Reuse(NamedTuple):
    """A threshold: rows have at least `row_bytes`, and are taken `uses` times on average."""

    row_bytes: int
    uses: int


class RowGather:
    """A gather of whole rows. Timed by the cases `gather tokens` and `gather ... rows`."""

    MIN_BYTES = 16
    TILE: Final = {1: 4096, 2: 2048, 4: 1024, 8: 512}
    # Rows of 8-byte elements that cannot move as vectors must fill this share of their tile.
    MIN_FILL = 0.75
    # Visited in sorted order, each row is fetched only once. That pays from IN_ORDER if the index
    # is sorted already, and from SORTED if it must be sorted first. Timed by the cases
    # `index_select`.
    IN_ORDER, SORTED = Reuse(row_bytes=128, uses=2), Reuse(row_bytes=512, uses=4)
    # Within a window of the table of this size, rows need not be in order.
    WINDOW_L2 = 0.04


class StagedGather:
    """A gather from lines in shared memory. Timed by the cases `gather` along dim 1."""

    # A line is staged in shared memory if it has more than ABOVE elements, which is too long for L1
    # to serve, and if it fits and is used enough. MAX_BYTES is all the shared memory that a program
    # has on sm_75 and gfx942.
    ABOVE, MAX_BYTES = 1024, 65536
    MIN_USE, MIN_LINES = 1 / 8, 128
    # A program serves this many line lengths of indices, so that a few long lines fill the GPU.
    SEGMENT_LINES = 4
    # The keys are the line's length, rounded up to a power of two.
    SHORT: Final = {2048: Tiling(512), 4096: Tiling(1024, warps=8), 8192: Tiling(1024, warps=8)}
    LONG = Tiling(4096, warps=32)


class Atomics:
    """Sums of single elements. Timed by the cases `gather backward` and `gather deterministic`."""

    SEND = Tiling(256)
    # Atomics on one cache line queue up, so programs take turns among up to MOST_WAYS slices of the
    # outer dims, if a slice has LONG_SLICE values or more.
    MOST_WAYS, LONG_SLICE = 64, 1 << 13
    FINISH_TILE = 1024
    # Within these limits, one program owns a line: it zeroes it and adds to it.
    OWNED = Tiling(1024, warps=16)
    OWNED_SHORTEST, OWNED_LONGEST = 1024, 8192
    OWNED_MIN_LINES, OWNED_MAX_ADDENDS = 1024, 32768
    # A program also owns a line in a sum so small that the GPU does all of it at once, because that
    # saves the host a launch. Timed by the case `eager`.
    OWNED_FEW_LINES, OWNED_FEW_ADDENDS = 512, 1024


class RadixSort:
    """The sort. Timed by the bound `sort` in the cases `reduce`, and by `new size index_add_`."""

    BLOCKS = (
        Tiling(64, warps=1),
        Tiling(256, warps=2),
        Tiling(1024, warps=8),
        Tiling(2048, warps=8),
        Tiling(4096, warps=8),
    )
    # From this many entries on, throughput counts for more than latency. Loops are unrolled, and
    # the largest block is used.
    MANY_ENTRIES = 3 << 19
    DIGIT_BITS = 11
    # If the table has no more than SMALL_TABLE counts, one pass sorts by all bits. PROGRAMS
    # programs fill the GPU.
    SMALL_TABLE, PROGRAMS = 1 << 20, 256
    MERGED_PER_WARP, SEARCH_TILE = 256, 256
    # Each block adds up the table for itself, which saves the scan's launch, if all together read
    # no more counts than this. That many cost the GPU 3 µs, and the launch costs the host 6.
    SUMMED_READS = 1 << 22
    SUM_TILE, FEWEST_SUMMED_BINS, MOST_SUMMED_BINS = 8192, 128, 4096


class RunTile(NamedTuple):
    """A warp's tile, for runs whose mean length is at least `mean_run`.

    Attributes:
        nbytes: the bytes in the tile.
        most_runs: the most runs that it takes.
        unroll: how many rows of each run it loads at once.
    """

    mean_run: int
    nbytes: int
    most_runs: int
    unroll: int


class SortedRuns:
    """Folds over sorted runs.

    Timed by the cases `index_add`, `reduce` and `gather backward`, and `make sweep`.
    """

    # A sum is sorted if this many columns share an index.
    MIN_WIDTH = 32
    # The exception is int32 and int64, where atomics also give the same bits every time, and are
    # faster for fewer values than this.
    MIN_INTEGERS = 1 << 23
    # A sum of narrower rows is sorted to spare a buffer of wider sums, if that would have SPARSITY
    # elements for each entry. Unless the sum must be deterministic, the buffer must also have
    # MIN_ELEMENTS, to repay the sort's launches.
    SPARSITY, MIN_ELEMENTS = 16, 1 << 24
    # With more targets for each entry than this, programs go through the entries, not the targets.
    TARGETS_PER_ENTRY = 8

    TILES = (
        RunTile(mean_run=8, nbytes=512, most_runs=32, unroll=8),
        RunTile(mean_run=1, nbytes=1024, most_runs=32, unroll=2),
        RunTile(mean_run=0, nbytes=2048, most_runs=64, unroll=1),
    )
    MOST_SCALARS, FEWEST_COLUMNS = 256, 4
    # Rows that are read this many bytes at a time are not needed again, and should leave L2 first.
    STREAMED_BYTES = 128
    # The programs that take chunks are spread over this first share of the programs.
    CHUNKS_WITHIN_PERCENT = 75

    # These fix the order of the additions, so a change to them changes the last bits of sums.
    SHORTEST_CHUNK, MOST_CHUNKS, MOST_PIECES, UNCUT = 32, 1 << 17, 1 << 21, 256
    FEW_CHUNKS, FEW_JOINED_ROWS, MANY_JOINED_ROWS = 1 << 11, 32, 128

    JOIN, JOIN_UNROLL = Tiling(1024), 8


class Sharing(NamedTuple):
    unroll: int
    ways: int


class Ways:
    """Several lanes that share one run.

    Timed by the cases `softmax`, `scatter_max` and `segment_csr`. All of these fix the order of the
    additions.
    """

    # Several lanes share each run of narrow rows, so that longer runs need not be cut.
    MOST_BYTES, MEAN_RUN, SHORTEST_CHUNK = 64, 8, 128
    TWO_TILES, IN_ORDER = Sharing(unroll=4, ways=4), Sharing(unroll=8, ways=2)


class Offsets:
    """An index that is given by offsets. Timed by the cases `segment_csr`."""

    TILE = 512


class Shares:
    """The second pass of a softmax. Timed by the cases `softmax`."""

    TILE = 1024
