"""Any real number as an unsigned integer key, so that the best number has the greatest key.

NaN is the greatest number, and the two zeros are equal. The key of a type of under 32 bits lies in
the high bits of a uint32.
"""

from __future__ import annotations

import triton
import triton.language as tl

from ..primitives.layout import integers_of


@triton.jit
def key_of(value: tl.tensor, LARGEST: tl.constexpr) -> tl.tensor:
    BITS: tl.constexpr = value.dtype.primitive_bitwidth
    WIDTH: tl.constexpr = max(BITS, 32)
    SIGN: tl.constexpr = 1 << WIDTH - 1
    key = value.to(integers_of(BITS, False), bitcast=True).to(integers_of(WIDTH, False))
    key <<= WIDTH - BITS
    if value.dtype.is_floating():
        INFINITY: tl.constexpr = SIGN - (1 << value.dtype.fp_mantissa_width + WIDTH - BITS)
        # Take the magnitude, negated if the sign is set, and add INFINITY so that -inf is 0. NaNs
        # whose sign is set wrap around to above inf. The minimum then gives all NaNs one key.
        key = (tl.abs(key.to(integers_of(WIDTH, True))).to(key.dtype) ^ key & SIGN) + INFINITY
        key = tl.minimum(key, tl.full((), 2 * INFINITY + (1 << WIDTH - BITS), key.dtype))
    elif value.dtype.is_int_signed():
        key ^= SIGN
    return key if LARGEST else key ^ (1 << WIDTH) - 1


@triton.jit
def value_of(key: tl.tensor, DTYPE: tl.constexpr) -> tl.tuple:
    """Undo `narrowed(key_of(value, True))`. Also say where that is exact: not for 0 or NaN."""
    SIGN: tl.constexpr = 2 ** (DTYPE.primitive_bitwidth - 1)
    is_exact = tl.full(key.shape, True, tl.int1)
    if DTYPE.is_floating():
        infinity = tl.full((), SIGN - 2**DTYPE.fp_mantissa_width, key.dtype)
        is_exact = (key != infinity) & (key <= infinity + infinity)
        key = tl.where(key < infinity, infinity - key | SIGN, key - infinity)
    elif DTYPE.is_int_signed():
        key ^= SIGN
    return key.to(DTYPE, bitcast=True), is_exact


@triton.jit
def narrowed(key: tl.tensor, BITS: tl.constexpr) -> tl.tensor:
    """Shift a key down to the `BITS` bits of the number that it came from."""
    return (key >> key.dtype.primitive_bitwidth - BITS).to(integers_of(BITS, False))
