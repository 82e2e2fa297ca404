"""Reading flags from a tensor of any dtype, and counting them.

A flag is one element of a mask, and is true if it is not zero. A word holds 32, lowest bit first.
"""

from __future__ import annotations

from typing import NamedTuple

import torch
import triton
import triton.language as tl
from torch import Tensor

from ..._runtime import INTERPRETED
from .layout import Layout, fold, integers_of, layout_of, offsets

_INTERPRETED = tl.constexpr(INTERPRETED)


class FlagFormat(NamedTuple):
    """How to tell from its bits that an element is not zero. Comparing floats may flush subnormals.

    Attributes:
        magnitude: a mask of the bits that count. It leaves out a float's sign, so that -0.0 is
            zero. None if the dtype has no zero.
        parts: 2 for complex128, which a kernel sees as two float64.
    """

    magnitude: int | None = -1
    parts: int = 1


_ANY_BIT = FlagFormat()
_FORMATS = {
    torch.float8_e4m3fn: FlagFormat(0x7F),
    torch.float8_e5m2: FlagFormat(0x7F),
    torch.float8_e8m0fnu: FlagFormat(None),
    torch.float16: FlagFormat(0x7FFF),
    torch.bfloat16: FlagFormat(0x7FFF),
    torch.float32: FlagFormat(0x7FFF_FFFF),
    torch.float64: FlagFormat(0x7FFF_FFFF_FFFF_FFFF),
    torch.complex32: FlagFormat(0x7FFF_7FFF),
    torch.complex64: FlagFormat(0x7FFF_FFFF_7FFF_FFFF),
    torch.complex128: FlagFormat(0x7FFF_FFFF_FFFF_FFFF, parts=2),
}


def flag_source(x: Tensor, ndim: int) -> tuple[Layout, FlagFormat]:
    """Return the arguments with which `load_flags` reads the first `ndim` dims of `x`."""
    layout = layout_of(x) if ndim == x.ndim else fold(x.shape[:ndim], x.stride()[:ndim])
    return layout, _FORMATS.get(x.dtype, _ANY_BIT)


@triton.jit
def load_flags(
    x_ptr: tl.tensor,
    layout: tl.tuple,
    position: tl.tensor,
    inside: tl.tensor,
    MAGNITUDE: tl.constexpr = -1,
    PARTS: tl.constexpr = 1,
) -> tl.tensor:
    """Whether the element at each position is non-zero. A position not `inside` gives false."""
    if MAGNITUDE is None:
        flags = inside
    else:
        BITS: tl.constexpr = integers_of(x_ptr.dtype.element_ty.primitive_bitwidth, True)
        bits_ptr = x_ptr.to(tl.pointer_type(BITS)) + offsets(position, layout) * PARTS
        bits = tl.load(bits_ptr, inside, 0)
        if PARTS == 2:
            bits |= tl.load(bits_ptr + 1, inside, 0)
        if MAGNITUDE != -1:
            bits &= MAGNITUDE
        flags = bits != 0
    return flags


@triton.jit
def as_mask(flags: tl.tensor) -> tl.tensor:
    """Make the result of a comparison fit to mask a load or a store.

    The interpreter broadcasts a scalar comparison as integers, which Triton 3.9 refuses as a mask.
    """
    return flags != 0 if _INTERPRETED else flags


@triton.jit
def to_words(flags: tl.tensor) -> tl.tensor:
    """Pack each 32 neighbouring flags into an int32."""
    bits = flags.to(tl.int32) << tl.arange(0, flags.numel) % 32
    return tl.sum(tl.reshape(bits, (flags.numel // 32, 32)), 1)


@triton.jit
def popcount(word: tl.tensor) -> tl.tensor:
    """Count the set bits. LLVM makes this one instruction, and unlike libdevice on every target."""
    word = word.to(tl.uint32)
    word -= (word >> 1) & 0x55555555
    word = (word & 0x33333333) + ((word >> 2) & 0x33333333)
    word = (word + (word >> 4)) & 0x0F0F0F0F
    return ((word * 0x01010101) >> 24).to(tl.int32)


@triton.jit
def nth_set_bit(word: tl.tensor, rank: tl.tensor) -> tl.tensor:
    """The position of the set bit that has `rank` set bits below it.

    It is 0 for a negative rank, and 31 if the word has too few.
    """
    bit = tl.zeros_like(rank)
    for level in tl.static_range(1, 6):
        further = bit + (32 >> level)
        bit = tl.where(popcount(word & ((1 << further) - 1)) <= rank, further, bit)
    return bit


@triton.jit
def bit_and_rank(word: tl.tensor, bit: tl.tensor) -> tl.tuple:
    """Whether `bit` is set in `word`, and how many of the bits below it are set."""
    only = 1 << bit
    return word & only != 0, popcount(word & (only - 1))
