"""Writing the result from the words that mark the chosen keys.

A place is one of a line's k positions in the result. Each place searches the words for its element.
"""

from __future__ import annotations

from typing import NamedTuple

import triton
import triton.language as tl

from ..._checks.ranking import worst
from ..primitives.flags import nth_set_bit, popcount
from ..primitives.layout import Layout, offsets
from ..primitives.payload import fill_bits, from_bits
from ..primitives.sort import log2
from .lines import Lines, in_source


class Result(NamedTuple):
    """Where each line's `k` values and indices go."""

    k: int
    layout: Layout
    stride: int

    @staticmethod
    def in_rows(k: int) -> Result:
        return Result(k, (k,), 1)


def worst_bits(lines: Lines) -> int | None:
    return fill_bits(worst(lines.dtype, lines.largest), lines.dtype)


@triton.jit
def with_first_ties(chosen: tl.tensor, tied: tl.tensor, wanted: tl.tensor) -> tl.tuple:
    """Choose the first `wanted` tied keys too. Also return how many are chosen before each word."""
    # A line of a tile has at most 2^15 keys, so that one scan has room for both counts.
    counts = (popcount(chosen) + (popcount(tied) << 16)).to(tl.uint32)
    before = tl.cumsum(counts, 1) - counts
    tied_before = (before >> 16).to(tl.int32)
    room = wanted - tied_before
    first = (tl.full((), 1, tl.uint32) << nth_set_bit(tied, room).to(tl.uint32)) - 1
    chosen |= tl.where(room < popcount(tied), tied & first, tied)
    return chosen, (before & 0xFFFF).to(tl.int32) + tl.minimum(tied_before, wanted)


@triton.jit
def find_columns(
    chosen: tl.tensor, starts: tl.tensor, line: tl.tensor, place: tl.tensor
) -> tl.tuple:
    """For each place in one of the tile's lines, the column of its key, and whether it has one."""
    WORDS: tl.constexpr = chosen.shape[1]
    chosen, starts = chosen.reshape(chosen.numel), starts.reshape(starts.numel)
    word = line * WORDS
    for halvings in tl.static_range(1, log2(WORDS) + 1):
        later = word + (WORDS >> halvings)
        word = tl.where(tl.gather(starts, later, 0) <= place, later, word)
    flags, rank = tl.gather(chosen, word, 0), place - tl.gather(starts, word, 0)
    return word % WORDS * 32 + nth_set_bit(flags, rank), rank < popcount(flags)


@triton.jit
def load_chosen(
    x_ptr: tl.tensor,
    groups_ptr: tl.tensor,
    line_layout: tl.tuple,
    stride: tl.tensor,
    length: tl.tensor,
    groups: tl.tensor,
    worst: tl.tensor,
    line: tl.tensor,
    column: tl.tensor,
    found: tl.tensor,
    GROUP: tl.constexpr,
) -> tl.tuple:
    """The values and indices of these columns, or the padding where none was found."""
    if GROUP:
        column = in_source(groups_ptr, groups, length, line, column, found, GROUP)
    value = tl.load(x_ptr + offsets(line, line_layout) + column.to(tl.int64) * stride, found)
    return tl.where(found, value, from_bits(worst, x_ptr)), tl.where(found, column, -1)


@triton.jit
def store_result(
    values_ptr: tl.tensor,
    indices_ptr: tl.tensor,
    layout: tl.tuple,
    stride: tl.tensor,
    line: tl.tensor,
    place: tl.tensor,
    value: tl.tensor,
    index: tl.tensor,
    inside: tl.tensor,
) -> None:
    # This rules out vector stores, for which Triton would first move the result between threads.
    at = tl.max_contiguous(offsets(line, layout) + place.to(tl.int64) * stride, 1)
    tl.store(indices_ptr + at, index, inside)
    if values_ptr is not None:
        tl.store(values_ptr + at, value, inside)
