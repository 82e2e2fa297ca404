"""The best k of lines that are too long for one program, with a launch for each digit of the keys.

A digit is four bits. The keys are stored once as bit slices (see `slices.py`), so a launch reads
only the slices of two digits, and only for blocks that still have a tied key. It decides the digit
that the launch before it counted, and counts the next. No program waits on another. The counts are
integers, so the order of their atomic additions cannot matter.

The launches share three buffers:

    slices    [line, slice, word]   each bit's slice from the highest, then `chosen` and `tied`
    tallies   [line, digit, bin]    how many tied keys have each value of the digit, and in one
                                    more bin, how many keys the result still wants
    totals    [line, block, 2]      how many keys a block has chosen and tied; after the scan, how
                                    many all blocks up to its end have
"""

from __future__ import annotations

import torch
import triton
import triton.language as tl
from torch import Tensor

from ..._runtime import Run, Sizes, allocator
from ..._runtime.launch import kernel
from ..primitives.flags import popcount
from ..primitives.layout import narrow
from ..primitives.payload import from_bits
from ..primitives.rows import lanes_for, matrix_tiles, tiles
from ..primitives.table import bind_scan
from .keys import key_of
from .lines import Lines, allowed_words, by_thread, load_pieces, this_stretch
from .places import Result, find_columns, load_chosen, store_result, with_first_ties, worst_bits
from .slices import decide, halves, top_bits, unshared
from .tuning import Digits

_DIGIT_BITS = tl.constexpr(4)
_BINS = tl.constexpr(1 << _DIGIT_BITS.value)
_TALLY = tl.constexpr(_BINS.value + 1)


def prepare_digits(beside: Tensor, lines: Lines, result: Result) -> Run[..., None]:
    """Return `run(x, groups, mask, values, indices)`, whose results are in order of index."""
    bits, blocks = 8 * lines.dtype.itemsize, tiles(lines.candidates, 32 * Digits.WORDS)
    words, digits = blocks * Digits.WORDS, bits // _DIGIT_BITS.value
    new_slices = allocator(beside, (lines.number, bits + 2, words), torch.uint32)
    new_tallies = allocator(beside, (lines.number, digits + 1, _TALLY.value), torch.int64)
    new_totals = allocator(beside, (lines.number, blocks, 2), torch.int64)

    programs, warps, reading = lines.streaming(32 * words)
    slice_keys = _slice_keys.bind(programs, warps, **reading, columns=32 * words)
    programs = matrix_tiles(lines.number, blocks, 1, 1)
    steps = [
        _count_digit.bind(
            programs,
            Digits.COUNTING_WARPS,
            blocks=blocks,
            k=result.k,
            digit=digit,
            BITS=bits,
            WORDS=Digits.WORDS,
        )
        for digit in range(digits + 1)
    ]
    scan = bind_scan(lines.number, blocks, 2)
    write = _write_chosen.bind(
        programs,
        Digits.WRITING_WARPS,
        line_layout=lines.layout,
        stride=lines.stride,
        length=lines.length,
        groups=lines.groups,
        blocks=blocks,
        k=result.k,
        result_layout=result.layout,
        result_stride=result.stride,
        worst=worst_bits(lines),
        WORDS=Digits.WORDS,
        PLACES=Digits.PLACES,
        GROUP=lines.group,
        TEAM=reading["TILE"].team,
    )

    def run(
        sizes: Sizes, x: Tensor, groups: Tensor | None, mask: Tensor | None, *results: Tensor | None
    ) -> None:
        slices, tallies, totals = new_slices(sizes), new_tallies(sizes), new_totals(sizes)
        slice_keys(sizes, x, groups, mask, slices, tallies)
        for step in steps:
            step(sizes, slices, tallies, totals)
        scan(sizes, totals, None)
        write(sizes, x, groups, slices, tallies, totals, *results)

    return run


@kernel(pointers=5, unspecialized="lines length groups mask_words columns")
def _slice_keys(
    x_ptr: tl.tensor,
    groups_ptr: tl.tensor,
    mask_ptr: tl.tensor,
    slices_ptr: tl.tensor,
    tallies_ptr: tl.tensor,
    line_layout: tl.tuple,
    stride: tl.tensor,
    lines: tl.tensor,
    length: tl.tensor,
    groups: tl.tensor,
    mask_strides: tl.tuple,
    mask_words: tl.tensor,
    columns: tl.tensor,
    TILE: tl.constexpr,
) -> None:
    """Store a tile's keys as slices, with none chosen and all allowed ones tied.

    A line's first program also clears its tallies.
    """
    BITS: tl.constexpr = x_ptr.dtype.element_ty.primitive_bitwidth
    first, column = this_stretch(lines, columns, TILE)
    values, allowed = load_pieces(
        x_ptr, groups_ptr, mask_ptr, line_layout, stride, lines, length, groups,
        mask_strides, mask_words, first, column, TILE,
    )  # fmt: skip
    keys, tied = by_thread(key_of(values, TILE.largest), TILE), allowed_words(allowed, TILE)

    line, words = first.to(tl.int64) + tl.arange(0, TILE.lines)[:, None], columns.to(tl.int64) // 32
    slices_ptr += line * (BITS + 2) * words + column // 32 + tl.arange(0, TILE.words)[None, :]
    _store_slices(slices_ptr, words, top_bits(keys, BITS), line < lines)
    if BITS == 64:
        _store_slices(slices_ptr + 32 * words, words, keys.to(tl.uint32), line < lines)
    tl.store(slices_ptr + BITS * words, 0, line < lines)
    tl.store(slices_ptr + (BITS + 1) * words, tied, line < lines)
    if column == 0:
        CELLS: tl.constexpr = (BITS // _DIGIT_BITS + 1) * _TALLY
        cell = tl.arange(0, lanes_for(CELLS))[None, :]
        tl.store(tallies_ptr + line * CELLS + cell, 0, (line < lines) & (cell < CELLS))


@triton.jit
def _store_slices(
    slices_ptr: tl.tensor, words: tl.tensor, block: tl.tensor, inside: tl.tensor
) -> None:
    if block.shape[2] == 1:
        tl.store(slices_ptr, block.reshape(slices_ptr.shape), inside)
    else:
        high, low = halves(block)
        _store_slices(slices_ptr, words, high, inside)
        _store_slices(slices_ptr + high.shape[2] * words, words, low, inside)


@kernel(pointers=3, unspecialized="blocks k digit")
def _count_digit(
    slices_ptr: tl.tensor,
    tallies_ptr: tl.tensor,
    totals_ptr: tl.tensor,
    blocks: tl.tensor,
    k: tl.tensor,
    digit: tl.tensor,
    BITS: tl.constexpr,
    WORDS: tl.constexpr,
) -> None:
    """In one block of a line, decide the digit before `digit`, and count the values of `digit`.

    After the last digit, it counts the block's chosen and tied keys instead.
    """
    DIGITS: tl.constexpr = BITS // _DIGIT_BITS
    line, block = (tl.program_id(0) // blocks).to(tl.int64), tl.program_id(0) % blocks
    words = blocks.to(tl.int64) * WORDS
    slices_ptr += line * (BITS + 2) * words + block.to(tl.int64) * WORDS
    slices_ptr += tl.arange(0, WORDS)[None, :]
    chosen_ptr, tied_ptr = slices_ptr + BITS * words, slices_ptr + (BITS + 1) * words
    tallies_ptr += (line * (DIGITS + 1) + digit) * _TALLY
    slices_ptr += digit * _DIGIT_BITS * words

    tied, wanted = tl.load(tied_ptr), k.to(tl.int64)
    chosen, value = tl.load(chosen_ptr), 0
    if digit > 0:
        value, wanted = _read_tally(tallies_ptr - _TALLY)
    if block == 0:
        tl.store(tallies_ptr + _BINS, wanted)

    if tl.max(tied) != 0:
        if digit > 0:
            for back in tl.static_range(_DIGIT_BITS, 0, -1):
                bit_slice = tl.load(slices_ptr - back * words)
                chosen, tied = decide(chosen, tied, bit_slice, value >> back - 1 & 1 == 0)
            tied = tl.where(wanted > 0, tied, 0)
            tl.store(chosen_ptr, chosen)
            tl.store(tied_ptr, tied)
        if digit < DIGITS:
            counts = _histogram(slices_ptr, words, tied)
            tl.atomic_add(tallies_ptr + tl.arange(0, _BINS), counts, counts > 0, sem="relaxed")

    if digit == DIGITS:
        totals_ptr += 2 * tl.program_id(0).to(tl.int64)
        tl.store(totals_ptr, tl.sum(popcount(chosen)))
        tl.store(totals_ptr + 1, tl.sum(popcount(tied)))


@triton.jit
def _read_tally(tally_ptr: tl.tensor) -> tl.tuple:
    """Return the digit's value in the keys that stay tied, and how many keys are still wanted.

    The keys with a higher value all fit in the result, so they are chosen.
    """
    value = tl.arange(0, _BINS)
    counts, wanted = tl.load(tally_ptr + value), tl.load(tally_ptr + _BINS)
    all_fit = (tl.cumsum(counts, 0, reverse=True) <= wanted) & (value > 0)
    return tl.max(tl.where(all_fit, 0, value)), wanted - tl.sum(tl.where(all_fit, counts, 0))


@triton.jit
def _histogram(slices_ptr: tl.tensor, words: tl.tensor, tied: tl.tensor) -> tl.tensor:
    """How many tied keys have each value of the digit whose slices start at `slices_ptr`."""
    bins = tied.reshape(tied.numel, 1)
    for bit in tl.static_range(_DIGIT_BITS):
        ones = bins & tl.load(slices_ptr + bit * words).reshape(tied.numel, 1)
        bins = tl.join(bins ^ ones, ones).reshape(tied.numel, 2 << bit)
    return tl.sum(popcount(bins), 0).to(tl.int64)


@kernel(pointers=7, unspecialized="length groups blocks k worst")
def _write_chosen(
    x_ptr: tl.tensor,
    groups_ptr: tl.tensor,
    slices_ptr: tl.tensor,
    tallies_ptr: tl.tensor,
    totals_ptr: tl.tensor,
    values_ptr: tl.tensor,
    indices_ptr: tl.tensor,
    line_layout: tl.tuple,
    stride: tl.tensor,
    length: tl.tensor,
    groups: tl.tensor,
    blocks: tl.tensor,
    k: tl.tensor,
    result_layout: tl.tuple,
    result_stride: tl.tensor,
    worst: tl.tensor,
    WORDS: tl.constexpr,
    PLACES: tl.constexpr,
    GROUP: tl.constexpr,
    TEAM: tl.constexpr,
) -> None:
    """Write the elements that one block has chosen, and a share of its line's padding."""
    BITS: tl.constexpr = x_ptr.dtype.element_ty.primitive_bitwidth
    line, block = (tl.program_id(0) // blocks).to(tl.int64), tl.program_id(0) % blocks
    words = blocks.to(tl.int64) * WORDS
    slices_ptr += (line * (BITS + 2) + BITS) * words + block.to(tl.int64) * WORDS
    word = tl.arange(0, WORDS)[None, :]
    chosen, tied = tl.load(slices_ptr + word), tl.load(slices_ptr + words + word)
    wanted = tl.load(tallies_ptr + (line + 1) * (BITS // _DIGIT_BITS + 1) * _TALLY - 1)

    totals_ptr += line * blocks * 2
    start, tied_before = _taken_before(totals_ptr, block, wanted)
    end = _taken_before(totals_ptr, block + 1, wanted)[0]
    total = _taken_before(totals_ptr, blocks, wanted)[0]
    lane = tl.arange(0, PLACES)
    line += tl.zeros_like(lane)
    if start < end:
        wanted_here = tl.minimum(wanted - tied_before, 32 * WORDS).to(tl.int32)
        chosen, starts = with_first_ties(unshared(chosen, TEAM), unshared(tied, TEAM), wanted_here)
        done = 0
        while start + done < end:
            column, found = find_columns(chosen, starts, tl.zeros_like(lane), done + lane)
            value, index = load_chosen(
                x_ptr, groups_ptr, line_layout, stride, length, groups, worst,
                line, narrow(block, length) * 32 * WORDS + column, found, GROUP,
            )  # fmt: skip
            store_result(
                values_ptr, indices_ptr, result_layout, result_stride,
                line, start + done + lane, value, index, found,
            )  # fmt: skip
            done += PLACES

    padding = total + block.to(tl.int64) * PLACES
    while padding < k:
        store_result(
            values_ptr, indices_ptr, result_layout, result_stride,
            line, padding + lane, from_bits(worst, x_ptr), -1, padding + lane < k,
        )  # fmt: skip
        padding += blocks.to(tl.int64) * PLACES


@triton.jit
def _taken_before(totals_ptr: tl.tensor, block: tl.tensor, wanted: tl.tensor) -> tl.tuple:
    """How many keys the earlier blocks give to the result, and how many of those are ties."""
    totals_ptr += 2 * (block.to(tl.int64) - 1)
    ties = tl.minimum(tl.load(totals_ptr + 1, block > 0, 0), wanted)
    return tl.load(totals_ptr, block > 0, 0) + ties, ties
