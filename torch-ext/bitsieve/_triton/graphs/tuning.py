"""Tile sizes of the kernels on edges, as `_triton.tuning` describes."""

from typing import NamedTuple


class Ends:
    """Case `sort edges`."""

    TILE = 1024


class RunShare(NamedTuple):
    """How a warp takes runs of some mean length.

    Attributes:
        vectors: the vectors that each thread holds, and the fewest runs of all but the widest rows.
        fewest_runs: it gives each run several ways only while it still has so many runs.
    """

    vectors: int
    fewest_runs: int


class Aggregation:
    """Cases `aggregate` and `edges`, and `make graphs`."""

    # These fix the order of the additions, so a change to them changes the last bits of sums.
    CHUNK, BYTES_PER_STEP, FEWEST_STEPS = 128, 1 << 25, 4
    MOST_WAYS, LONG_FROM, FEWEST_PER_THREAD = 4, 6, 2
    SHORT, LONG = RunShare(vectors=2, fewest_runs=16), RunShare(vectors=1, fewest_runs=4)
    # Rows that are whole panels are cut into them, unless each is read too seldom to stay in L2.
    PANEL_BYTES, MOST_BYTES, MOST_COLUMNS = 256, 1024, 256


class Unroll:
    """The rows that a lane of `aggregate` has in flight.

    Short runs would waste deep steps. Wide tiles and 16-bit rows would need over 64 registers, with
    which an SM holds fewer warps.
    """

    SHALLOW, USUAL, DEEP = 4, 6, 8


class SortedWeights:
    """Cases `aggregate` and `dot`."""

    # Fetching a weight by its edge takes about as long as fetching so many bytes of a row.
    ROW_BYTES = 128
    # With more weights for each panel, those of an edge fill enough of a sector as they lie.
    MOST_PER_PANEL = 2
    # Beside a single panel that fills no more of L2 than this, the weights stay there too.
    RESIDENT_L2 = 0.4
    # Fewer edges save the GPU less than the launch costs the host.
    FEWEST_EDGES = 1 << 17
    TILE = 512


class Dots:
    """Cases `dot`."""

    TILE, MOST_COLUMNS = 1024, 128
    # It fixes the order of the additions, so a change to it changes the last bits of results.
    MOST_CHANNELS = 32
    # The senders' rows go in panels of heads if they fill more of L2 than this.
    RESIDENT_L2 = 0.8


class Ties:
    """No case times it: it reads what `dot` does, and writes less."""

    TILE, MOST_COLUMNS = 1024, 128
