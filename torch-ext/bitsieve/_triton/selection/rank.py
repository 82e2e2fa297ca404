"""Turning a mask into ranked bits, whose format `ranked.py` describes.

Each program packs and counts one group of flags. A scan then turns the groups' counts into their
starts. No program waits on another, so nothing can hang.

A call that needs the count on the host borrows a mailbox: a cell of pinned memory for the count,
and a tally, which is a zeroed int64 on the device. Each program adds to the tally, so the last one
knows that it is last. It writes the count and does the scan. A ticket holds the mailbox meanwhile.
"""

from __future__ import annotations

from typing import Callable, NamedTuple, Optional

import torch
import triton
import triton.language as tl
from torch import Tensor

from ..._formats import ranked_length
from ..._runtime import Allocate, Run, Sizes, allocator, mailbox
from ..._runtime.launch import kernel
from ..primitives.flags import popcount
from ..primitives.layout import first_position, narrow
from .ranked import GROUP, WORDS, groups_for, sections
from .tuning import Ranking
from .words import Reading, bind_row_words, read_words

# A tally counts true flags in its low 38 bits, and finished programs in the bits above.
_MAX_FLAGS = 1 << 38
_ONE_PROGRAM = tl.constexpr(_MAX_FLAGS)

Posted = tuple[Tensor, Tensor, Optional[mailbox.Ticket]]


class _Packing(NamedTuple):
    """`pack(sizes, mask, bits, count, mailbox, tally)`, where the last three may be None."""

    pack: Run[..., None]
    new_bits: Allocate
    groups: int


def prepare_rank(mask: Tensor, row_dims: int, width: int) -> Run[[Tensor], tuple[Tensor, Tensor]]:
    """Rank the first `row_dims` dims of `mask`, and count `width` elements for each true flag."""
    pack, new_bits, groups = _bind_packing(mask, row_dims, width)
    new_count, scan = allocator(mask, (), torch.int64), None
    # With no tally, no program can tell that it packed the last group, so the scan is a launch.
    if groups > 1:
        is_long = groups > Ranking.SCAN_WARPS * Ranking.SCAN_TILE_PER_WARP
        warps = Ranking.LONG_SCAN_WARPS if is_long else Ranking.SCAN_WARPS
        tile = warps * Ranking.SCAN_TILE_PER_WARP
        scan = _scan.bind(1, warps, groups=groups, width=width, TILE=tile)

    def run(sizes: Sizes, mask: Tensor) -> tuple[Tensor, Tensor]:
        bits, count = new_bits(sizes), new_count(sizes)
        pack(sizes, mask, bits, None if scan else count, None, None)
        if scan:
            scan(sizes, bits, count)
        return bits, count

    return run


def prepare_rank_and_wait(
    mask: Tensor, row_dims: int, width: int
) -> Run[[Tensor], tuple[Tensor, Callable[[], int]]]:
    """As `prepare_rank`, but with a function that brings the count to the host."""
    (pack, new_bits, _), device = _bind_packing(mask, row_dims, width), mask.get_device()

    def run(sizes: Sizes, mask: Tensor) -> tuple[Tensor, Callable[[], int]]:
        bits = new_bits(sizes)
        return bits, mailbox.borrow(device).post(pack, sizes, mask, bits, None).read

    return run


def prepare_rank_and_post(mask: Tensor, row_dims: int, width: int) -> Run[[Tensor], Posted]:
    """As `prepare_rank`, with a ticket for the count on the host if a mailbox is free."""
    (pack, new_bits, _), device = _bind_packing(mask, row_dims, width), mask.get_device()
    new_count, rank = allocator(mask, (), torch.int64), prepare_rank(mask, row_dims, width)

    def run(sizes: Sizes, mask: Tensor) -> Posted:
        # These come first, so that running out of memory cannot lose a borrowed mailbox.
        bits, count = new_bits(sizes), new_count(sizes)
        if (box := mailbox.borrow_unless_scarce(device)) is not None:
            return bits, count, box.post(pack, sizes, mask, bits, count)
        del bits, count
        return *rank(sizes, mask), None

    return run


def _bind_packing(mask: Tensor, row_dims: int, width: int) -> _Packing:
    n, reading = mask.numel() // width, Reading.of(mask, row_dims)
    if n >= _MAX_FLAGS:
        raise RuntimeError(f"mask must have fewer than 2^38 flags after broadcasting, got {n}")
    groups = groups_for(n)
    warps = Ranking.QUADS_WARPS if reading.as_quads or reading.columns else Ranking.WARPS
    pack = _pack.bind(
        groups,
        warps,
        layout=reading.layout,
        n=n,
        skew=reading.skew,
        columns=reading.columns,
        groups=groups,
        width=width,
        MAGNITUDE=reading.flags.magnitude,
        PARTS=reading.flags.parts,
        AS_QUADS=reading.as_quads,
        SCAN_TILE=warps * Ranking.SCAN_TILE_PER_WARP,
    )
    new_bits = allocator(mask, (ranked_length(groups),), torch.int64)
    if not reading.columns:
        return _Packing(pack, new_bits, groups)
    row_words = bind_row_words(mask, n, reading)
    return _Packing(
        lambda sizes, mask, *results: pack(sizes, row_words(sizes, mask), *results),
        new_bits,
        groups,
    )


@kernel(pointers=5, unspecialized="skew columns groups width")
def _pack(
    mask_ptr: tl.tensor,
    bits_ptr: tl.tensor,
    count_ptr: tl.tensor,
    mailbox_ptr: tl.tensor,
    tally_ptr: tl.tensor,
    layout: tl.tuple,
    n: tl.tensor,
    skew: tl.tensor,
    columns: tl.tensor,
    groups: tl.tensor,
    width: tl.tensor,
    MAGNITUDE: tl.constexpr,
    PARTS: tl.constexpr,
    AS_QUADS: tl.constexpr,
    SCAN_TILE: tl.constexpr,
) -> None:
    """Pack one group, and leave its count in `starts`.

    If the total is wanted, on the device or in a mailbox, the last program to finish stores it.
    That program also scans the groups' counts.
    """
    FINISHES: tl.constexpr = count_ptr is not None or mailbox_ptr is not None
    first = narrow(first_position(GROUP), n)
    word = read_words(mask_ptr, layout, first, n, skew, columns, MAGNITUDE, PARTS, AS_QUADS)

    words_ptr, ranks_ptr, starts_ptr = sections(bits_ptr, groups)
    at = first_position(WORDS) + tl.arange(0, WORDS)
    ones = popcount(word)
    count = tl.sum(ones, 0).to(tl.int64)
    tl.store(starts_ptr + tl.program_id(0), count)
    if FINISHES:
        # This comes before the bulk of the stores, or the atomic's fence would wait for them.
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

    The last one sees what the others stored before this call. With no tally, a program is the last
    only if it is the only one.
    """
    tl.debug_barrier()
    if tally_ptr is None:
        is_last = programs == 1
    else:
        before = tl.atomic_add(tally_ptr, count + _ONE_PROGRAM, sem="acq_rel")
        is_last = before // _ONE_PROGRAM == programs - 1
        if is_last:
            # The exchange zeroes the tally for its next use, before the host can see the count.
            count = tl.atomic_xchg(tally_ptr, 0, sem="relaxed") % _ONE_PROGRAM
    return is_last, count


@kernel(pointers=2, unspecialized="groups width")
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
    """Replace each group's count by the sum of those before it. Store and return the total."""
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
