"""What calls cost on an H100, and from where they are taken.

Times are picoseconds, and sizes count elements. `python -m benchmarks.switch.sweep --always` shows
the crossovers, and `python -m benchmarks.switch.ladder` what a whole model makes of them.
"""

MICROSECOND = 1e6


class Host:
    """The least that a call must save the GPU: three times what it adds to the host in a model.

    A step may be bound by the host, where the GPU's time is worth nothing.
    """

    MARGIN = 3
    PICK = MARGIN * 30 * MICROSECOND
    # `x[ids]` first wraps negative ids, in two more launches.
    SUBSCRIPT = MARGIN * 50 * MICROSECOND
    SUM = MARGIN * 60 * MICROSECOND
    REDUCE = MARGIN * 120 * MICROSECOND
    # Where torch sorts too, it takes the host as long as we do.
    SORTED_SUM = 30 * MICROSECOND
    # In a compiled graph, a sort serves all the walks through its entries.
    COMPILED_WALK, COMPILED_SORT = MARGIN * 60 * MICROSECOND, MARGIN * 120 * MICROSECOND


class PickRates:
    TORCHS_ROW, SAVED_SINGLY = 600, 1.4
    BYTE_FROM_L2, BYTE_REUSED, BYTE_FROM_MEMORY = 0.4, 0.47, 0.65
    # A table stays in so much of L2. A larger one is reused if each row is taken so often.
    RESIDENT_L2, REUSE = 0.4, 4


class SumRates:
    # For each addend: torch's `index_add`, its `scatter_add`, and its sums that sort.
    TORCHS_INDEX_ADD, TORCHS_SCATTER_ADD, TORCHS_SORTED = 7.2, 3.6, 5.0
    # The same for its maxima and means. Merging ours with the input takes so many passes over it.
    TORCHS_SCATTER_REDUCE, MERGING_PASSES = 5.5, 7
    START, SORTED_ENTRY, BYTE = 20 * MICROSECOND, 62, 0.36
    BULK_BYTE, RESIDENT_L2 = 0.57, 0.6


class CompiledRates:
    """Measured on an H200, which has the same SMs and L2, and faster memory."""

    # Inductor's atomics, and what they take more where the result is not in so much of L2.
    ATOMIC_BYTE, MISSED_BYTE, RESIDENT_L2 = 0.42, 0.6, 0.4
    # For each byte of a row that L2 does not hold, as our order lets L1 serve one of the two.
    SAVED_BY_DOT = 0.2
    # Our walks: the least for an entry, a byte of a picked row, and the passes over the result.
    ENTRY, PICKED_BYTE, PASSES_WITH_BASE = 20, 0.19, 4


# All else has a threshold, at which it saves about as much.


class MaskWins:
    SCATTERED = 1 << 23
    # A put visits all of a tensor, so it must also replace this share of it.
    PUT, PUT_SHARE = 1 << 24, 1 / 8
    # Adding to the selected rows takes three passes, which only narrow ones repay.
    WIDEST_ADDED = 32


class PickWins:
    # With fewer rows than this, and fewer elements in them, no pick of rows saves enough.
    ROWS, IN_ROWS = round(Host.PICK / PickRates.TORCHS_ROW), 1 << 25
    # Nor does a pick of fewer single elements.
    ELEMENTS = 1 << 24
    # Single elements need so many indices for each element of a line.
    MIN_USE = 1 / 4
    # Lines side by side must be so many, and so large together.
    LINES_SIDE_BY_SIDE, PANELS_L2 = 64, 0.64
    # Contiguous lines must be within these, and have so many indices in all.
    LONG_LINE, LONGEST_LINE_BYTES, FROM_LONG_LINES = 1024, 65536, 1 << 26


class SumWins:
    FEWEST = 1 << 21
    # With fewer addends, no sum of wide rows saves enough over these operators of torch's.
    BY_INDEX_ADD, BY_SCATTER_ADD, BY_SCATTER_REDUCE = 1 << 25, 1 << 26, 1 << 26
    # Rows must be so wide. They also need so many entries a target, or to be aligned and so long.
    NARROWEST_ROW, DENSE, LONG_ROW_BYTES = 32, 2, 256
    # Narrow 16-bit sums: into no more elements than this, with so many addends for each.
    BUFFERED, CROWDED = 1 << 21, 8
    # Where torch sorts too: so many rows that are no wider than this, or so many addends in planes.
    SORTED_ROWS, NARROW, IN_PLANES = 1 << 19, 8, 1 << 25


class RankWins:
    # From either size on, torch makes many launches, and takes the host longer than we do.
    ELEMENTS, LONG_LINE = 1 << 20, 20_000
    # Past this k we make as many. It then takes so many elements, and at most this share of a line.
    SMALL_K, FOR_A_LARGE_K, LARGEST_SHARE = 4096, 1 << 24, 1 / 16


class CompiledWins:
    # We may store weights that Inductor would fuse away, up to this share of the addends.
    MOST_STORED = 1 / 8
