"""Bool flags to 32-bit words and back, row by row."""

from __future__ import annotations

import torch
import triton.language as tl
from torch import Tensor

from ..._runtime.launch import kernel, tiles
from ..primitives.flags import load_flags, to_words
from ..primitives.layout import first_position, layout_of, narrow, offsets
from ..tuning import BITS_TILE


def pack_bits(mask: Tensor) -> Tensor:
    *rows, n = mask.shape
    row_words = tiles(n, 32)
    words = mask.new_empty((*rows, row_words), dtype=torch.int32)
    if bits := 32 * words.numel():
        arguments = (mask, layout_of(mask), n, words, row_words, bits)
        _pack_bits.launch(tiles(bits, BITS_TILE), arguments, (BITS_TILE,))
    return words


def unpack_bits(words: Tensor, n: int) -> Tensor:
    mask = words.new_empty((*words.shape[:-1], n), dtype=torch.bool)
    if flags := mask.numel():
        used = words[..., : tiles(n, 32)]
        arguments = (used, layout_of(used), used.shape[-1], mask, n, flags)
        _unpack_bits.launch(tiles(flags, BITS_TILE), arguments, (BITS_TILE,))
    return mask


@kernel(unspecialized="row_words")
def _pack_bits(
    mask_ptr: tl.tensor,
    layout: tl.tuple,
    n: tl.tensor,
    words_ptr: tl.tensor,
    row_words: tl.tensor,
    bits: tl.tensor,
    TILE: tl.constexpr,
) -> None:
    first = narrow(first_position(TILE), bits)
    bit = first + tl.arange(0, TILE)
    row_bits = narrow(row_words, bits) * 32
    row, column = bit // row_bits, bit % row_bits
    flags = load_flags(mask_ptr, layout, row * n + column, (bit < bits) & (column < n))
    word = first // 32 + tl.arange(0, TILE // 32)
    tl.store(words_ptr + word, to_words(flags), word < bits // 32)


@kernel(unspecialized="row_words")
def _unpack_bits(
    words_ptr: tl.tensor,
    layout: tl.tuple,
    row_words: tl.tensor,
    mask_ptr: tl.tensor,
    n: tl.tensor,
    flags: tl.tensor,
    TILE: tl.constexpr,
) -> None:
    flag = narrow(first_position(TILE), flags) + tl.arange(0, TILE)
    row, column = flag // n, flag % n
    word = tl.load(words_ptr + offsets(row * row_words + column // 32, layout), flag < flags)
    bit = (column % 32).to(tl.int32)
    tl.store(mask_ptr + flag, (word.to(tl.int32) >> bit) & 1 != 0, flag < flags)
