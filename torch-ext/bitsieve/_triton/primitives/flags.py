"""Reading flags from a tensor of any dtype, and counting them."""

from __future__ import annotations

import torch
import triton
import triton.language as tl
from torch import Tensor

from ..._runtime.launch import INTERPRETED
from .layout import Layout, fold, layout_of, offsets
from .payload import as_integers

_INTERPRETED = tl.constexpr(INTERPRETED)

# The bits that make a number non-zero, where that is not all of them: -0.0 is zero. Testing bits
# instead of comparing floats keeps subnormals, which hardware may flush.
_MAGNITUDE = {
    torch.float8_e4m3fn: 0x7F,
    torch.float8_e5m2: 0x7F,
    torch.float16: 0x7FFF,
    torch.bfloat16: 0x7FFF,
    torch.float32: 0x7FFF_FFFF,
    torch.float64: 0x7FFF_FFFF_FFFF_FFFF,
    torch.complex32: 0x7FFF_7FFF,
    torch.complex64: 0x7FFF_FFFF_7FFF_FFFF,
    torch.complex128: 0x7FFF_FFFF_FFFF_FFFF,
}


def flag_source(x: Tensor, ndim: int) -> tuple[Tensor, Layout, int, int]:
    """Return the arguments with which `load_flags` reads the first `ndim` dims of `x`."""
    dtype, parts = x.dtype, 1
    if dtype is torch.bool and ndim == x.ndim:
        return x, layout_of(x), -1, parts
    if dtype is torch.complex128:
        x, parts = as_integers(torch.view_as_real(x.resolve_conj())), 2
    elif dtype is torch.float8_e8m0fnu:  # has no zero
        x = x.new_ones((), dtype=torch.bool).expand(x.shape)
    elif dtype is not torch.bool:
        x = as_integers(x)
    return x, fold(x.shape[:ndim], x.stride()[:ndim]), _MAGNITUDE.get(dtype, -1), parts


@triton.jit
def load_flags(
    x_ptr: tl.tensor,
    layout: tl.tuple,
    position: tl.tensor,
    inside: tl.tensor,
    MAGNITUDE: tl.constexpr = -1,
    PARTS: tl.constexpr = 1,
) -> tl.tensor:
    """Whether each element is non-zero. Those not `inside` are not."""
    x_ptr += offsets(position, layout)
    bits = tl.load(x_ptr, inside, 0)
    if PARTS == 2:
        bits |= tl.load(x_ptr + 1, inside, 0)
    if MAGNITUDE != -1:
        bits &= MAGNITUDE
    return bits != 0


@triton.jit
def as_mask(flags: tl.tensor) -> tl.tensor:
    """The interpreter spreads a scalar comparison as integers, which 3.9 refuses as a mask."""
    return flags != 0 if _INTERPRETED else flags


@triton.jit
def to_words(flags: tl.tensor) -> tl.tensor:
    bits = flags.to(tl.int32) << tl.arange(0, flags.numel) % 32
    return tl.sum(tl.reshape(bits, (flags.numel // 32, 32)), 1)


@triton.jit
def popcount(word: tl.tensor) -> tl.tensor:
    """LLVM turns this into one instruction, and unlike libdevice it runs on every target."""
    word = word.to(tl.uint32)
    word -= (word >> 1) & 0x55555555
    word = (word & 0x33333333) + ((word >> 2) & 0x33333333)
    word = (word + (word >> 4)) & 0x0F0F0F0F
    return ((word * 0x01010101) >> 24).to(tl.int32)


@triton.jit
def bit_and_rank(word: tl.tensor, bit: tl.tensor) -> tl.tuple:
    """Whether `bit` is set in `word`, and how many lower bits are."""
    only = 1 << bit
    return word & only != 0, popcount(word & (only - 1))
