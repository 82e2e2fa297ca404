"""Ranked bits: a mask packed so that three loads give any flag's rank.

A flag is one element of the mask, and its rank is the number of true flags before it. Flags come in
groups of GROUP. One int64 buffer holds three arrays:

    words   int32, 32 flags each; false past the end of the mask, up to a whole group
    ranks   int16, for each word, the true flags before it in its group
    starts  int64, for each group, the true flags before it; then the count

That is 0.19 byte a flag. Each flag stands for `width` consecutive elements of the data.
"""

from __future__ import annotations

import triton
import triton.language as tl

from ... import _formats
from ..primitives.flags import bit_and_rank, nth_set_bit
from ..primitives.layout import divide
from ..primitives.rows import tiles

GROUP = tl.constexpr(_formats.GROUP)
WORDS = tl.constexpr(_formats.GROUP // 32)
_WORD_LEVELS = tl.constexpr(WORDS.value.bit_length() - 1)


def groups_for(flags: int) -> int:
    return tiles(flags, _formats.GROUP) if flags else 1  # An empty mask has a group.


@triton.jit
def sections(bits_ptr: tl.tensor, groups: tl.tensor) -> tl.tuple:
    """Pointers to the buffer's words, ranks and starts."""
    words = groups.to(tl.int64) * WORDS
    words_ptr = bits_ptr.to(tl.pointer_type(tl.int32))
    ranks_ptr = (words_ptr + words).to(tl.pointer_type(tl.int16))
    return words_ptr, ranks_ptr, (ranks_ptr + words).to(tl.pointer_type(tl.int64))


@triton.jit
def selected_count(bits_ptr: tl.tensor, groups: tl.tensor, width: tl.tensor) -> tl.tensor:
    _, _, starts_ptr = sections(bits_ptr, groups)
    return tl.load(starts_ptr + groups) * width


@triton.jit
def look_up(bits_ptr: tl.tensor, groups: tl.tensor, flag: tl.tensor) -> tl.tuple:
    """Whether each flag is true, and its rank. No flag may lie past the end of the last group."""
    words_ptr, ranks_ptr, starts_ptr = sections(bits_ptr, groups)
    at, group = divide(flag, 32), divide(flag, GROUP)
    is_true, rank = bit_and_rank(tl.load(words_ptr + at), (flag & 31).to(tl.int32))
    before = tl.load(starts_ptr + group).to(flag.dtype) + tl.load(ranks_ptr + at)
    return is_true, before + rank


@triton.jit
def selected_before(
    bits_ptr: tl.tensor, groups: tl.tensor, width: tl.tensor, position: tl.tensor
) -> tl.tensor:
    """How many elements before each position are selected.

    A position may be the end of the data, which has no flag. So the element before it is looked up.
    """
    flag = divide(tl.maximum(position - 1, 0), width)
    is_true, rank = look_up(bits_ptr, groups, flag)
    return rank * width + tl.where(is_true, position - flag * width, 0)


@triton.jit
def find(bits_ptr: tl.tensor, groups: tl.tensor, rank: tl.tensor) -> tl.tensor:
    """The position of the true flag with each rank, by bisecting the groups, words and bits.

    Each rank must be below the count.
    """
    words_ptr, ranks_ptr, starts_ptr = sections(bits_ptr, groups)
    group, candidates = tl.zeros_like(rank), groups
    while candidates > 1:
        half = candidates // 2
        group += tl.where(tl.load(starts_ptr + group + half).to(rank.dtype) <= rank, half, 0)
        candidates -= half
    left = (rank - tl.load(starts_ptr + group)).to(tl.int32)

    at = group * WORDS
    for level in tl.static_range(1, _WORD_LEVELS + 1):
        at += tl.where(tl.load(ranks_ptr + at + (WORDS >> level)) <= left, WORDS >> level, 0)
    left -= tl.load(ranks_ptr + at)
    return at * 32 + nth_set_bit(tl.load(words_ptr + at), left)
