"""A stable radix sort of each line of an index, over only the bits that its `size` needs.

Entries are numbered consecutively across all lines, and so are their positions after the sort. An
entry out of range gets the target `size`, which sorts last. The results are:

    pairs     for each position, its target and its entry, side by side so that they move together
    starts    for each line, the first position of each target up to `size`, then the line's end

Those starts are "by target". Where targets far outnumber entries, they can be listed "by entry"
instead: for each position, the start and the stop of the run that holds it.

Each pass sorts by one digit, whose values are called bins. A line is cut into blocks.
`_sort_blocks` sorts each block and writes its counts to a table, and `_merge_blocks` uses the table
to move each entry to its place in the line.
"""

from __future__ import annotations

from typing import Any, Literal, NamedTuple, Optional, TypedDict

import torch
import triton
import triton.language as tl
from torch import Tensor

from ..._checks.sizes import surely
from ..._runtime import Run, Sizes, allocator, pinned
from ..._runtime.launch import into, kernel
from ..primitives.flags import as_mask
from ..primitives.layout import Layout, first_position, narrow, offsets
from ..primitives.rows import lanes_up_to, power_of_two, tiles
from ..primitives.sort import KEY_BITS, count_below, sort
from ..primitives.table import bind_scan
from ..tuning import Tiling
from .tuning import RadixSort
from .walk import load_index

Starts = Optional[Literal["by target", "by entry"]]
# It gives the pairs, and any starts.
Sort = Run[[Tensor], tuple[Tensor, Any]]
WIDE_FROM = 2**30  # Below this, the sum of two positions fits in int32.
_SUM_TILE = tl.constexpr(RadixSort.SUM_TILE)


class Lines(NamedTuple):
    """An index of `lines` lines. Each has `taken` entries, which name one of its `size` targets."""

    lines: int
    taken: int
    size: int


class _Digit(NamedTuple):
    """`target >> shift & mask`, which takes `bins` values."""

    shift: int
    mask: int
    bins: int


class _Pass(TypedDict):
    """The arguments of both kernels of a pass."""

    layout: Layout | None
    n: int
    taken: int
    size: int
    shift: int
    mask: int
    bins: int
    CHECKS: bool
    BLOCK: int


def position_dtype(entries: int, size: int) -> torch.dtype:
    return torch.int64 if surely(entries >= WIDE_FROM) or surely(size >= WIDE_FROM) else torch.int32


def prepare_sort(
    like: Tensor,
    layout: Layout,
    shape: Lines,
    starts: Starts = "by target",
    checks: bool = False,
    ignored_bits: int = 0,
) -> Sort:
    """Return `run(sizes, index)`, which gives the pairs and the starts, or None for no `starts`.

    If it `checks`, an entry out of range is an error. With no `starts`, it can leave the lowest
    `ignored_bits` of each target unsorted, which saves passes.
    """
    lines, taken, size = shape
    dtype, digits = position_dtype(lines * taken, size), _digits(shape, ignored_bits)
    # If one digit covers the whole target, the starts of its bins are the starts of the runs.
    counts_targets = len(digits) == 1 and starts == "by target"
    first = _bind_pass(like, layout, shape, digits[0], dtype, counts_targets, checks)
    if counts_targets:
        return first

    others = [_bind_pass(like, None, shape, digit, dtype) for digit in digits[1:]]
    by_entry = starts == "by entry"
    slots, tile = lines * (2 * taken if by_entry else size + 2), RadixSort.SEARCH_TILE
    search = _search.bind(
        tiles(slots, tile), slots=slots, taken=taken, size=size, BY_ENTRY=by_entry, TILE=tile
    )
    find_starts = into(search, allocator(like, (slots,), dtype))

    def run(sizes: Sizes, index: Tensor) -> tuple[Tensor, Tensor | None]:
        pairs, _ = first(sizes, index)
        for sort_by_digit in others:
            pairs, _ = sort_by_digit(sizes, pairs)
        return pairs, (find_starts(sizes, pairs) if starts else None)

    return run


def _block(shape: Lines) -> Tiling:
    """Choose the smallest block that holds a whole line, or else the largest one that pays."""
    *_, usual, largest = RadixSort.BLOCKS
    if shape.taken <= largest.tile:
        return next(each for each in RadixSort.BLOCKS if shape.taken <= each.tile)
    return largest if shape.lines * shape.taken >= RadixSort.MANY_ENTRIES else usual


def _digits(shape: Lines, ignored_bits: int) -> list[_Digit]:
    """Split a target into as few digits as a block's keys and the table allow, the lowest first."""
    (lines, taken, size), (block, _) = shape, _block(shape)
    size >>= ignored_bits
    bits, widest = max(pinned(size.bit_length()), 1), KEY_BITS - (block - 1).bit_length()
    table = lines * tiles(taken, block) * size
    if taken > block and (bits > widest or table > max(RadixSort.SMALL_TABLE, 2 * lines * taken)):
        widest = RadixSort.DIGIT_BITS
    width = tiles(bits, tiles(bits, widest))
    mask = (1 << width) - 1
    shifts = range(0, bits, width)
    return [_Digit(ignored_bits + shift, mask, min(size >> shift, mask) + 1) for shift in shifts]


def _bind_pass(
    like: Tensor,
    layout: Layout | None,
    shape: Lines,
    digit: _Digit,
    dtype: torch.dtype,
    wants_totals: bool = False,
    checks: bool = False,
) -> Sort:
    """Bind one pass, whose `run` gives the pairs sorted by `digit`, and where each bin starts.

    It reads an index with this `layout`, or the previous pass's pairs if that is None. For lines of
    one block, the bins' starts are None unless it `wants_totals`.
    """
    (lines, taken, size), (block, warps) = shape, _block(shape)
    n, blocks, width = lines * taken, tiles(taken, block), digit.bins + 1
    has_table = blocks > 1 or wants_totals
    # While the GPU has room, several programs sort one block, and each counts some of its bins.
    tile = lanes_up_to(block, max(digit.bins, block // 8)) if has_table else 0
    copies = min(tiles(digit.bins, tile), tiles(RadixSort.PROGRAMS, lines * blocks)) if tile else 1
    this_pass = _Pass(
        layout=layout,
        n=n,
        taken=taken,
        size=size,
        shift=digit.shift,
        mask=digit.mask,
        bins=digit.bins,
        CHECKS=checks,
        BLOCK=block,
    )
    sort_blocks = _sort_blocks.bind(
        lines * blocks * copies,
        warps,
        **this_pass,
        copies=copies,
        IS_LINE=blocks == 1,
        ROLLED=n < RadixSort.MANY_ENTRIES,
        BIN_TILE=tile,
        THREADS=32 * warps,
    )
    new_pairs = allocator(like, (n, 2), dtype)
    new_table = allocator(like, (lines * blocks * width,), dtype)

    def run_alone(sizes: Sizes, unsorted: Tensor) -> tuple[Tensor, Tensor | None]:
        pairs = new_pairs(sizes)
        table = new_table(sizes) if has_table else None
        sort_blocks(sizes, unsorted, pairs, table)
        return pairs, table

    if blocks == 1:
        return run_alone
    new_lanes = allocator(like, (n,), torch.int16)
    new_totals, summed_bins = allocator(like, (lines * width,), dtype), _summed_bins(shape, digit)
    scan = None if summed_bins else bind_scan(lines, blocks, width)
    merge_warps = tiles(block, RadixSort.MERGED_PER_WARP)
    merge = _merge_blocks.bind(lines * blocks, merge_warps, **this_pass, SUMMED_BINS=summed_bins)

    def run(sizes: Sizes, unsorted: Tensor) -> tuple[Tensor, Tensor]:
        lanes, table = new_lanes(sizes), new_table(sizes)
        sort_blocks(sizes, unsorted, lanes, table)
        totals = new_totals(sizes)
        if scan:
            scan(sizes, table, totals)
        merge(sizes, unsorted, lanes, table, totals, pairs := new_pairs(sizes))
        return pairs, totals

    return run


def _summed_bins(shape: Lines, digit: _Digit) -> int:
    """Return the lanes with which each block sums the table for itself, or 0 if a scan must."""
    if digit.bins > RadixSort.MOST_SUMMED_BINS:
        return 0
    lanes = power_of_two(max(digit.bins, RadixSort.FEWEST_SUMMED_BINS))
    blocks = tiles(shape.taken, _block(shape).tile)
    return pinned(lanes) if shape.lines * blocks * blocks * lanes <= RadixSort.SUMMED_READS else 0


@triton.jit
def _locate(block: tl.tensor, taken: tl.tensor, BLOCK: tl.constexpr) -> tl.tuple:
    """Return a block's line, how many of that line's entries precede it, and how many it holds."""
    blocks = ((taken - 1) // BLOCK + 1).to(tl.int32)
    earlier = (block % blocks).to(taken.dtype) * BLOCK
    return (block // blocks).to(tl.int64), earlier, tl.minimum(taken - earlier, BLOCK).to(tl.int32)


@triton.jit
def _both(pairs_ptr: tl.tensor, position: tl.tensor) -> tl.tensor:
    """Return pointers to both halves of the pair at each position."""
    return pairs_ptr + 2 * position[:, None].to(tl.int64) + tl.arange(0, 2)[None, :]


@triton.jit
def _load_targets(
    unsorted_ptr: tl.tensor, at: tl.tensor, inside: tl.tensor, layout: tl.tuple, size: tl.tensor
) -> tl.tensor:
    """Load targets from an index with this `layout`, or from pairs if that is None."""
    if layout is None:
        return tl.load(unsorted_ptr + 2 * at.to(tl.int64), inside, 0)
    else:
        index, valid = load_index(unsorted_ptr + offsets(at, layout), inside, size)
        return tl.where(valid, index, size)


@triton.jit
def _sorted_pairs(
    unsorted_ptr: tl.tensor,
    first: tl.tensor,
    inside: tl.tensor,
    came_from: tl.tensor,
    layout: tl.tuple,
    size: tl.tensor,
    pairs_ptr: tl.tensor,
    CHECKS: tl.constexpr,
) -> tl.tuple:
    """Return a block's targets and entries, where each lane gets those of the lane `came_from`."""
    dtype: tl.constexpr = pairs_ptr.dtype.element_ty
    at = first + tl.arange(0, came_from.numel)
    if layout is None:
        target, entry = tl.load(_both(unsorted_ptr, at), inside[:, None], 0).split()
        entry = tl.gather(entry, came_from, 0)
    else:
        target = _load_targets(unsorted_ptr, at, inside, layout, size).to(dtype)
        entry = (first + came_from).to(dtype)
    target = tl.gather(target, came_from, 0)
    if CHECKS:
        tl.device_assert((target < size) | ~inside, "index out of bounds")
    return target, entry


@kernel(pointers=3, unspecialized="n taken size shift mask bins copies", asserts=True)
def _sort_blocks(
    unsorted_ptr: tl.tensor,
    out_ptr: tl.tensor,
    table_ptr: tl.tensor,
    layout: tl.tuple,
    n: tl.tensor,
    taken: tl.tensor,
    size: tl.tensor,
    shift: tl.tensor,
    mask: tl.tensor,
    bins: tl.tensor,
    copies: tl.tensor,
    CHECKS: tl.constexpr,
    IS_LINE: tl.constexpr,
    ROLLED: tl.constexpr,
    BIN_TILE: tl.constexpr,
    THREADS: tl.constexpr,
    BLOCK: tl.constexpr,
) -> None:
    """Sort a block by a digit, and count its entries below each bin into its row of the table.

    If the block is a whole line, `out` gets the sorted pairs. Otherwise it gets only the lane that
    each entry came from. `copies` programs sort the same block, and each counts some of its bins.
    """
    block, copy = tl.program_id(0) // copies, tl.program_id(0) % copies
    line, earlier, count = _locate(block, taken, BLOCK)
    first, lane = narrow(line * taken + earlier, n), tl.arange(0, BLOCK)
    inside = lane < count
    target = _load_targets(unsorted_ptr, first + lane, inside, layout, size)
    digit = tl.where(inside, target >> shift & mask, mask).to(tl.int32)
    keys = sort(digit * BLOCK + lane, THREADS, ROLLED)

    if copy == 0:
        if IS_LINE:
            ordered, entry = _sorted_pairs(
                unsorted_ptr, first, inside, keys & BLOCK - 1, layout, size, out_ptr, CHECKS
            )
            tl.store(_both(out_ptr, first + lane), tl.join(ordered, entry), inside[:, None])
        else:
            tl.store(out_ptr + first + lane, keys & BLOCK - 1, inside)
    if table_ptr is not None:
        table_ptr += block.to(tl.int64) * (bins + 1)
        # A line's first block adds the entries of earlier lines, and the scan carries them to the
        # other blocks.
        lead = tl.where(earlier == 0, first, 0)
        tl.store(table_ptr, lead, copy == 0)
        lowest = copy * BIN_TILE
        while lowest < bins:
            bin = lowest + 1 + tl.arange(0, BIN_TILE)
            below = tl.minimum(count_below(keys, bin * BLOCK, ROLLED), count)
            tl.store(table_ptr + bin, lead + below, bin <= bins)
            lowest += copies * BIN_TILE


@kernel(pointers=5, unspecialized="n taken size shift mask bins", asserts=True)
def _merge_blocks(
    unsorted_ptr: tl.tensor,
    lanes_ptr: tl.tensor,
    table_ptr: tl.tensor,
    totals_ptr: tl.tensor,
    pairs_ptr: tl.tensor,
    layout: tl.tuple,
    n: tl.tensor,
    taken: tl.tensor,
    size: tl.tensor,
    shift: tl.tensor,
    mask: tl.tensor,
    bins: tl.tensor,
    CHECKS: tl.constexpr,
    SUMMED_BINS: tl.constexpr,
    BLOCK: tl.constexpr,
) -> None:
    """Move a sorted block's entries to their places in the line.

    An entry is preceded by the entries of earlier blocks up to and including its bin, by those
    before it in its own block, and by those of later blocks below its bin. With `SUMMED_BINS`, the
    table has not been scanned, and each block sums it for itself.
    """
    line, earlier, count = _locate(tl.program_id(0), taken, BLOCK)
    first, lane = narrow(line * taken + earlier, n), tl.arange(0, BLOCK)
    inside = lane < count
    came_from = tl.load(lanes_ptr + first + lane, inside, 0).to(tl.int32)
    target, entry = _sorted_pairs(
        unsorted_ptr, first, inside, came_from, layout, size, pairs_ptr, CHECKS
    )
    bin = target >> shift & mask
    row_ptr = table_ptr + tl.program_id(0).to(tl.int64) * (bins + 1)
    totals_ptr += line * (bins + 1)
    if SUMMED_BINS:
        in_others = _sum_table(row_ptr, totals_ptr, first, earlier, taken, bins, SUMMED_BINS, BLOCK)
        place = tl.gather(in_others, bin.to(tl.int32), 0) + lane
    else:
        in_later = tl.load(totals_ptr + bin) - tl.load(row_ptr + bin)
        has_earlier = as_mask(inside & (earlier > 0))
        place = tl.load(row_ptr - bins + bin, has_earlier, first.to(bin.dtype)) + lane + in_later
    tl.store(_both(pairs_ptr, place), tl.join(target, entry), inside[:, None])


@triton.jit
def _sum_table(
    row_ptr: tl.tensor,
    totals_ptr: tl.tensor,
    first: tl.tensor,
    earlier: tl.tensor,
    taken: tl.tensor,
    bins: tl.tensor,
    BINS: tl.constexpr,
    BLOCK: tl.constexpr,
) -> tl.tensor:
    """For each bin, count the entries of other blocks that precede this block's entries in it.

    A line's first block also stores the totals, which say where each bin starts.
    """
    ROWS: tl.constexpr = _SUM_TILE // BINS
    bin, blocks_before = tl.arange(0, BINS), earlier // BLOCK
    # Blocks are numbered from this one.
    block, stop = -blocks_before, tl.cdiv(taken, BLOCK) - blocks_before
    sums = tl.zeros((ROWS, BINS), row_ptr.dtype.element_ty)
    while block < stop:
        other = block + tl.arange(0, ROWS)[:, None]
        counts_ptr = row_ptr + (other * (bins + 1) + tl.where(other < 0, 1, 0)) + bin[None, :]
        sums += tl.load(counts_ptr, (other != 0) & (other < stop) & (bin < bins)[None, :], 0)
        block += ROWS
    in_others = tl.sum(sums, 0)
    if earlier == 0:
        tl.store(totals_ptr + bin, in_others + tl.load(row_ptr + bin, bin < bins, 0), bin < bins)
        tl.store(totals_ptr + bins, first + taken)
        in_others += first.to(in_others.dtype)  # Later blocks read `first` from this one's row.
    return in_others


@kernel(pointers=2, unspecialized="slots taken size")
def _search(
    pairs_ptr: tl.tensor,
    starts_ptr: tl.tensor,
    slots: tl.tensor,
    taken: tl.tensor,
    size: tl.tensor,
    BY_ENTRY: tl.constexpr,
    TILE: tl.constexpr,
) -> None:
    """Find the starts by bisecting the sorted pairs. A slot is one element of the starts.

    Each slot wants a target, and gets the first position in its line whose target is at least that.
    """
    at = first_position(TILE) + tl.arange(0, TILE)
    slot = narrow(tl.minimum(at, slots - 1), slots)
    if BY_ENTRY:
        line, wanted = slot // 2 // taken, tl.load(pairs_ptr + slot // 2 * 2) + slot % 2
    else:
        each = narrow(size, slots) + 2
        line, wanted = slot // each, slot % each
    start, span = line.to(pairs_ptr.dtype.element_ty) * taken, taken
    while span > 1:
        half = span // 2
        start += tl.where(tl.load(pairs_ptr + 2 * (start + half)) < wanted, half, 0)
        span -= half
    tl.store(starts_ptr + at, start + (tl.load(pairs_ptr + 2 * start) < wanted), at < slots)
