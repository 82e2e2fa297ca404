"""A thread's 32 keys as bit slices: a slice is a word that holds the same bit of each key.

On slices, one instruction tests a bit of all 32 keys, and one more counts them. So the best k of a
line are found a bit at a time, from the highest. Each thread marks its keys in two words:

    chosen    the keys that are known to be among the best k
    tied      the keys that are still undecided, which agree in all the bits seen so far

`wanted` is the number of keys that a line has yet to choose.

Slicing transposes a 32 x 32 matrix of bits. A block starts as a thread's 32 keys. Each of five
steps splits it into two blocks of half as many words, for the high and the low half of the bits.
"""

from __future__ import annotations

import triton
import triton.language as tl

from ..primitives.flags import popcount
from ..primitives.sort import log2


@triton.jit
def _regroup(first: tl.tensor, second: tl.tensor, WIDTH: tl.constexpr) -> tl.tuple:
    """Cut two words into fields of `WIDTH` bits. Return the odd fields, and the even ones."""
    # `program_id(1)` is always 0, but keeps the compiler from seeing the mask as a constant.
    # Merging two words by a constant mask takes two instructions, and by a register only one.
    low = tl.program_id(1).to(tl.uint32) + 0xFFFFFFFF // (2**WIDTH + 1)
    high = low ^ 0xFFFFFFFF
    return first >> WIDTH & low | second & high, first & low | second << WIDTH & high


@triton.jit
def halves(block: tl.tensor) -> tl.tuple:
    """Split a block `[line, thread, word]` in two: the keys' high bits, and their low bits.

    A block of one word is a slice.
    """
    HALF: tl.constexpr = block.shape[2] // 2
    pairs = block.reshape(block.shape[0], block.shape[1], 2, HALF).permute(0, 1, 3, 2)
    first, second = tl.split(pairs)
    return _regroup(first, second, HALF)


@triton.jit
def top_bits(keys: tl.tensor, BITS: tl.constexpr) -> tl.tensor:
    """The block that holds the highest `BITS` bits of the keys, but at most 32 of them."""
    block = (keys >> keys.dtype.primitive_bitwidth - 32).to(tl.uint32)
    for _ in tl.static_range(5 - log2(min(BITS, 32))):
        block = halves(block)[0]
    return block


@triton.jit
def decide(
    chosen: tl.tensor, tied: tl.tensor, bit_slice: tl.tensor, takes_ones: tl.tensor
) -> tl.tuple:
    """Return `chosen` and `tied` after one more bit.

    If `takes_ones`, the tied keys that have this bit are chosen, and the others stay tied.
    Otherwise those that have it stay tied, and the others are dropped.
    """
    ones = tied & bit_slice
    return tl.where(takes_ones, chosen | ones, chosen), tl.where(takes_ones, tied ^ ones, ones)


@triton.jit
def sift(
    block: tl.tensor, chosen: tl.tensor, tied: tl.tensor, wanted: tl.tensor, PAIRS: tl.constexpr
) -> tl.tuple:
    """Decide the bits of a block from the highest, until no line wants more keys.

    The block must hold whole lines. With `PAIRS`, one sum decides two bits.

    `wanted` is a column, with a count for each line. For one line it must be a scalar: from a tile
    of one element, Triton 3.6 infers a layout that gives every thread all keys.
    """
    if block.shape[2] == 1:
        bit_slice = block.reshape(tied.shape)
        ones = popcount(tied & bit_slice)
        ones = (
            tl.sum(ones.reshape(ones.numel), 0) if tied.shape[0] == 1 else tl.sum(ones, 1)[:, None]
        )
        chosen, tied, wanted = _decide_by_count(chosen, tied, wanted, bit_slice, ones)
    elif PAIRS and block.shape[2] == 2:
        chosen, tied, wanted = _sift_pair(block, chosen, tied, wanted)
    else:
        high, low = halves(block)
        chosen, tied, wanted = sift(high, chosen, tied, wanted, PAIRS)
        # For several lines, `wants_more` takes a reduction, which pays only if it skips 4 bits.
        WORTH_ASKING: tl.constexpr = 2 if tied.shape[0] == 1 else 4
        if low.shape[2] < WORTH_ASKING or wants_more(wanted):
            chosen, tied, wanted = sift(low, chosen, tied, wanted, PAIRS)
    return chosen, tied, wanted


@triton.jit
def wants_more(wanted: tl.tensor) -> tl.tensor:
    return (wanted if wanted.numel == 1 else tl.max(wanted)) > 0


@triton.jit
def _sift_pair(block: tl.tensor, chosen: tl.tensor, tied: tl.tensor, wanted: tl.tensor) -> tl.tuple:
    """Decide two bits with one sum, since sums across warps are slow.

    The second bit is counted for both outcomes of the first.
    """
    high, low = halves(block)
    high, low = high.reshape(tied.shape), low.reshape(tied.shape)
    after_one, after_zero = popcount(tied & high & low), popcount(tied & (high ^ low) & low)
    # Both counts fit in one word. If this used a shift, the compiler would miss the popcount.
    counts = tl.join(popcount(tied & high), after_one + 0x10001 * after_zero)
    firsts, both = tl.split(tl.sum(counts.reshape(tied.numel, 2), 0))
    seconds = tl.where(firsts <= wanted, both >> 16, both - (both >> 16)) & 0xFFFF
    chosen, tied, wanted = _decide_by_count(chosen, tied, wanted, high, firsts)
    return _decide_by_count(chosen, tied, wanted, low, seconds)


@triton.jit
def _decide_by_count(
    chosen: tl.tensor, tied: tl.tensor, wanted: tl.tensor, bit_slice: tl.tensor, ones: tl.tensor
) -> tl.tuple:
    """`ones` tied keys have this bit. They are chosen if they all fit in the result."""
    chosen, tied = decide(chosen, tied, bit_slice, ones <= wanted)
    return chosen, tied, tl.where(ones <= wanted, wanted - ones, wanted)


@triton.jit
def unshared(words: tl.tensor, TEAM: tl.constexpr) -> tl.tensor:
    """Give each thread of a team one whole word, in place of its share of all the team's words."""
    thread = tl.arange(0, words.shape[1])[None, :]
    for step in tl.static_range(log2(TEAM)):
        pairs = words.reshape(words.shape[0], words.shape[1] >> step + 1, 2, 1 << step)
        partner = (tl.sum(pairs, 2, keep_dims=True) - pairs).reshape(words.shape)
        as_first = _regroup(words, partner, 32 // TEAM << step)[1]
        as_second = _regroup(partner, words, 32 // TEAM << step)[0]
        words = tl.where(thread & 1 << step == 0, as_first, as_second)
    return words
