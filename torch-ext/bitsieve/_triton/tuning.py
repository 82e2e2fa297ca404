"""Tile sizes and thresholds, as one policy for each kernel or choice of path.

All were measured on an H100 80GB HBM3 with Triton 3.6. Each policy names the cases of `make bench`
that show a change to it. Keys of 1 to 8 are bytes an element. A name that ends in `_L2` is a share
of the L2 that the GPU reports, which there is 50 MiB.
"""

import math
from typing import Final, NamedTuple


class Tiling(NamedTuple):
    tile: int
    warps: int = 4


class Ranking:
    """Cases `select`, `static` and `nonzero`."""

    # Flags that one program packs. A rank within a group must fit in int16, every tile of a
    # selection must divide it, and exported programs store a length that follows from it.
    GROUP = 16384
    INT64S_PER_GROUP = GROUP // 32 * (4 + 2) // 8 + 1  # its words, their ranks, and its start
    # Contiguous bools are packed four to an operation, and need fewer lanes than other flags.
    QUADS_WARPS, WARPS = 8, 16
    SCAN_TILE_PER_WARP = 256
    SCAN_WARPS, LONG_SCAN_WARPS = 4, 16


class Take:
    """Cases `select` and `static`."""

    TILE = 2048
    # A group with fewer true flags than this is walked bit by bit, a span to a program.
    SPARSE_BELOW: Final = {
        n: Ranking.GROUP // part for n, part in {1: 12, 2: 11, 4: 9, 8: 6}.items()
    }
    SPAN = 4096


class Put:
    """Cases `scatter`, `rows scatter` and `backward`. Every element is written, in small tiles."""

    TILE: Final = {1: 2048, 2: 1024, 4: 1024, 8: 512}
    NARROW_BELOW = 32  # from this width on, rows get the next
    ROW_TILE: Final = {1: 4096, 2: 2048, 4: 1024, 8: 512}


class SelectedTiles:
    """Cases `rows`, `put_`, `take`, `compact` and `view transposed`, and `make sweep`."""

    BY_ELEMENT = Tiling(1024)
    # In planes, a narrower row gets no lanes of its own, unless it is whole vectors. From this
    # width on, `Sparse.ROWS_BELOW` applies.
    NARROW_BELOW = 24
    # The rows that a transposed tile reads together, and the planes that share a look-up.
    ROWS = 8
    # Where a row is a flag: each lane's loads, by their bytes. Those of unselected rows do nothing.
    LOADS: Final = {1: 16, 2: 16, 4: 16, 8: 8, 16: 8}
    # Every warp across a row repeats its look-up, which shows if it is short and not vectorised.
    SHORT_ROW, BY_SHORT_ROW = 512, Tiling(1024, warps=2)


class Sparse:
    """Cases `select` and `nonzero` at 1%, and `make sweep`."""

    # With less than one flag in so many true, each place of the result searches for its flag.
    ELEMENTS_BELOW, TILES_BELOW, ROWS_BELOW, INDICES_BELOW = 64, 8, 4, 12
    MIN_ELEMENTS = 1 << 24  # fewer are all visited in the time of one search
    TILE = 512  # vectors


class Prefetch:
    """Cases `take`, `rows select` and `size select`."""

    # About what the GPU can read while the host learns a count and launches the copy.
    READ_L2 = 0.4
    # Smaller calls are bound by the host. In larger ones it would push the ranked bits out of L2.
    LEAST_INPUT_L2, MOST_INPUT_L2 = 0.64, 6.4


class Transposed:
    """Cases `view transposed`."""

    FETCH_BYTES, MIN_COLUMNS = 64, 32


class TransposedFlags:
    """Cases `view transposed`."""

    MIN_NEIGHBOURS = 8
    ROWS, TILE, WARPS = 128, 1024, 8


class Indices:
    """Cases `nonzero`."""

    BY_COLUMN, BY_ROW = Tiling(1024, warps=1), Tiling(256, warps=4)


class Counts:
    """Not tuned: it is a few loads a row."""

    TILE = 256


class SmallSelection:
    """Up to a tile of elements, a whole selection of a fixed size is one program."""

    TILE, WARPS = 4096, 16


class Bits:
    """Cases `scale pack_bits`."""

    TILE = 4096


class Compaction:
    """Cases `compaction`."""

    TILE, WARPS = 256, 2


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


class RowGather:
    """Cases `gather tokens` and `gather ... rows`."""

    MIN_BYTES = 16
    TILE: Final = {1: 4096, 2: 2048, 4: 1024, 8: 512}
    # Rows that move in single elements of 8 bytes must fill so much of their tile.
    MIN_FILL = 0.75
    # Cases `index_select`. In the order of their sources, rows are each fetched once. That pays
    # from so many bytes a row and uses a row: if the order is at hand, and if it must be sorted.
    IN_ORDER, SORTED = (128, 2), (512, 4)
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
    """The bound `sort` in cases `reduce`."""

    BLOCKS = Tiling(64, 1), Tiling(256, 2), Tiling(1024, 8), Tiling(2048, 8), Tiling(4096, 8)
    # From here on throughput counts for more than latency: loops unroll, and the last block serves.
    MANY_ENTRIES = 3 << 19
    DIGIT_BITS = 11
    # With no more counts than this, one pass sorts by all bits. So many programs fill the GPU.
    SMALL_TABLE, PROGRAMS = 1 << 20, 256
    MERGED_PER_WARP, SEARCH_TILE = 256, 256


class TableScan:
    """As `RadixSort`, and cases `moe routing`."""

    # A tile's rows and columns, and its warps: the first that covers the table, or else the last.
    SHAPES = (16, 128, 4), (128, 8, 4), (512, 4, 4), (1024, 4, 16)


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

    # From a mean run's length on: a warp's bytes, its most runs, and the rows it loads at once.
    TILES = (8, 512, 32, 8), (1, 1024, 32, 2), (0, 2048, 64, 1)
    MOST_SCALARS, FEWEST_COLUMNS = 256, 4
    # Rows that are read in pieces this long are not needed again, and should leave L2 first.
    STREAMED_BYTES = 128
    # The share of a launch's programs among which those of the chunks are spread.
    CHUNKS_WITHIN = 3 / 4

    # These fix the order of the additions, so a change to them changes the last bits of sums.
    SHORTEST_CHUNK, MOST_CHUNKS, MOST_PIECES, UNCUT = 32, 1 << 17, 1 << 21, 256
    JOINED_ROWS = (32, 1 << 11), (128, math.inf)
    JOIN = 1024, 4, 8


class Routing:
    """Cases `moe routing`. A tile counts logits."""

    # Up to so many logits, smaller programs spread them over the GPU.
    MANY, FEW, FEW_LOGITS = Tiling(1024, warps=1), Tiling(512, warps=1), 1 << 20
    # Up to so many tokens, each has a warp to itself.
    SINGLY = 1024


class Planning:
    """Cases `moe routing` and `moe blocks`. A tile counts slots."""

    # Up to this many slots, a whole plan is one program.
    ALONE, ALONE_LANES_PER_WARP = 512, 64
    LONG, SHORT, SHORT_SLOTS = Tiling(512), Tiling(256), 1 << 14
    # A table with more counts than this is scanned.
    SCAN_ABOVE = 1 << 14
    SUM_TILE, CLEAR_TILE, LABEL_TILE = 8192, 512, 128


class Moving:
    """Cases `moe dispatch` and `moe combine`."""

    DISPATCH_BYTES, DISPATCH_WARPS = 2048, 1
    COMBINE, DOTS = Tiling(1024, warps=2), Tiling(512, warps=1)
    # What a batch of choices may hold in registers: links in dispatch, a column's bytes in combine.
    BATCH_LINKS, BATCH_BYTES = 2, 32


class Gating:
    """Cases `moe layer training`."""

    ROWS, COLUMNS = 8, 128


class UnusedRows:
    """Cases `moe layer training`, where there are none: so many programs still fill the GPU."""

    TILE, MOST_PROGRAMS = 4096, 1024


class ProductTile(NamedTuple):
    """A program's rows and columns, the depth of a stage, and the blocks that share L2."""

    rows: int
    columns: int
    step: int
    stages: int
    group: int = 1
    warps: int = 4


class Product:
    """Cases `moe inference`."""

    # Up to this many slots, a program finds its block among the ids, with no plan.
    FEW_SLOTS = 128
    # The experts that a program tests at once, in search of its block's.
    PROBES = 128
    # Up to so many rows for the mean expert.
    TILES: Final = {
        2: (
            (12, ProductTile(16, 64, 128, 3)),
            (24, ProductTile(32, 128, 128, 3)),
            (44, ProductTile(64, 64, 128, 3)),
            (80, ProductTile(128, 128, 64, 3, warps=8)),
            (math.inf, ProductTile(128, 256, 64, 4, group=8, warps=8)),
        ),
        4: (
            (12, ProductTile(16, 64, 64, 3)),
            (96, ProductTile(64, 64, 32, 3)),
            (math.inf, ProductTile(128, 128, 32, 3, warps=8)),
        ),
    }
    # A deeper product of few rows has fewer programs for its bytes, which must each load more.
    DEEP, DEEP_STAGES = 2048, 5
    SUM_TILE = 512
    # From so many rows an expert, and so wide a token, torch's native `grouped_mm` gains more on
    # the products than it loses on a dispatch and an activation.
    NATIVE_ROWS, NATIVE_WIDTH = 1024, 4096


# From where the switch takes a call: `python -m benchmarks.switch.sweep --always`. Sizes count
# elements. Each leaves torch's kernel about as long as a call here takes the host.
class MaskWins:
    SCATTERED = 1 << 23
    # Rows are taken from so large a tensor, or by so many flags.
    TAKEN, FLAGS = 1 << 24, 1 << 20
    # A put visits all of a tensor, so it must also replace this share of it.
    PUT, PUT_SHARE = 1 << 24, 1 / 8
    # Adding to the selected rows takes three passes, which only narrow ones repay.
    WIDEST_ADDED = 32


class PickWins:
    # Aligned rows: so many short ones, or so many bytes of rows that are each taken so often.
    ROWS, SHORT_ROW_BYTES = 1 << 16, 512
    REUSED_BYTES, REUSE = 1 << 27, 4
    # Rows that torch moves element by element.
    SINGLY = 1 << 24
    # `x[ids]` needs so many times more, since it first wraps negative ids.
    SUBSCRIPT_FACTOR = 2
    # Single elements, with so many indices for each element of a line. Lines that lie side by
    # side must also be so large.
    ELEMENTS, MIN_USE, PANELS_L2 = 1 << 24, 1 / 4, 0.64


class RowSums(NamedTuple):
    width: int
    addends: int


class SumWins:
    FEWEST = 1 << 21
    # torch's `index_add` is the slower of its two.
    INDEX_ADD, SCATTER_ADD = RowSums(32, 1 << 24), RowSums(64, 1 << 25)
    # Rows also need so many entries a target, or to be aligned and this long.
    DENSE, LONG_ROW_BYTES = 2, 256
    # Narrow 16-bit sums: into no more elements than this, with so many addends for each.
    BUFFERED, CROWDED = 1 << 21, 8
    # Where torch sorts too, so many rows that are no wider than this.
    SORTED_ROWS, NARROW = 1 << 19, 8
