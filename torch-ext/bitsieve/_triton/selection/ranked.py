"""Ranked bits: a mask packed so that any flag's rank, the true flags before it, is O(1).

Flags come in groups of GROUP. One int64 buffer holds three arrays:

    words   int32, 32 flags each; false past the end of the mask, up to a whole group
    ranks   int16, for each word, the true flags before it in its group
    starts  int64, for each group, the true flags before it; then the count

That is 0.19 byte a flag. No program waits on another, so nothing can hang.
"""

from __future__ import annotations

from functools import partial
from typing import Callable

import torch
import triton
import triton.language as tl
from torch import Tensor

from ..._runtime import Run, allocator, mailbox, resizable
from ..._runtime.devices import empty_beside
from ..._runtime.launch import Launch, kernel
from ..primitives.flags import bit_and_rank, flag_source, load_flags, popcount, to_words
from ..primitives.layout import CONTIGUOUS, first_position, narrow
from ..tuning import Ranking

GROUP = tl.constexpr(Ranking.GROUP)
WORDS = tl.constexpr(Ranking.GROUP // 32)
_MAX_FLAGS = 1 << 38  # leaves the rest of an int64 tally to count programs
_ONE_PROGRAM = tl.constexpr(_MAX_FLAGS)


def groups_for(flags: int) -> int:
    return (flags - 1) // Ranking.GROUP + 1 or 1  # an empty mask has a group


def prepare_rank(mask: Tensor, row_dims: int, width: int) -> Run:
    """Rank the first `row_dims` dims of `mask`, and count `width` elements for each true flag."""
    pack, new_bits = _packer(mask, row_dims, width)(mask)
    new_count, groups = allocator(mask, (), torch.int64), pack.programs

    def run_one_group(mask: Tensor) -> tuple[Tensor, Tensor]:
        bits, count = new_bits(), new_count()
        pack(mask, bits, count, None, None)
        return bits, count

    if groups == 1:
        return run_one_group

    # With no tally, no program can tell that it packed the last group, so the scan is a launch.
    is_long = groups > Ranking.SCAN_WARPS * Ranking.SCAN_TILE_PER_WARP
    warps = Ranking.LONG_SCAN_WARPS if is_long else Ranking.SCAN_WARPS
    scan = _scan.bind(1, (groups, width), (warps * Ranking.SCAN_TILE_PER_WARP,), warps)

    def run(mask: Tensor) -> tuple[Tensor, Tensor]:
        bits, count = new_bits(), new_count()
        pack(mask, bits, None, None, None)
        scan(bits, count)
        return bits, count

    return run


def prepare_rank_and_wait(mask: Tensor, row_dims: int, width: int) -> Run:
    """As `prepare_rank`, but with a function that brings the count to the host. Call it once."""
    bind_pack, device = _packer(mask, row_dims, width), mask.get_device()

    def fit(mask: Tensor) -> Run:
        pack, new_bits = bind_pack(mask)

        def run(mask: Tensor) -> tuple[Tensor, Callable[[], int]]:
            bits, box = new_bits(), mailbox.borrow(device)
            pack(mask, bits, None, box.count, box.tally)
            return bits, box.collect

        return run

    return resizable(fit, mask)


def prepare_rank_and_post(mask: Tensor, row_dims: int, width: int) -> Run:
    """As `prepare_rank`, with a ticket for the count on the host if a mailbox is free."""
    pack, new_bits = _packer(mask, row_dims, width)(mask)
    new_count, device = allocator(mask, (), torch.int64), mask.get_device()

    def run(mask: Tensor) -> tuple[Tensor, Tensor, mailbox.Ticket | None]:
        if (box := mailbox.borrow_for_ticket(device)) is None:
            bits, count = prepare_rank(mask, row_dims, width)(mask)
            return bits, count, None
        bits, count = new_bits(), new_count()
        pack(mask, bits, count, box.count, box.tally)
        return bits, count, mailbox.Ticket(box)

    return run


def _packer(mask: Tensor, row_dims: int, width: int) -> Callable[[Tensor], tuple[Launch, Run]]:
    """Return what gives, for this mask at any leading size, the launch and its bits' allocator."""
    (layout, flags), empty = flag_source(mask, row_dims), empty_beside(mask)
    as_quads = mask.dtype is torch.bool and layout == CONTIGUOUS and mask.data_ptr() % 4 == 0
    warps = Ranking.QUADS_WARPS if as_quads else Ranking.WARPS
    constants = *flags, as_quads, warps * Ranking.SCAN_TILE_PER_WARP

    def bind(mask: Tensor) -> tuple[Launch, Run]:
        n = mask.numel() // width
        if n >= _MAX_FLAGS:
            raise RuntimeError(f"mask must have fewer than 2^38 flags after broadcasting, got {n}")
        groups = groups_for(n)
        new_bits = partial(empty, (groups * Ranking.INT64S_PER_GROUP + 1,), (1,), torch.int64)
        return _pack.bind(groups, (layout, n, groups, width), constants, warps), new_bits

    return bind


@kernel(unspecialized="groups width")
def _pack(
    mask_ptr: tl.tensor,
    bits_ptr: tl.tensor,
    count_ptr: tl.tensor,
    mailbox_ptr: tl.tensor,
    tally_ptr: tl.tensor,
    layout: tl.tuple,
    n: tl.tensor,
    groups: tl.tensor,
    width: tl.tensor,
    MAGNITUDE: tl.constexpr,
    PARTS: tl.constexpr,
    AS_QUADS: tl.constexpr,
    SCAN_TILE: tl.constexpr,
) -> None:
    """Pack one group, and leave its count in `starts`.

    If the total is wanted, on the device or in a mailbox, the last program gives it and scans.
    """
    FINISHES: tl.constexpr = count_ptr is not None or mailbox_ptr is not None
    first = first_position(GROUP)
    if AS_QUADS:
        word = _pack_quads(mask_ptr + first, tl.minimum(n - first, GROUP).to(tl.int32))
    else:
        position = narrow(first, n) + tl.arange(0, GROUP)
        word = to_words(load_flags(mask_ptr, layout, position, position < n, MAGNITUDE, PARTS))

    words_ptr, ranks_ptr, starts_ptr = sections(bits_ptr, groups)
    at = first // 32 + tl.arange(0, WORDS)
    ones = popcount(word)
    count = tl.sum(ones, 0).to(tl.int64)
    tl.store(starts_ptr + tl.program_id(0), count)
    if FINISHES:
        # Before the bulk of the stores, which the atomic's fence would otherwise wait for.
        is_last, count = _add_up(tally_ptr, groups, count)
        if mailbox_ptr is not None:
            tl.store(mailbox_ptr, count * width, is_last)
        if count_ptr is not None:
            tl.store(count_ptr, count * width, is_last)
    tl.store(words_ptr + at, word)
    tl.store(ranks_ptr + at, tl.cumsum(ones, 0) - ones)
    if FINISHES and is_last:
        _counts_to_starts(bits_ptr, groups, SCAN_TILE)


@triton.jit
def _add_up(tally_ptr: tl.tensor, programs: tl.tensor, count: tl.tensor) -> tl.tuple:
    """Return whether this program is the last to get here, and if so the sum of all counts.

    The last one sees what the others stored before this call.
    """
    tl.debug_barrier()
    if tally_ptr is None:
        is_last = programs == 1
    else:
        before = tl.atomic_add(tally_ptr, count + _ONE_PROGRAM, sem="acq_rel")
        is_last = before // _ONE_PROGRAM == programs - 1
        if is_last:
            # An exchange, so that the tally is zero before the host can hear of the count.
            count = tl.atomic_xchg(tally_ptr, 0, sem="relaxed") % _ONE_PROGRAM
    return is_last, count


@triton.jit
def _pack_quads(mask_ptr: tl.tensor, n: tl.tensor) -> tl.tensor:
    """Pack `n` contiguous bools, four to an operation."""
    word = tl.arange(0, WORDS)
    slot = tl.arange(0, 8)[None, :]
    quad_ptr = mask_ptr.to(tl.pointer_type(tl.uint32)) + word[:, None] * 8 + slot
    quad = tl.load(quad_ptr, word[:, None] < n // 32, 0, eviction_policy="evict_first")
    # Set the top bit of each non-zero byte; the product then lines the four up in the top nibble.
    tops = (((quad & 0x7F7F7F7F) + 0x7F7F7F7F) | quad) & 0x80808080
    nibble = ((tops * 0x00204081) >> 28).to(tl.int32)
    whole = tl.sum(nibble << slot * 4, 1)

    last = n // 32 * 32 + tl.arange(0, 32)
    partial = tl.sum(to_words(tl.load(mask_ptr + last, last < n, 0) != 0), 0)
    return tl.where(word == n // 32, partial, whole)


@kernel(unspecialized="groups width")
def _scan(
    bits_ptr: tl.tensor,
    count_ptr: tl.tensor,
    groups: tl.tensor,
    width: tl.tensor,
    TILE: tl.constexpr,
) -> None:
    """Turn the groups' counts into their starts, in one program."""
    tl.store(count_ptr, _counts_to_starts(bits_ptr, groups, TILE) * width)


@triton.jit
def _counts_to_starts(bits_ptr: tl.tensor, groups: tl.tensor, TILE: tl.constexpr) -> tl.tensor:
    _, _, starts_ptr = sections(bits_ptr, groups)
    total = tl.zeros((), tl.int64)
    done = 0
    while done < groups:
        group = done + tl.arange(0, TILE)
        count = tl.load(starts_ptr + group, group < groups, 0, cache_modifier=".cg").to(tl.int32)
        start = total + (tl.cumsum(count, 0) - count)
        # Programs wait for their start before they read any data, so it should stay in L2.
        tl.store(starts_ptr + group, start, group < groups, eviction_policy="evict_last")
        total += tl.sum(count, 0)
        done += TILE
    tl.store(starts_ptr + groups, total)
    return total


@triton.jit
def sections(bits_ptr: tl.tensor, groups: tl.tensor) -> tl.tuple:
    words = groups.to(tl.int64) * WORDS
    words_ptr = bits_ptr.to(tl.pointer_type(tl.int32))
    ranks_ptr = (words_ptr + words).to(tl.pointer_type(tl.int16))
    return words_ptr, ranks_ptr, (ranks_ptr + words).to(tl.pointer_type(tl.int64))


@triton.jit
def selected_count(bits_ptr: tl.tensor, groups: tl.tensor, width: tl.tensor) -> tl.tensor:
    _, _, starts_ptr = sections(bits_ptr, groups)
    return tl.load(starts_ptr + groups) * width


@triton.jit
def _look_up(bits_ptr: tl.tensor, groups: tl.tensor, flag: tl.tensor) -> tl.tuple:
    """Whether each flag is true, and its rank."""
    words_ptr, ranks_ptr, starts_ptr = sections(bits_ptr, groups)
    is_true, rank = bit_and_rank(tl.load(words_ptr + flag // 32), (flag % 32).to(tl.int32))
    before = tl.load(starts_ptr + flag // GROUP).to(flag.dtype) + tl.load(ranks_ptr + flag // 32)
    return is_true, before + rank


@triton.jit
def locate(
    bits_ptr: tl.tensor,
    groups: tl.tensor,
    n: tl.tensor,
    width: tl.tensor,
    origin: tl.tuple,
    COLUMNS: tl.constexpr,
    TILE: tl.constexpr,
) -> tl.tuple:
    """For each element of a tile: its position, whether its column exists, whether it is
    selected, and its place among the selected. Rows past the end are never selected.
    """
    row = narrow(origin[0], n) + tl.arange(0, TILE // COLUMNS)[:, None]
    column = origin[1] + tl.arange(0, COLUMNS)[None, :]
    is_true, rank = _look_up(bits_ptr, groups, row)
    in_row = column < width
    return row * width + column, in_row, is_true & in_row, rank * width + column
