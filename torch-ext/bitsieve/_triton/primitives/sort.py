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


@triton.constexpr_function
def _along(bit: int, bits: int) -> list[int]:
    return [2 if axis == bits - 1 - bit else 1 for axis in range(bits)]


@triton.jit
def _position_bit(BIT: tl.constexpr, BITS: tl.constexpr) -> tl.tensor:
    return tl.arange(0, 2).reshape(_along(BIT, BITS))


@triton.jit
def sort(keys: tl.tensor) -> tl.tensor:
    """A bitonic sort, on a cube with an axis for each bit of a position. Keys fit in KEY_BITS."""
    BITS: tl.constexpr = log2(keys.numel)
    cube = keys.reshape([2] * BITS)
    for stage in tl.static_range(1, BITS + 1):
        # Inverted keys sort downwards, so every exchange can put the lower one first.
        inverts = -_position_bit(stage, BITS) if stage < BITS else 0
        cube ^= inverts
        for bit in tl.static_range(stage - 1, -1, -1):
            partner = tl.sum(cube, BITS - 1 - bit, keep_dims=True) - cube
            takes_lower = _position_bit(bit, BITS) == 0
            cube = tl.where(takes_lower, tl.minimum(cube, partner), tl.maximum(cube, partner))
        cube ^= inverts
    return cube.reshape(keys.shape)


@triton.jit
def count_below(sorted_keys: tl.tensor, bounds: tl.tensor) -> tl.tensor:
    """For each bound, the number of keys that are less."""
    count = tl.zeros_like(bounds)
    for bit in tl.static_range(log2(sorted_keys.numel) - 1, -1, -1):
        count += tl.where(tl.gather(sorted_keys, count + (1 << bit) - 1, 0) < bounds, 1 << bit, 0)
    return count + (tl.gather(sorted_keys, count, 0) < bounds).to(tl.int32)
