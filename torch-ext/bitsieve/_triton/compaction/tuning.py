"""Tile sizes and thresholds of compaction, as `_triton.tuning` describes."""


class Bits:
    """Cases `scale pack_bits`."""

    TILE = 4096


class Compaction:
    """Cases `compaction`."""

    TILE, WARPS = 256, 2
