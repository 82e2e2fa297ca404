"""Reading one group of a mask's flags as words of 32, in the way that suits the mask's layout."""

from __future__ import annotations

import math
from typing import NamedTuple

import torch
import triton
import triton.language as tl
from torch import Tensor

from ..._runtime import Run, allocator
from ..._runtime.launch import into, kernel
from ..primitives.flags import FlagFormat, flag_source, load_flags, to_words
from ..primitives.layout import CONTIGUOUS, Layout, common_factor, narrow, offsets
from ..primitives.matrix import Matrix, transposed_cut
from ..primitives.rows import lanes_up_to, tiles
from .ranked import GROUP, WORDS
from .tuning import TransposedFlags


class Reading(NamedTuple):
    """How `read_words` reads a mask.

    Attributes:
        as_quads: whether it is bools in long contiguous stretches. Those are read as quads: four
            bools in one uint32.
        skew: how many of those bools precede the first 16-byte boundary, or None if none do.
        transposed: the mask as a matrix, if `bind_row_words` must pack its rows first.
        columns: the number of flags in each of those rows.
    """

    layout: Layout
    flags: FlagFormat
    as_quads: bool = False
    skew: int | None = None
    transposed: Matrix | None = None
    columns: int | None = None

    @staticmethod
    def of(mask: Tensor, ndim: int) -> Reading:
        layout, flags = flag_source(mask, ndim)
        is_bool = mask.dtype is torch.bool
        skew = (-mask.data_ptr() % 16) or None
        if layout == CONTIGUOUS:
            return Reading(layout, flags, is_bool, skew if is_bool else None)
        if is_bool and not skew and common_factor(16, 16, layout) == 16:
            return Reading(layout, flags, as_quads=True)
        shape, strides = mask.shape[:ndim], mask.stride()[:ndim]
        if cut := transposed_cut(shape, strides, mask.itemsize, TransposedFlags.MIN_NEIGHBOURS):
            matrix = Matrix.cut(shape, strides, cut)
            return Reading(layout, flags, transposed=matrix, columns=math.prod(shape[cut:]))
        return Reading(layout, flags)


def bind_row_words(mask: Tensor, n: int, reading: Reading) -> Run[[Tensor], Tensor]:
    """Pack each row of a transposed mask by itself, into int32 `[rows, words]`."""
    assert reading.transposed and reading.columns
    rows, words = n // reading.columns, tiles(reading.columns, 32)
    tile_rows = lanes_up_to(TransposedFlags.ROWS, rows)
    tile_words = lanes_up_to(TransposedFlags.TILE // tile_rows, words)
    launch = _pack_rows.bind(
        tiles(rows, tile_rows) * tiles(words, tile_words),
        TransposedFlags.WARPS,
        row_layout=reading.transposed.row_layout,
        column_layout=reading.transposed.column_layout,
        rows=rows,
        columns=reading.columns,
        MAGNITUDE=reading.flags.magnitude,
        PARTS=reading.flags.parts,
        ROWS=tile_rows,
        ROW_WORDS=tile_words,
    )
    return into(launch, allocator(mask, (rows, words), torch.int32))


@kernel(pointers=2, unspecialized="columns")
def _pack_rows(
    mask_ptr: tl.tensor,
    words_ptr: tl.tensor,
    row_layout: tl.tuple,
    column_layout: tl.tuple,
    rows: tl.tensor,
    columns: tl.tensor,
    MAGNITUDE: tl.constexpr,
    PARTS: tl.constexpr,
    ROWS: tl.constexpr,
    ROW_WORDS: tl.constexpr,
) -> None:
    """Pack a tile of rows. Neighbouring lanes take neighbouring rows, which are close in memory.

    Each lane collects its own words bit by bit.
    """
    words = (columns - 1) // 32 + 1
    stretches = (words - 1) // ROW_WORDS + 1
    band, stretch = tl.program_id(0) // stretches, tl.program_id(0) % stretches
    row = narrow(band, rows) * ROWS + tl.arange(0, ROWS)[:, None]
    at = narrow(stretch, columns) * ROW_WORDS + tl.arange(0, ROW_WORDS)[None, :]
    inside = (row < rows) & (at < words)
    row_ptr = mask_ptr + offsets(row, row_layout) * PARTS
    word = tl.zeros((ROWS, ROW_WORDS), tl.int32)
    for bit in tl.static_range(32):
        column = tl.minimum(at, words - 1) * 32 + bit
        flag = load_flags(
            row_ptr, column_layout, column, inside & (column < columns), MAGNITUDE, PARTS
        )
        word |= flag.to(tl.int32) << bit
    tl.store(words_ptr + row.to(tl.int64) * words + at, word, inside)


@triton.jit
def read_words(
    mask_ptr: tl.tensor,
    layout: tl.tuple,
    first: tl.tensor,
    n: tl.tensor,
    skew: tl.tensor,
    columns: tl.tensor,
    MAGNITUDE: tl.constexpr,
    PARTS: tl.constexpr,
    AS_QUADS: tl.constexpr,
) -> tl.tensor:
    """The words of the group that starts at flag `first`, in a mask of `n` flags."""
    if columns is not None:
        word = _join_rows(mask_ptr, first + tl.arange(0, WORDS) * 32, n, columns)
    elif not AS_QUADS:
        position = first + tl.arange(0, GROUP)
        word = to_words(load_flags(mask_ptr, layout, position, position < n, MAGNITUDE, PARTS))
    elif skew is None:
        word = _pack_quads(mask_ptr, layout, first, n)
    else:
        # Pack from the 16-byte boundary on. Then shift all words up, to fit the flags before it.
        word = _pack_quads(tl.multiple_of(mask_ptr + skew, 16), layout, first, n - skew)
        at = tl.arange(0, WORDS)
        previous = tl.gather(word, tl.maximum(at - 1, 0), 0).to(tl.uint32)
        previous >>= (32 - skew).to(tl.uint32)
        head = _pack_word(mask_ptr, layout, first, 0, tl.minimum(n - first, skew))
        word = word << skew | tl.where(at == 0, head, previous.to(tl.int32))
    return word


@triton.jit
def _join_rows(
    words_ptr: tl.tensor, first: tl.tensor, n: tl.tensor, columns: tl.tensor
) -> tl.tensor:
    """The 32 flags from each `first` on, out of the words that `_pack_rows` wrote.

    A row has at least 32 flags, so they come from at most two rows.
    """
    words = (columns - 1) // 32 + 1
    row, column = first // columns, first % columns
    row_ptr, at = words_ptr + row.to(tl.int64) * words, column // 32
    low = tl.load(row_ptr + at, first < n, 0).to(tl.uint32)
    high = tl.load(row_ptr + at + 1, (first < n) & (at + 1 < words), 0).to(tl.uint64)
    word = ((high << 32 | low) >> (column % 32).to(tl.uint64)).to(tl.int32)
    left = tl.minimum(columns - column, 32).to(tl.int32)
    return word | tl.load(row_ptr + words, (left < 32) & (first < n - left), 0) << left % 32


@triton.jit
def _pack_quads(mask_ptr: tl.tensor, layout: tl.tuple, first: tl.tensor, n: tl.tensor) -> tl.tensor:
    """Pack bools that lie in aligned blocks of 16, four to an operation."""
    here = tl.maximum(tl.minimum(n - first, GROUP), 0).to(tl.int32)
    whole_words = here // 32
    at, in_word = tl.arange(0, WORDS), tl.arange(0, 8)[None, :]
    block = offsets(first + at[:, None] * 32 + in_word // 4 * 16, layout) // 16
    quad_ptr = mask_ptr.to(tl.pointer_type(tl.uint32)) + block * 4 + in_word % 4
    quad = tl.load(quad_ptr, at[:, None] < whole_words, 0, eviction_policy="evict_first")
    # Set the top bit of each non-zero byte; the product then lines the four up in the top nibble.
    tops = (((quad & 0x7F7F7F7F) + 0x7F7F7F7F) | quad) & 0x80808080
    nibble = ((tops * 0x00204081) >> 28).to(tl.int32)
    last = _pack_word(mask_ptr, layout, first, whole_words * 32, here)
    return tl.where(at == whole_words, last, tl.sum(nibble << in_word * 4, 1))


@triton.jit
def _pack_word(
    mask_ptr: tl.tensor, layout: tl.tuple, first: tl.tensor, start: tl.tensor, stop: tl.tensor
) -> tl.tensor:
    """Pack the bools from `first + start` up to `first + stop`, at most 32, into one word."""
    at = start + tl.arange(0, 32)
    return tl.sum(to_words(load_flags(mask_ptr, layout, first + at, at < stop)), 0)
