"""Tile sizes of the kernels on edges, as `_triton.tuning` describes."""

from typing import NamedTuple


class Ends:
    """Copying and listing the edges' ends. Timed by the case `sort edges`."""

    TILE = 1024


class RunShare(NamedTuple):
    """How a warp shares its threads among runs, for graphs of some mean run length.

    Attributes:
        vectors: how many vectors each thread holds. It is also the fewest runs that a warp takes,
            unless its tile has the most columns that are allowed.
        fewest_runs: a warp gives each run several ways only while it still has this many runs.
    """

    vectors: int
    fewest_runs: int


class Aggregation:
    """The kernel of `aggregate`. Timed by the cases `aggregate` and `edges`, and `make graphs`."""

    # These fix the order of the additions, so a change to them changes the last bits of sums.
    CHUNK, BYTES_PER_STEP, FEWEST_STEPS = 128, 1 << 25, 4
    MOST_WAYS, LONG_FROM, FEWEST_PER_THREAD = 4, 6, 2
    SHORT, LONG = RunShare(vectors=2, fewest_runs=16), RunShare(vectors=1, fewest_runs=4)
    # Rows whose size is a multiple of PANEL_BYTES are cut into panels, unless runs are so short
    # that a row is read too seldom to stay in L2.
    PANEL_BYTES, MOST_BYTES, MOST_COLUMNS = 256, 1024, 256


class Unroll:
    """How many rows a lane of `aggregate` loads at once.

    Short runs would leave most of a deep load unused. For wide tiles and 16-bit rows, a deep load
    would need over 64 registers, with which an SM holds fewer warps.
    """

    SHALLOW, USUAL, DEEP = 4, 6, 8


class SortedWeights:
    """When to copy the weights into sorted order. Timed by the cases `aggregate` and `dot`."""

    # Fetching a weight by its edge takes about as long as fetching so many bytes of a row.
    ROW_BYTES = 128
    # With more weights for each panel than this, an edge's weights use enough of a sector unsorted.
    MOST_PER_PANEL = 2
    # If a single panel fills no more of L2 than this, unsorted weights stay in L2 beside it.
    RESIDENT_L2 = 0.4
    # With fewer edges, sorting the weights saves the GPU less than its launch costs the host.
    FEWEST_EDGES = 1 << 17
    TILE = 512


class Dots:
    """The kernel of `dot`. Timed by the cases `dot`."""

    TILE, MOST_COLUMNS = 1024, 128
    # It fixes the order of the additions, so a change to it changes the last bits of results.
    MOST_CHANNELS = 32
    # The senders' rows go in panels of heads if they fill more of L2 than this.
    RESIDENT_L2 = 0.8


class Ties:
    """The kernel that marks ties. No case times it: it reads what `dot` does, and writes less."""

    TILE, MOST_COLUMNS = 1024, 128
