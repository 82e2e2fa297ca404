"""Finding the best key of each group of neighbours, in the only full pass over a long line.

The best k elements lie in the k groups with the best keys. Among groups with equal keys the first
are taken. Those hold the first of the equal elements, so ties still go to the lower index.

A group with no allowed element gets the key 0, so under a mask no other group may have that key.
Floats have unused keys that make room for this. Integers have none, so they cannot use a mask here.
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
    """The lines that the groups' best keys form.

    They are padded to whole words with empty groups, which come last and so lose every tie.
    """
    length, itemsize = 32 * tiles(lines.length, 32 * group), lines.dtype.itemsize
    return Lines(_KEYS[itemsize], lines.number, length, (length,), 1, 16 // itemsize, True, None)


def bind_maxima(lines: Lines, maxima: Lines, group: int) -> Launch:
    """Return `launch(x, mask, maxima)`, which stores each group's best key in `maxima`."""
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
    """`last` is the number that ranks last, which replaces the elements that are not allowed."""
    BITS: tl.constexpr = x_ptr.dtype.element_ty.primitive_bitwidth
    GROUPS: tl.constexpr = 32 * TILE.words // GROUP
    first, column = this_stretch(lines, columns, TILE)
    values, allowed = load_pieces(
        x_ptr, None, mask_ptr, line_layout, stride, lines, length, groups,
        mask_strides, mask_words, first, column, TILE,
    )  # fmt: skip
    # Making a key for each 16-bit float would take about as long as reading it. So a piece's
    # greatest value is found as a float, and only that one gets a key.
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
    if mask_ptr is not None and TILE.largest:
        # Only here can an allowed float, -inf, have the key 0, so all allowed keys move up by one.
        # With `tl.where`, LLVM would pack all of the mask's tests into a word and unpack them.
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
    """Each piece's greatest value, as a column. NaN wins, whereas `tl.max` would skip it."""
    for _ in tl.static_range(log2(pieces.shape[1])):
        even, odd = tl.split(pieces.reshape(pieces.shape[0], pieces.shape[1] // 2, 2))
        pieces = tl.maximum(even, odd, tl.PropagateNan.ALL)
    return pieces
