"""Sorting and searching one program's tile of integers.

`tl.sort` uses the same sorting network, but the interpreter runs its reductions one element at a
time.
"""

from __future__ import annotations

import triton
import triton.language as tl

KEY_BITS = 30  # The sum of two keys must fit in int32.


@triton.constexpr_function
def log2(n: int) -> int:
    return n.bit_length() - 1


@triton.jit
def sort(
    keys: tl.tensor,
    APART: tl.constexpr = 1,
    ROLLED: tl.constexpr = False,
    STRETCH: tl.constexpr = None,
) -> tl.tensor:
    """A bitonic sort of all keys, or of each `STRETCH` of them. int32 keys must fit in KEY_BITS.

    The lanes that one thread holds lie `APART` from each other. The sort treats them as neighbours
    until the end, because most steps exchange near neighbours, and then stay within a thread.
    `ROLLED` keeps the loop over stages, which is slower but far less code for the GPU to fetch.
    """
    BITS: tl.constexpr = log2(keys.numel)
    STAGES: tl.constexpr = BITS if STRETCH is None else log2(STRETCH)
    EACH: tl.constexpr = keys.numel // APART
    lane = tl.arange(0, keys.numel)
    place = lane % APART * EACH + lane // APART
    if STAGES < BITS:
        if APART > 1 and EACH > 1:
            keys = tl.gather(keys, place, 0)
        place %= STRETCH
    # Every exchange sorts upwards, so keys that must go downwards are inverted. Bit `stage` of
    # `turns` marks those whose direction differs from the stage before.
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
    if DISTANCE >= 32 and DISTANCE < APART:  # Between warps, a sum has bank conflicts.
        partner = tl.gather(keys, lane ^ DISTANCE, 0)
    else:  # A key's partner is the pair's sum less the key.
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
    """For each bound, the number of keys that are less, found by bisection."""
    count = tl.zeros_like(bounds)
    BITS: tl.constexpr = log2(sorted_keys.numel)
    for halvings in tl.range(1, BITS + 1, loop_unroll_factor=1 if ROLLED else BITS):
        step = sorted_keys.numel >> halvings
        count += tl.where(tl.gather(sorted_keys, count + step - 1, 0) < bounds, step, 0)
    return count + (tl.gather(sorted_keys, count, 0) < bounds).to(tl.int32)
