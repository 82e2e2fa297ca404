"""Tile sizes and thresholds of selection by rank, as `_triton.tuning` describes.

All show in cases `topk`, and in `make ranks`. A word is 32 elements of a line.
"""

from typing import Final


class Streaming:
    """The kernels that read a line in stretches, with a thread for each word."""

    WORDS = 128
    LINES_ACROSS = 32


class Masked:
    """The registers of a thread, in a kernel that reads a bitmask.

    Left to guess, the assembler does one of two slow things. It saves registers by waiting for the
    mask before it loads the values. Or it takes so many that an SM holds one program and not two.
    """

    REGISTERS = 128


class Groups:
    """When to choose among groups first. That takes two more launches, so lines must be long."""

    SMALLEST, LARGEST = 8, 128
    # A line needs `SHORTEST_LINE + LONGER_FOR_EACH * k` elements.
    SHORTEST_LINE, LONGER_FOR_EACH = 1536, 32
    # If one program can hold a line, an input with fewer elements is quicker in one launch.
    FEWEST_ELEMENTS = 1 << 22
    # If no program can hold a line's chosen groups, groups double the launches. The input then
    # needs this many elements.
    FEWEST_BEFORE_DIGITS = 1 << 25


class WholeLines:
    """Lines that one program holds in its registers."""

    LONGEST: Final = {1: 32768, 2: 32768, 4: 32768, 8: 16384}
    MOST_WARPS = 16
    # With many lines, each thread takes more words, and several programs share an SM.
    MANY_LINES = 256
    WORDS_EACH: Final = {1: 2, 2: 2, 4: 2, 8: 1}
    LINES_ACROSS, WORDS_ACROSS = 8, 256
    # How many places of the result a thread writes at a time, and the most that it sorts.
    PLACES_EACH, ORDERED_EACH = 4, 2


class Digits:
    """The words in a block, and how many places of the result a block writes at a time."""

    WORDS, PLACES = 256, 512
    COUNTING_WARPS, WRITING_WARPS = 2, 4


class Order:
    """One program sorts up to `MOST` chosen values, with `EACH` of them in each thread."""

    MOST, SMALLEST_TILE, EACH = 4096, 256, 8
    MOVE_TILE = 1024
