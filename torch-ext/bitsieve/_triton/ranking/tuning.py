"""Tile sizes and thresholds of selection by rank, as `_triton.tuning` describes."""


class Streaming:
    """The kernels that read a line in stretches."""

    WORDS, WARPS = 128, 4
    LINES_ACROSS = 32


class Groups:
    SMALLEST, LARGEST, BIAS = 8, 128, 0
    SHORTEST_LINE, ELEMENTS_A_CHOICE = 4097, 32
    FEWEST_ELEMENTS, FEWEST_FOR_DIGITS = 1 << 22, 1 << 25


class WholeLines:
    LONGEST = {1: 32768, 2: 32768, 4: 32768, 8: 16384}
    MOST_WARPS, EACH, PAIRS_FROM = 16, 1, 2
    LINES_ACROSS, WORDS_ACROSS = 8, 256
    PLACES_EACH, ORDERED_EACH = 4, 2


class Digits:
    WORDS, COUNTING_WARPS, WRITING_WARPS, PLACES = 256, 2, 4, 512


class Order:
    MOST, SMALLEST_TILE, EACH = 4096, 256, 8
    MOVE_TILE = 1024
