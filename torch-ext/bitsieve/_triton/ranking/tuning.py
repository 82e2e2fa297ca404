"""Tile sizes and thresholds of selection by rank, as `_triton.tuning` describes.

All show in cases `topk`, and in `make ranks`. A word is 32 elements of a line.
"""

from typing import Final


class Streaming:
    """The kernels that read a line in stretches, with a thread for each word."""

    WORDS = 128
    LINES_ACROSS = 32


class Masked:
    """Left to guess, the assembler waits for the mask before it loads the values, to save
    registers, or takes so many that an SM holds one program in place of two.
    """

    REGISTERS = 128


class Groups:
    """Their maxima cost two more launches, which a line must be long enough to repay."""

    SMALLEST, LARGEST = 8, 128
    SHORTEST_LINE, LONGER_FOR_EACH = 1536, 32  # The second is for each of k.
    FEWEST_ELEMENTS = 1 << 22  # Fewer are quicker in one launch, if a program holds a line.
    FEWEST_BEFORE_DIGITS = 1 << 25  # Chosen groups that no program holds double the launches.


class WholeLines:
    """Lines that one program holds in its registers."""

    LONGEST: Final = {1: 32768, 2: 32768, 4: 32768, 8: 16384}
    MOST_WARPS = 16
    # With many lines, each thread takes more words, and several programs share an SM.
    MANY_LINES = 256
    WORDS_EACH: Final = {1: 2, 2: 2, 4: 2, 8: 1}
    LINES_ACROSS, WORDS_ACROSS = 8, 256
    # The places of the result that a thread writes at a time, and the most that it puts in order.
    PLACES_EACH, ORDERED_EACH = 4, 2


class Digits:
    """A block's words, and the places of the result that it writes at a time."""

    WORDS, PLACES = 256, 512
    COUNTING_WARPS, WRITING_WARPS = 2, 4


class Order:
    """Up to `MOST` chosen values are sorted by one program, with `EACH` in a thread."""

    MOST, SMALLEST_TILE, EACH = 4096, 256, 8
    MOVE_TILE = 1024
