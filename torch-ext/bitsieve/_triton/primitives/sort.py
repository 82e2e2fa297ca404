"""Sorting and searching one program's tile of integers.

tl.sort is the same network, but the interpreter runs its reductions an element at a time.
"""

from __future__ import annotations

import triton
import triton.language as tl

KEY_BITS = 30  # so that the sum of two keys fits


@triton.constexpr_function
def log2(n: int) -> int:
    return n.bit_length() - 1


@triton.jit
def sort(
    keys: tl.tensor,
    APART: tl.constexpr = 1,
    ROLLED: tl.constexpr = False,
    RUN: tl.constexpr = None,
) -> tl.tensor:
    """A bitonic sort of all keys, or of each `RUN` of them. Those in int32 must fit in KEY_BITS.

    Most steps exchange near neighbours, so the lanes of one thread, which lie so far `APART`, stand
    for neighbours until the end. `ROLLED` loops are slower, but far less code to fetch.
    """
    BITS: tl.constexpr = log2(keys.numel)
    STAGES: tl.constexpr = BITS if RUN is None else log2(RUN)
    EACH: tl.constexpr = keys.numel // APART
    lane = tl.arange(0, keys.numel)
    place = lane % APART * EACH + lane // APART
    if STAGES < BITS:
        if APART > 1 and EACH > 1:
            keys = tl.gather(keys, place, 0)
        place %= RUN
    # Inverted keys sort downwards. A stage inverts those that change direction since the last.
    turns = place ^ (place & -2) << 1
    for stage in tl.range(1, STAGES + 1, loop_unroll_factor=1 if ROLLED else STAGES):
        keys ^= turns << 31 - stage >> 31
        for bit in tl.static_range(STAGES - 1, -1, -1):
            if bit < stage:
                keys = _exchange(keys, 1 << (bit + log2(APART)) % BITS, APART)
    if APART > 1 and EACH > 1:
        keys = tl.gather(keys, lane % EACH * APART + lane // EACH, 0)
    return keys


@triton.jit
def _exchange(keys: tl.tensor, DISTANCE: tl.constexpr, APART: tl.constexpr) -> tl.tensor:
    """Put each pair of lanes at this distance in order."""
    lane = tl.arange(0, keys.numel)
    if DISTANCE >= 32 and DISTANCE < APART:  # between warps, a sum has bank conflicts
        partner = tl.gather(keys, lane ^ DISTANCE, 0)
    else:
        pairs = keys.reshape(keys.numel // (2 * DISTANCE), 2, DISTANCE)
        partner = (tl.sum(pairs, 1, keep_dims=True) - pairs).reshape(keys.numel)
    if keys.dtype == tl.int64:  # A minimum and a maximum would each take a comparison.
        return tl.where((keys < partner) == (lane & DISTANCE == 0), keys, partner)
    else:
        return tl.where(lane & DISTANCE == 0, tl.minimum(keys, partner), tl.maximum(keys, partner))


@triton.jit
def count_below(
    sorted_keys: tl.tensor, bounds: tl.tensor, ROLLED: tl.constexpr = False
) -> tl.tensor:
    """For each bound, the number of keys that are less."""
    count = tl.zeros_like(bounds)
    BITS: tl.constexpr = log2(sorted_keys.numel)
    for halvings in tl.range(1, BITS + 1, loop_unroll_factor=1 if ROLLED else BITS):
        step = sorted_keys.numel >> halvings
        count += tl.where(tl.gather(sorted_keys, count + step - 1, 0) < bounds, step, 0)
    return count + (tl.gather(sorted_keys, count, 0) < bounds).to(tl.int32)
