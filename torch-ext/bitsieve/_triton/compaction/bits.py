"""Bool flags to 32-bit words and back, row by row."""

from __future__ import annotations

import math

import torch
import triton.language as tl
from torch import Tensor

from ..._runtime import Run, allocator
from ..._runtime.launch import into, kernel
from ..primitives.flags import load_flags, to_words
from ..primitives.layout import first_position, fold, layout_of, narrow, offsets
from ..primitives.rows import tiles
from .tuning import Bits


def prepare_pack_bits(mask: Tensor) -> Run[[Tensor], Tensor]:
    *rows, n = mask.shape
    row_words = tiles(n, 32)
    new_words = allocator(mask, (*rows, row_words), torch.int32)
    if not (bits := 32 * row_words * math.prod(rows)):
        return lambda sizes, mask: new_words(sizes)
    programs, layout = tiles(bits, Bits.TILE), layout_of(mask)
    pack = _pack_bits.bind(
        programs, layout=layout, n=n, row_words=row_words, bits=bits, TILE=Bits.TILE
    )
    return into(pack, new_words)


def prepare_unpack_bits(words: Tensor, n: int) -> Run[[Tensor], Tensor]:
    rows, row_words = words.shape[:-1], tiles(n, 32)
    new_mask = allocator(words, (*rows, n), torch.bool)
    if not (flags := n * math.prod(rows)):
        return lambda sizes, words: new_mask(sizes)
    programs, layout = tiles(flags, Bits.TILE), fold((*rows, row_words), words.stride())
    unpack = _unpack_bits.bind(
        programs, layout=layout, row_words=row_words, n=n, flags=flags, TILE=Bits.TILE
    )
    return into(unpack, new_mask)


@kernel(pointers=2, unspecialized="row_words")
def _pack_bits(
    mask_ptr: tl.tensor,
    words_ptr: tl.tensor,
    layout: tl.tuple,
    n: tl.tensor,
    row_words: tl.tensor,
    bits: tl.tensor,
    TILE: tl.constexpr,
) -> None:
    """Each lane reads the flag for one bit of the result, whose rows are padded to whole words."""
    first = narrow(first_position(TILE), bits)
    bit = first + tl.arange(0, TILE)
    row_bits = narrow(row_words, bits) * 32
    row, column = bit // row_bits, bit % row_bits
    flags = load_flags(mask_ptr, layout, row * n + column, (bit < bits) & (column < n))
    word = first // 32 + tl.arange(0, TILE // 32)
    tl.store(words_ptr + word, to_words(flags), word < bits // 32)


@kernel(pointers=2, unspecialized="row_words")
def _unpack_bits(
    words_ptr: tl.tensor,
    mask_ptr: tl.tensor,
    layout: tl.tuple,
    row_words: tl.tensor,
    n: tl.tensor,
    flags: tl.tensor,
    TILE: tl.constexpr,
) -> None:
    """Each lane writes one flag, from the word that holds it."""
    flag = narrow(first_position(TILE), flags) + tl.arange(0, TILE)
    row, column = flag // n, flag % n
    word = tl.load(words_ptr + offsets(row * row_words + column // 32, layout), flag < flags)
    bit = (column % 32).to(tl.int32)
    tl.store(mask_ptr + flag, (word.to(tl.int32) >> bit) & 1, flag < flags)
