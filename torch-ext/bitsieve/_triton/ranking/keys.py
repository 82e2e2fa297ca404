"""Any real number as an unsigned key, of which the greatest is the best.

NaN is the greatest number, and the two zeros are equal. The key of a narrow type fills the high
bits of 32.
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
        # Its magnitude, negated if its sign is set. Counted from -inf, the NaNs whose sign is set
        # then wrap around to above inf.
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
    """A key in as many bits as its number has."""
    return (key >> key.dtype.primitive_bitwidth - BITS).to(integers_of(BITS, False))
