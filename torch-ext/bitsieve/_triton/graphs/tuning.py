"""Tile sizes of the kernels on edges, as `_triton.tuning` describes."""

from ..tuning import Tiling


class Ends:
    """Case `edges sort`."""

    TILE = 1024


class Aggregation:
    """Cases `aggregate`, and `make graphs`."""

    PANEL_BYTES, TILE_BYTES, UNROLL = 256, 512, 8
    SHORTEST_CHUNK, SORTS, STREAMS = 128, True, True
    SORT_TILE = 512


class Dots:
    """Cases `dot`."""

    TILE = Tiling(2048)
    # It fixes the order of the additions, so a change to it changes the last bits of results.
    MOST_CHANNELS = 128
    MOST_COLUMNS, BY_PANELS = 256, False


class Ties:
    TILE, MOST_COLUMNS = 1024, 128
