"""The shapes and strides of a gather or scatter, and the order in which programs visit its index.

Each index picks from one line: the `size` elements along the gathered dim, `stride` apart. A
position counts the index's elements in row-major order. A panel is a group of neighbouring lines
that programs finish before they start the next, so that it stays in L2.
"""

from __future__ import annotations

import math
from typing import NamedTuple, TypedDict

import triton
import triton.language as tl
from torch import Tensor

from ..._runtime import pinned
from ..._runtime.devices import Caches
from ..primitives.layout import (
    CONTIGUOUS,
    Dims,
    Layout,
    common_factor,
    fold,
    fold_pair,
    narrow,
    paired_offsets,
)
from ..primitives.payload import from_bits
from ..primitives.rows import lanes_up_to, power_of_two, tiles
from .tuning import Panels


class _WalkArguments(TypedDict):
    n: int
    index_layout: Layout
    line_layout: Layout
    stride: int
    size: int


class Walk(NamedTuple):
    """What a kernel needs to find an index, and the element that it names, from its position.

    Kernels take the fields one by one, because Triton 3.6 loses constants inside a nested argument.

    Attributes:
        n: the number of positions.
        index_layout: gives the offset of a position's index.
        line_layout: gives the offset of the first element of a position's line.
    """

    n: int
    index_layout: Layout
    line_layout: Layout
    stride: int
    size: int

    def arguments(self) -> _WalkArguments:
        return _WalkArguments(
            n=self.n,
            index_layout=self.index_layout,
            line_layout=self.line_layout,
            stride=self.stride,
            size=self.size,
        )


class Rows(NamedTuple):
    """A walk in which each index names a row of `width` elements, `factor` of them to a vector."""

    walk: Walk
    width: int
    column_layout: Layout = CONTIGUOUS
    factor: int = 1


class Geometry:
    """The sizes and strides of the indexed tensor and its index. 0-dim ones count as vectors."""

    def __init__(
        self,
        caches: Caches,
        shape: Dims,
        strides: Dims,
        itemsize: int,
        dim: int,
        index_shape: Dims,
        index_strides: Dims,
    ) -> None:
        self.size = shape[dim] if shape else 1
        self.strides = strides or (1,)
        self.index_shape = tuple(index_shape) or (1,)
        self.index_strides = index_strides or (1,)
        self.caches, self.itemsize, self.dim = caches, itemsize, dim
        # How many lines lie side by side.
        self.inner = math.prod(self.index_shape[dim + 1 :])

    def walk(self, first: int = 0, stop: int | None = None) -> Walk:
        """Return the walk over the index's dims from `first` to `stop`, by default all."""
        shape, line_strides = self.index_shape[first:stop], list(self.strides)
        stride, line_strides[self.dim] = line_strides[self.dim], 0
        indices, lines = fold_pair(shape, self.index_strides[first:], line_strides[first:])
        return Walk(math.prod(shape), indices, lines, stride, self.size)

    def rows(self) -> Rows:
        """Return the walk by rows. A row is the last dims, as far as they share one index."""
        shape, dims = self.index_shape, len(self.index_shape)
        while dims - 1 > self.dim and self._extends_row(dims - 1):
            dims -= 1
        walk, width = self.walk(0, dims), math.prod(shape[dims:])
        columns = fold(shape[dims:], self.strides[dims:])
        factor = common_factor(16, width, columns, walk.stride, *walk.line_layout[::2])
        return Rows(walk, width, columns, factor)

    def _extends_row(self, dim: int) -> bool:
        """Whether `dim` shares the index, and is contiguous or has a smaller stride than a line."""
        shape, strides = self.index_shape[dim:], self.strides[dim:]
        if shape[0] == 1:
            return True
        return self.index_strides[dim] == 0 and (
            strides[0] < self.strides[self.dim] or fold(shape, strides) == CONTIGUOUS
        )

    def planes(self) -> int:
        """How many of the first dims share one index."""
        for dim in range(self.dim):
            if self.index_shape[dim] > 1 and self.index_strides[dim]:
                return dim
        return self.dim

    def stays_in_l2(self, nbytes: int) -> bool:
        return nbytes <= self.caches.of_l2(Panels.RESIDENT_L2)

    def panel(self, narrowest: int, widest: int) -> int:
        """How many neighbouring lines to finish before starting the next, or 0 for all at once.

        Along any dim but the last, lines lie side by side. If together they overflow L2, taking
        a panel of them at a time fetches each sector once instead of once an index.
        """
        line_bytes, taken = self.size * self.itemsize, self.index_shape[self.dim]
        if self.stays_in_l2(line_bytes * self.inner) or taken * Panels.MIN_USE < self.size:
            return 0
        fitting = power_of_two(self.caches.of_l2(Panels.PANEL_L2) // line_bytes + 1) // 2
        panel = pinned(min(max(fitting, narrowest), widest))
        return panel if panel < self.inner else 0

    def tiling(self, n: int, tile: int) -> tuple[int, int, int]:
        """Return how many programs cover `n` indices, and `inner` and `PANEL` for `positions`."""
        inner = self.inner
        panel = self.panel(Panels.FEWEST_LINES, Panels.MOST_LINES) if inner > 1 else 0
        if not panel or self._neighbours_share_sectors():
            return tiles(n, tile), 1, 0
        panel = max(panel, tile // lanes_up_to(tile, n // inner))
        return tiles(n // inner, tile // panel) * tiles(inner, panel), inner, panel

    def _neighbours_share_sectors(self) -> bool:
        """Whether neighbouring lines share an index and a 32-byte sector, and so need no panel."""
        return (
            self.index_strides[-1] == 0
            and self.strides[-1] * self.itemsize < 32
            and self.index_shape[-1] >= Panels.FEWEST_LINES
        )


def check_range(index: Tensor, x: Tensor, dim: int) -> None:
    """Raise for an index out of range. The interpreter skips the kernels' own assertions."""
    size = (x.shape or (1,))[dim]
    for extreme in map(int, index.aminmax()):
        if not 0 <= extreme < size:
            raise RuntimeError(
                f"index {extreme} is out of bounds for dimension {dim} with size {size}"
            )


@triton.jit
def positions(
    program: tl.tensor, n: tl.tensor, inner: tl.tensor, PANEL: tl.constexpr, TILE: tl.constexpr
) -> tl.tuple:
    """Return a program's positions, which of them exist, and whether all of them do.

    With a `PANEL`, the positions are seen as a matrix of `inner` columns. Programs go down `PANEL`
    of the columns before they start on the next ones.
    """
    lane = tl.arange(0, TILE)
    if PANEL == 0:
        first = program.to(tl.int64) * TILE
        position = narrow(first, n) + lane
        inside, is_whole = position < n, first + TILE <= n
    else:
        ROWS: tl.constexpr = TILE // PANEL
        rows = n // inner
        down = (rows - 1) // ROWS + 1
        top, left = program % down * ROWS, program // down * PANEL
        row, column = top + lane // PANEL, left + lane % PANEL
        position, inside = row * inner + column, (row < rows) & (column < inner)
        is_whole = (top <= rows - ROWS) & (left <= inner - PANEL)
    return position, inside, is_whole


@triton.jit
def load_index(index_ptr: tl.tensor, inside: tl.tensor, size: tl.tensor) -> tl.tuple:
    """Return the indices, and which are `inside` and in range. They are compared at full width."""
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


@triton.jit
def store_picked(
    out_ptr: tl.tensor, value: tl.tensor, inside: tl.tensor, valid: tl.tensor, fill: tl.tensor
) -> None:
    """Store values. An index that is not `valid` gives `fill`, or an error if that is None."""
    if fill is not None:
        value = tl.where(valid, value, from_bits(fill, out_ptr))
    tl.store(out_ptr, value, inside, eviction_policy="evict_first")
    if fill is None:
        tl.device_assert(valid | ~inside, "gather: index out of bounds")
