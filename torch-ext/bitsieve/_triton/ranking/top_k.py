"""The best k elements of each line, and the choice of the kernels that find them.

A line is the elements along the ranked dim, with all other indices fixed.

    a long line and a small k       find the best k groups of neighbours by their `maxima`, and
                                    then the best k elements in those groups
    a line that fits one program    `whole_lines`
    any other line                  `digits`

The first way makes two smaller top-k problems, each of which is solved in one of these ways.
"""

from __future__ import annotations

import math
from typing import Any

import torch
from torch import Tensor

from ..._checks.ranking import chosen_shape
from ..._runtime import Run, Sizes, allocator, pinned
from ..._symbolic import contiguous_strides
from ..compaction import prepare_pack_bits
from ..primitives.layout import fold
from ..primitives.rows import tiles
from .digits import prepare_digits
from .lines import Lines, Mask
from .maxima import bind_maxima, has_maxima, lines_of_maxima
from .order import prepare_order
from .places import Result
from .tuning import Groups, WholeLines
from .whole_lines import bind_whole_lines, can_order, fits

# `choose(sizes, x, groups, mask, values, indices)`. All but `x` and `indices` may be None.
Choose = Run[..., None]


def prepare_top_k(
    x: Tensor, bitmask: Tensor | None, k: int, dim: int, largest: bool, sorted: bool
) -> Run[[Tensor, Tensor | None], tuple[Tensor, Tensor]]:
    shape = chosen_shape(x, k, dim)
    new_values, new_indices = allocator(x, shape, x.dtype), allocator(x, shape, torch.int64)
    if not math.prod(shape):
        return lambda sizes, x, bitmask: (new_values(sizes), new_indices(sizes))
    lines = Lines.along(x, dim, largest, None if bitmask is None else _words_of(bitmask))
    choose = _prepare(x, lines, _result(shape or (1,), dim), sorted and k > 1)
    pack = None
    if bitmask is not None and bitmask.dtype is torch.bool:
        pack = prepare_pack_bits(bitmask)

    def run(sizes: Sizes, x: Tensor, bitmask: Any) -> tuple[Tensor, Tensor]:
        values, indices = new_values(sizes), new_indices(sizes)
        choose(sizes, x, None, pack(sizes, bitmask) if pack else bitmask, values, indices)
        return values, indices

    return run


def _words_of(bitmask: Tensor) -> Mask:
    """The layout of the bitmask's words. For a bool mask, that of its packed copy."""
    (rows, words), (row_stride, word_stride) = bitmask.shape, bitmask.stride()
    if bitmask.dtype is torch.bool:
        words = tiles(words, 32)
        row_stride, word_stride = words, 1
    return Mask((row_stride if rows > 1 else 0, word_stride), words)


def _result(shape: tuple[int, ...], dim: int) -> Result:
    others, strides = list(shape), list(contiguous_strides(shape))
    k, stride = others.pop(dim), strides.pop(dim)
    return Result(k, fold(tuple(others), strides), stride)


def _prepare(beside: Tensor, lines: Lines, result: Result, orders: bool) -> Choose:
    """With `orders`, the best come first. Otherwise the results are in order of index."""
    if group := _group_for(lines, result.k):
        return _prepare_by_groups(beside, lines, result, orders, group)
    if fits(lines) and (not orders or can_order(lines, result.k)):
        return bind_whole_lines(lines, result, orders)
    if orders:
        return _prepare_then_order(beside, lines, result)
    return prepare_digits(beside, lines, result)


def _group_for(lines: Lines, k: int) -> int:
    """How many elements a group should have, or 0 if using groups would not be faster."""
    length, elements = lines.length, lines.number * lines.length
    if not has_maxima(lines) or length < Groups.SHORTEST_LINE + Groups.LONGER_FOR_EACH * k:
        return 0
    smallest = max(Groups.SMALLEST, lines.vector)
    most_read = WholeLines.LONGEST[lines.dtype.itemsize]
    if fits(lines) and elements < Groups.FEWEST_ELEMENTS:
        return 0
    if k * smallest > most_read and elements < Groups.FEWEST_BEFORE_DIGITS:
        return 0
    # Groups of about sqrt(length / k) elements make the two smaller problems equally large.
    root = 1 << pinned(((length - 1).bit_length() - (k - 1).bit_length() + 1) // 2)
    group = min(root, Groups.LARGEST)
    while group > smallest and k * group > most_read:
        group //= 2
    return max(group, smallest)


def _prepare_by_groups(
    beside: Tensor, lines: Lines, result: Result, orders: bool, group: int
) -> Choose:
    maxima, k = lines_of_maxima(lines, group), result.k
    new_maxima = allocator(beside, (lines.number, maxima.length), maxima.dtype)
    new_groups = allocator(beside, (lines.number, k), torch.int64)
    find_maxima = bind_maxima(lines, maxima, group)
    choose_groups = _prepare(beside, maxima, Result.in_rows(k), orders=False)
    choose_in_groups = _prepare(beside, lines._replace(groups=k, group=group), result, orders)

    def run(sizes: Sizes, x: Tensor, _: None, mask: Tensor | None, *results: Tensor | None) -> None:
        best, groups = new_maxima(sizes), new_groups(sizes)
        find_maxima(sizes, x, mask, best)
        choose_groups(sizes, best, None, None, None, groups)
        choose_in_groups(sizes, x, groups, mask, *results)

    return run


def _prepare_then_order(beside: Tensor, lines: Lines, result: Result) -> Choose:
    shape = lines.number, result.k
    index_dtype = torch.int32 if lines.length < 2**31 else torch.int64
    new_values = allocator(beside, shape, lines.dtype)
    new_indices = allocator(beside, shape, index_dtype)
    choose = _prepare(beside, lines, Result.in_rows(result.k), orders=False)
    order = prepare_order(beside, lines, result)

    def run(
        sizes: Sizes, x: Tensor, groups: Tensor | None, mask: Tensor | None, *results: Tensor
    ) -> None:
        chosen = new_values(sizes), new_indices(sizes)
        choose(sizes, x, groups, mask, *chosen)
        order(sizes, *chosen, *results)

    return run
