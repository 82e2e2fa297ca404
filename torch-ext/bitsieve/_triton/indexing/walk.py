"""A gather's dims, folded, and the order in which programs visit its indices.

Each index picks from one line: the `size` elements along the gathered dim, `stride` apart.
"""

from __future__ import annotations

import math
from typing import NamedTuple

import triton
import triton.language as tl

from ..._runtime.launch import power_of_two, tiles
from .. import tuning
from ..primitives.layout import (
    CONTIGUOUS,
    Layout,
    first_position,
    fold,
    fold_pair,
    narrow,
    paired_offsets,
)

Dims = tuple[int, ...]


class Walk(NamedTuple):
    """What a kernel needs to find an index, and the element that it names, from its position.

    Kernels take the fields one by one: Triton 3.6 loses constants inside a nested argument.
    """

    n: int
    index_layout: Layout
    line_layout: Layout
    stride: int
    size: int


class Geometry(NamedTuple):
    """The sizes and strides of the indexed tensor and of the index. Neither is 0-dim."""

    shape: Dims
    strides: Dims
    itemsize: int
    dim: int
    index_shape: Dims
    index_strides: Dims

    def walk(self, dims: int | None = None) -> Walk:
        """Over the index's first `dims` dims, by default all."""
        shape, dim = self.index_shape[:dims], self.dim
        line_strides = (*self.strides[:dim], 0, *self.strides[dim + 1 :])
        indices, lines = fold_pair(shape, self.index_strides[:dims], line_strides[:dims])
        return Walk(math.prod(shape), indices, lines, self.strides[dim], self.shape[dim])

    def rows(self) -> tuple[Walk, int, int]:
        """Split off the last dims, as far as they are contiguous and share one index.

        Return the walk over the other dims, a row's width, and a factor of every row's offset.
        """
        shape, dims = self.index_shape, len(self.index_shape)
        while (
            (last := dims - 1) > self.dim
            and (self.index_strides[last] == 0 or shape[last] == 1)
            and fold(shape[last:], self.strides[last:]) == CONTIGUOUS
        ):
            dims = last
        walk, width = self.walk(dims), math.prod(shape[dims:])
        return walk, width, math.gcd(16, width, walk.stride, *walk.line_layout[::2])

    def panel(self, narrowest: int, widest: int) -> int:
        """How many neighbouring lines to finish before starting the next, or 0 for all at once.

        Along any dim but the last, lines lie side by side. If together they overflow L2, taking
        a panel of them at a time fetches each sector once instead of once an index.
        """
        size, inner = self.shape[self.dim], math.prod(self.index_shape[self.dim + 1 :])
        line_bytes = size * self.itemsize
        if (
            line_bytes * inner <= tuning.L2_BYTES
            or self.index_shape[self.dim] * tuning.PANEL_MIN_USE < size
        ):
            return 0
        fitting = power_of_two(tuning.PANEL_BYTES // line_bytes + 1) // 2
        panel = min(max(fitting, narrowest), widest)
        return panel if panel < inner else 0

    def tiling(self, tile: int) -> tuple[int, int, int]:
        """Return the number of programs, and `inner` and `PANEL` for `positions`."""
        n, inner = math.prod(self.index_shape), math.prod(self.index_shape[self.dim + 1 :])
        narrowest, widest = tuning.PANEL_LINES
        panel = self.panel(narrowest, widest)
        # Neighbours that share an index and a sector use it up without a panel.
        shares_sectors = self.index_strides[-1] == 0 and self.strides[-1] * self.itemsize < 32
        if not panel or (shares_sectors and self.index_shape[-1] >= narrowest):
            return tiles(n, tile), 1, 0
        panel = max(panel, tile // power_of_two(n // inner))
        return tiles(n // inner, tile // panel) * tiles(inner, panel), inner, panel


@triton.jit
def positions(n: tl.tensor, inner: tl.tensor, PANEL: tl.constexpr, TILE: tl.constexpr) -> tl.tuple:
    """This program's positions, which of them exist, and whether all do.

    With a `PANEL`, programs go down that many of the `inner` columns before they start the next.
    """
    lane = tl.arange(0, TILE)
    if PANEL == 0:
        first = first_position(TILE)
        position = narrow(first, n) + lane
        inside, is_whole = position < n, first + TILE <= n
    else:
        ROWS: tl.constexpr = TILE // PANEL
        rows = n // inner
        down = (rows - 1) // ROWS + 1
        top, left = tl.program_id(0) % down * ROWS, tl.program_id(0) // down * PANEL
        row, column = top + lane // PANEL, left + lane % PANEL
        position, inside = row * inner + column, (row < rows) & (column < inner)
        is_whole = (top <= rows - ROWS) & (left <= inner - PANEL)
    return position, inside, is_whole


@triton.jit
def load_index(index_ptr: tl.tensor, inside: tl.tensor, size: tl.tensor) -> tl.tuple:
    """Return the indices, and which are both `inside` and in range, judged at full width."""
    index = tl.load(index_ptr, inside, 0)
    return index, inside & (index >= 0) & (index < size)


@triton.jit
def targets(
    index_ptr: tl.tensor, position: tl.tensor, inside: tl.tensor, walk: tl.tuple
) -> tl.tuple:
    """The offsets of the elements that the indices at these positions name, and which are valid."""
    index_layout, line_layout, stride, size = walk
    at, line = paired_offsets(position, index_layout, line_layout)
    index, valid = load_index(index_ptr + at, inside, size)
    return line + index.to(tl.int64) * stride, valid
