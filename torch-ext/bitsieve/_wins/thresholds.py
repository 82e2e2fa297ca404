"""From where a call is taken: `python -m benchmarks.switch.sweep --always`.

Sizes count elements.
"""

from typing import NamedTuple


class MaskWins:
    SCATTERED = 1 << 23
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
    LONG_LINE, LONGEST_LINE_BYTES, LINES_SIDE_BY_SIDE, REUSED_L2 = 1024, 65536, 64, 0.4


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
