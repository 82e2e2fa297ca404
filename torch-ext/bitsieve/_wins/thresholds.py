"""What calls cost on an H100, and the sizes from which bitsieve takes them.

Times are picoseconds, and sizes count elements unless their names say bytes. A pick takes rows or
elements by index, and an addend is one element that a sum adds. `python -m benchmarks.switch.sweep
--always` shows where ours overtakes torch's, and `python -m benchmarks.switch.ladder` shows the
effect on a whole model.
"""

MICROSECOND = 1e6


class Host:
    """The least that a call must save the GPU: three times what it adds to the host in a model.

    The margin is there because a step may be bound by the host, where GPU time is worth nothing.
    """

    MARGIN = 3
    PICK = MARGIN * 30 * MICROSECOND
    # `x[ids]` first wraps negative ids, in two more launches.
    SUBSCRIPT = MARGIN * 50 * MICROSECOND
    SUM = MARGIN * 60 * MICROSECOND
    REDUCE = MARGIN * 120 * MICROSECOND
    # Where torch sorts too, it takes the host as long as we do.
    SORTED_SUM = 30 * MICROSECOND
    # In a compiled graph, each kernel over sorted entries is charged apart from their shared sort.
    COMPILED_WALK = MARGIN * 60 * MICROSECOND
    COMPILED_SORT = MARGIN * 120 * MICROSECOND


class PickRates:
    """The device time of picking whole rows."""

    # The least that torch takes for an aligned row, however short.
    TORCHS_ROW = 600
    # What we save on each element, where torch copies rows one element at a time.
    SAVED_SINGLY = 1.4
    # The time for a byte: if the table fits L2, if we reuse its rows in order, and otherwise.
    BYTE_FROM_L2, BYTE_REUSED, BYTE_FROM_MEMORY = 0.4, 0.47, 0.65
    # A table stays in L2 if it fills at most this share of it.
    RESIDENT_L2 = 0.4
    # We reuse the rows of a larger table if each is picked this many times on average.
    REUSE = 4


class SumRates:
    """The device time of summing whole rows."""

    # torch's time for each addend: in `index_add`, in `scatter_add`, and in its sums that sort.
    TORCHS_INDEX_ADD, TORCHS_SCATTER_ADD, TORCHS_SORTED = 7.2, 3.6, 5.0
    # The same for its maxima, minima and means.
    TORCHS_SCATTER_REDUCE = 5.5
    # Merging our `scatter_reduce` with its input takes this many passes over that input.
    MERGING_PASSES = 7
    # Our sort takes a fixed time, and then a time for each entry.
    START, SORTED_ENTRY = 20 * MICROSECOND, 62
    # The time to read or write a byte of memory.
    BYTE = 0.36
    # Where torch adds whole rows in bulk: its least time for a byte, and the share of L2 that keeps
    # its targets.
    BULK_BYTE, RESIDENT_L2 = 0.57, 0.6


class CompiledRates:
    """Device times in a compiled graph, on an H200: an H100's SMs and L2, with faster memory."""

    # Inductor's time to add a byte with atomics, and its extra time if that byte misses L2.
    ATOMIC_BYTE, MISSED_BYTE = 0.42, 0.6
    # The share of L2 that keeps a tensor's rows.
    RESIDENT_L2 = 0.4
    # What our dot saves on each byte that misses L2, since sorting lets L1 serve one of its rows.
    SAVED_BY_DOT = 0.2
    # Our least time for an entry, and our time for a byte of a picked row.
    ENTRY, PICKED_BYTE = 20, 0.19
    # How many passes over the result we make if it is combined with a base.
    PASSES_WITH_BASE = 4


# Other calls get no estimate. Each has a size threshold, at which it saves about what `Host` asks.


class MaskWins:
    # `masked_scatter` needs an input of this size.
    SCATTERED = 1 << 23
    # `x[mask] = values` needs this many values. It visits all of `x`, so the values must also be at
    # least this share of it.
    PUT, PUT_SHARE = 1 << 24, 1 / 8
    # Adding to the selected rows takes three passes, which pay only for rows up to this width.
    WIDEST_ADDED = 32


class PickWins:
    # A pick of rows never saves enough if it has both fewer rows and fewer elements than these.
    ROWS, IN_ROWS = round(Host.PICK / PickRates.TORCHS_ROW), 1 << 25
    # A pick of single elements needs this many of them.
    ELEMENTS = 1 << 24
    # It also needs this many indices for each element of a line.
    MIN_USE = 1 / 4
    # For lines that lie side by side in memory: there must be this many, and together they must
    # exceed this share of L2.
    LINES_SIDE_BY_SIDE, PANELS_L2 = 64, 0.64
    # A contiguous line must be longer than the first of these, and no larger than the second.
    LONG_LINE, LONGEST_LINE_BYTES = 1024, 65536
    # A pick from contiguous lines needs this many indices in all.
    FROM_LONG_LINES = 1 << 26


class SumWins:
    # No `index_add` or `scatter_add` with fewer addends is taken.
    FEWEST = 1 << 21
    # A sum of wide rows needs this many addends to beat each of these operators of torch's.
    BY_INDEX_ADD, BY_SCATTER_ADD, BY_SCATTER_REDUCE = 1 << 25, 1 << 26, 1 << 26
    # A row counts as wide from this many elements.
    NARROWEST_ROW = 32
    # Wide rows also need this many entries for each target, or else to be aligned and this long.
    DENSE, LONG_ROW_BYTES = 2, 256
    # A 16-bit sum of narrow rows needs a result of at most this size, and this many addends for
    # each of its elements.
    BUFFERED, CROWDED = 1 << 21, 8
    # Where torch sorts too, this many rows are enough if each has at most this many elements.
    SORTED_ROWS, NARROW = 1 << 19, 8
    # Where it sorts and there are dims before the indexed one, rows need this many addends.
    IN_PLANES = 1 << 25


class RankWins:
    # From this many elements, or a line of this length, torch's `topk` makes many launches, and
    # takes the host longer than ours.
    ELEMENTS, LONG_LINE = 1 << 20, 20_000
    # For a larger k than this, we make as many launches as torch.
    SMALL_K = 4096
    # Such a k needs this many elements, and must be at most this share of a line.
    FOR_A_LARGE_K, LARGEST_SHARE = 1 << 24, 1 / 16


class CompiledWins:
    # We may store weights that Inductor would fuse away, up to this share of the addends.
    MOST_STORED = 1 / 8
