"""Reading the lines to choose from, so that each thread holds 32 keys of one line.

    line    the elements along the ranked dim, with all other indices fixed
    word    32 neighbours in a line. A tile has one thread for each word of a few lines.
    piece   the elements that a thread gets from one vector load
    team    threads that read their words together

If a thread loaded one whole word, each load of a warp would touch 32 cache lines. So a team of n
threads takes n words, and each thread holds the same share of every one of them. The keys stay in
that order. Only two bits for each key, chosen and tied, are put back in order by `slices.unshared`.

A line can also be read in part: only the groups of neighbours that hold its best elements, as
`maxima.py` finds them. Those groups are then treated as one shorter line.
"""

from __future__ import annotations

import math
from typing import NamedTuple, TypedDict

import torch
import triton
import triton.language as tl
from torch import Tensor

from ..primitives.layout import (
    Layout,
    first_position,
    fold,
    is_aligned,
    narrow,
    offsets,
    unsigned_64,
)
from ..primitives.rows import lanes_up_to, matrix_tiles, tiles
from .tuning import Masked, Streaming


class Tile(NamedTuple):
    """What a kernel that reads lines is compiled for.

    Attributes:
        lines, words: the lines in a tile, and the words of each.
        vector: the elements in a piece.
        team: the threads in a team.
        across: whether neighbouring threads take neighbouring lines, as those are close in memory.
        group: the elements in a group, if only chosen groups are read. Else 0.
        largest: whether the largest elements are the best.
    """

    lines: int
    words: int
    vector: int
    team: int
    across: bool
    group: int
    largest: bool


class Mask(NamedTuple):
    """The strides of a packed bitmask, and the words in each of its rows."""

    strides: tuple[int, int]
    words: int


class _Reading(TypedDict):
    line_layout: Layout
    stride: int
    lines: int
    length: int
    groups: int
    mask_strides: tuple[int, int] | None
    mask_words: int | None
    TILE: Tile


class Lines(NamedTuple):
    """`number` lines of `length` elements, `stride` apart. `layout` says where each line starts.

    Attributes:
        vector: how many elements at a time are contiguous and aligned.
        groups: how many groups of each line are read, or 0 if all of it is.
        group: the elements in one of those groups, or 0.
    """

    dtype: torch.dtype
    number: int
    length: int
    layout: Layout
    stride: int
    vector: int
    largest: bool
    mask: Mask | None
    groups: int = 0
    group: int = 0

    @staticmethod
    def along(x: Tensor, dim: int, largest: bool, mask: Mask | None) -> Lines:
        shape, strides = list(x.shape or (1,)), list(x.stride() or (1,))
        length, stride = shape.pop(dim), strides.pop(dim)
        number, widest = math.prod(shape), 16 // x.itemsize
        layout = fold(tuple(shape), strides) if number > 1 else (0,)
        # A vector is 16 bytes or one element. Each width in between would be one more variant to
        # compile for a line that grows from call to call.
        are_whole = all(n % widest == 0 for n in (length, *layout[::2]))
        vector = widest if stride == 1 and is_aligned(x) and are_whole else 1
        return Lines(x.dtype, number, length, layout, stride, vector, largest, mask)

    @property
    def candidates(self) -> int:
        """How many elements of each line are read."""
        return self.groups * self.group if self.group else self.length

    @property
    def lie_across(self) -> bool:
        """Whether the next line is nearer in memory than a line's next element."""
        return not self.group and self.number > 1 and 0 < self.layout[0] < self.stride

    @property
    def registers(self) -> int | None:
        return Masked.REGISTERS if self.mask else None

    def reading(self, lines: int, words: int) -> _Reading:
        """The arguments with which a kernel reads tiles of this shape."""
        across = lines > 1 and self.lie_across
        team = 1 if across else min(words, 32 // self.vector)
        return _Reading(
            line_layout=self.layout,
            stride=self.stride,
            lines=self.number,
            length=self.length,
            groups=self.groups,
            mask_strides=self.mask.strides if self.mask else None,
            mask_words=self.mask.words if self.mask else None,
            TILE=Tile(lines, words, self.vector, team, across, self.group, self.largest),
        )

    def streaming(self, columns: int) -> tuple[int, int, _Reading]:
        """The programs, warps and arguments of a kernel that reads `columns` of each line in tiles.

        Each program finds its tile with `this_stretch`.
        """
        lines = lanes_up_to(Streaming.LINES_ACROSS, self.number) if self.lie_across else 1
        words = Streaming.WORDS // lines
        if lines == 1:
            words = max(lanes_up_to(words, tiles(columns, 32)), 32)
        programs = matrix_tiles(self.number, columns, lines, 32 * words)
        return programs, lines * words // 32, self.reading(lines, words)


@triton.jit
def this_stretch(lines: tl.tensor, columns: tl.tensor, TILE: tl.constexpr) -> tl.tuple:
    """This program's first line and column. Neighbouring programs read neighbouring memory."""
    if TILE.across:
        side_by_side = (lines - 1) // TILE.lines + 1
        line, stretch = tl.program_id(0) % side_by_side, tl.program_id(0) // side_by_side
    else:
        stretches = (columns - 1) // (32 * TILE.words) + 1
        line, stretch = tl.program_id(0) // stretches, tl.program_id(0) % stretches
    return narrow(line, lines) * TILE.lines, narrow(stretch, columns) * (32 * TILE.words)


@triton.jit
def first_line(lines: tl.tensor, TILE: tl.constexpr) -> tl.tensor:
    """This program's first line, in a kernel whose programs take whole lines."""
    return narrow(first_position(TILE.lines), lines)


@triton.jit
def load_pieces(
    x_ptr: tl.tensor,
    groups_ptr: tl.tensor,
    mask_ptr: tl.tensor,
    line_layout: tl.tuple,
    stride: tl.tensor,
    lines: tl.tensor,
    length: tl.tensor,
    groups: tl.tensor,
    mask_strides: tl.tuple,
    mask_words: tl.tensor,
    line: tl.tensor,
    column: tl.tensor,
    TILE: tl.constexpr,
) -> tl.tuple:
    """Load the tile that starts at this line and column.

    Return its values, with a row for each piece, and an integer for each piece. That has a bit for
    each element, which is set if the element may be chosen.
    """
    VECTOR: tl.constexpr = TILE.vector
    line, column = _pieces(line, column, TILE)
    inside = column < (narrow(groups, length) * TILE.group if TILE.group else length)
    if TILE.lines > 1:
        inside &= line < lines
    if TILE.group:
        column = in_source(groups_ptr, groups, length, line, column, inside, TILE.group)
        inside &= column < length

    start = tl.multiple_of(offsets(line, line_layout) + unsigned_64(column) * stride, VECTOR)
    values = tl.load(x_ptr + start[:, None] + tl.arange(0, VECTOR)[None, :], inside[:, None])
    if mask_ptr is None:
        allowed = tl.where(inside, (1 << VECTOR) - 1, 0).to(tl.uint32)
    else:
        word = column >> 5
        mask_ptr += line.to(tl.int64) * mask_strides[0] + word.to(tl.int64) * mask_strides[1]
        flags = tl.load(mask_ptr, inside & (word < mask_words), 0).to(tl.uint32)
        allowed = flags >> (column & 31).to(tl.uint32) & (1 << VECTOR) - 1
    return values, allowed


@triton.jit
def in_source(
    groups_ptr: tl.tensor,
    groups: tl.tensor,
    length: tl.tensor,
    line: tl.tensor,
    column: tl.tensor,
    inside: tl.tensor,
    GROUP: tl.constexpr,
) -> tl.tensor:
    """Where a column of the chosen groups lies in the whole line."""
    group = tl.load(groups_ptr + line.to(tl.int64) * groups + (column // GROUP), inside, 0)
    return narrow(group, length) * GROUP + (column & GROUP - 1)


@triton.jit
def _pieces(line: tl.tensor, column: tl.tensor, TILE: tl.constexpr) -> tl.tuple:
    """The line and first column of every thread's first piece, then of every second, and so on."""
    THREADS: tl.constexpr = TILE.lines * TILE.words
    SHARE: tl.constexpr = 32 // TILE.team
    piece = tl.arange(0, THREADS * 32 // TILE.vector)
    thread, key = piece % THREADS, piece // THREADS * TILE.vector
    if TILE.across:
        line, thread = line + thread % TILE.lines, thread // TILE.lines
    else:
        line, thread = line + thread // TILE.words, thread % TILE.words
    word = thread // TILE.team * TILE.team + key // SHARE
    return line, column + (32 * word + thread % TILE.team * SHARE + key % SHARE)


@triton.jit
def by_thread(pieces: tl.tensor, TILE: tl.constexpr) -> tl.tensor:
    """Reshape pieces to `[line, thread, the thread's elements]`. No data moves between threads."""
    EACH: tl.constexpr = 32 // TILE.vector
    WIDTH: tl.constexpr = pieces.numel // pieces.shape[0]
    if TILE.across:
        held = pieces.reshape(EACH, TILE.words, TILE.lines, WIDTH).permute(2, 1, 0, 3)
    else:
        held = pieces.reshape(EACH, TILE.lines, TILE.words, WIDTH).permute(1, 2, 0, 3)
    return held.reshape(TILE.lines, TILE.words, EACH * WIDTH)


@triton.jit
def allowed_words(allowed: tl.tensor, TILE: tl.constexpr) -> tl.tensor:
    """Join the allowed bits from `load_pieces` into one word for each thread."""
    key = tl.arange(0, allowed.numel) // (TILE.lines * TILE.words) * TILE.vector
    return tl.sum(by_thread(allowed << key.to(tl.uint32), TILE), 2)


@triton.jit
def by_line(pieces: tl.tensor, PARTS: tl.constexpr, TILE: tl.constexpr) -> tl.tensor:
    """Put pieces back in the order of their lines, as `[line, PARTS, the rest]`."""
    held = by_thread(pieces, TILE)
    TEAMS: tl.constexpr = TILE.lines * TILE.words // TILE.team
    shares = held.reshape(TEAMS, TILE.team, TILE.team, held.shape[2] // TILE.team)
    return shares.permute(0, 2, 1, 3).reshape(TILE.lines, PARTS, held.numel // TILE.lines // PARTS)
