"""The best key of each group of neighbours: the one pass over a long line.

The best k elements lie in the k groups with the best keys. Among equal groups the first are taken,
which hold the first of equal elements, so ties change nothing.

A group with no allowed element gets the key 0. Under a mask, no other group may have that key.
Floats have room to spare for this, and integers do not.
"""

from __future__ import annotations

import math

import torch
import triton
import triton.language as tl

from ..._runtime.launch import Launch, kernel
from ..primitives.payload import fill_bits, from_bits, rounded, widened
from ..primitives.rows import tiles
from ..primitives.sort import log2
from .keys import key_of, narrowed
from .lines import Lines, by_line, load_pieces, this_stretch

_KEYS = {1: torch.uint8, 2: torch.uint16, 4: torch.uint32, 8: torch.uint64}


def has_maxima(lines: Lines) -> bool:
    return not lines.group and (lines.mask is None or lines.dtype.is_floating_point)


def lines_of_maxima(lines: Lines, group: int) -> Lines:
    """They are padded to whole words with empty groups, which lose every tie by coming last."""
    length, itemsize = 32 * tiles(lines.length, 32 * group), lines.dtype.itemsize
    return Lines(_KEYS[itemsize], lines.number, length, (length,), 1, 16 // itemsize, True, None)


def bind_maxima(lines: Lines, maxima: Lines, group: int) -> Launch:
    """`launch(x, mask, maxima)`."""
    columns = maxima.length * group
    programs, warps, reading = lines.streaming(columns)
    ranked_last = -math.inf if lines.largest else math.nan
    last = fill_bits(ranked_last, lines.dtype) if lines.mask else None
    return _find_maxima.bind(
        programs, warps, lines.registers, **reading, columns=columns, last=last, GROUP=group
    )


@kernel(pointers=3, unspecialized="lines length groups mask_words columns last")
def _find_maxima(
    x_ptr: tl.tensor,
    mask_ptr: tl.tensor,
    maxima_ptr: tl.tensor,
    line_layout: tl.tuple,
    stride: tl.tensor,
    lines: tl.tensor,
    length: tl.tensor,
    groups: tl.tensor,
    mask_strides: tl.tuple,
    mask_words: tl.tensor,
    columns: tl.tensor,
    last: tl.tensor,
    TILE: tl.constexpr,
    GROUP: tl.constexpr,
) -> None:
    BITS: tl.constexpr = x_ptr.dtype.element_ty.primitive_bitwidth
    GROUPS: tl.constexpr = 32 * TILE.words // GROUP
    first, column = this_stretch(lines, columns, TILE)
    values, allowed = load_pieces(
        x_ptr, None, mask_ptr, line_layout, stride, lines, length, groups,
        mask_strides, mask_words, first, column, TILE,
    )  # fmt: skip
    # A key for each 16-bit float would take about as long as reading it, so a piece gets one.
    IS_SHORT_FLOAT: tl.constexpr = BITS == 16 and values.dtype.is_floating()
    AS_FLOATS: tl.constexpr = IS_SHORT_FLOAT and TILE.largest and TILE.vector > 1
    if AS_FLOATS:
        values = widened(values)
    if mask_ptr is not None:
        flag = (1 << tl.arange(0, TILE.vector)).to(tl.uint32)
        values = tl.where(allowed[:, None] & flag[None, :] != 0, values, from_bits(last, x_ptr))
    if AS_FLOATS:
        values = rounded(_greatest(values), x_ptr)
    best = tl.max(key_of(values, TILE.largest), 1)
    if mask_ptr is not None and TILE.largest:  # Only then is a float's lowest key 0.
        # With a select here, LLVM packs all of the mask's tests into a word and unpacks them.
        best += tl.minimum(allowed, 1) << max(32 - BITS, 0)
    else:
        best = tl.where(allowed != 0, best, 0)
    best = tl.max(by_line(best, GROUPS, TILE), 2)

    line, width = first + tl.arange(0, TILE.lines)[:, None], columns // GROUP
    group = column // GROUP + tl.arange(0, GROUPS)[None, :]
    inside = (line < lines) & (group < width)
    tl.store(maxima_ptr + line.to(tl.int64) * width + group, narrowed(best, BITS), inside)


@triton.jit
def _greatest(pieces: tl.tensor) -> tl.tensor:
    """As a column. NaN wins, which `tl.max` would skip."""
    for _ in tl.static_range(log2(pieces.shape[1])):
        even, odd = tl.split(pieces.reshape(pieces.shape[0], pieces.shape[1] // 2, 2))
        pieces = tl.maximum(even, odd, tl.PropagateNan.ALL)
    return pieces
