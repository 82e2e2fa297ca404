"""When a call is faster here than in torch, judged by its shapes, strides and dtypes alone.

Most calls are small, so each rule begins with the comparison that turns those away.
"""

from __future__ import annotations

import math
from typing import Any

import torch
from torch import Tensor

from .._runtime.devices import caches
from .thresholds import MaskWins, PickWins, RowSums, SumWins


def always(*_: Any) -> bool:
    return True


def masked_scatter(x: Tensor, *_: Tensor) -> bool:
    return x.numel() >= MaskWins.SCATTERED


def index_select(x: Tensor, dim: int, index: Tensor) -> bool:
    if (count := index.numel()) * x.numel() < PickWins.SINGLY:
        return False
    # Given ids with gaps, torch moves even aligned rows singly.
    return _rows_are_picked_sooner(x, dim, count) and (
        index.is_contiguous() or count * _inner(x, dim) >= PickWins.SINGLY
    )


def gather(x: Tensor, dim: int, index: Tensor) -> bool:
    elements = index.numel()
    if elements < PickWins.ELEMENTS and (
        elements < PickWins.ROWS or index.stride(-1) or index.size(dim) < PickWins.ROWS
    ):  # so few can only win as short rows
        return False
    size, count, inner = x.shape[dim], index.shape[dim], _inner(index, dim)
    if inner > 1 and _shares_rows(index, dim):
        return inner == _inner(x, dim) and _rows_are_picked_sooner(x, dim, count)
    if inner > 1 or elements < PickWins.ELEMENTS:
        return _panels_pay(x, dim, index)
    is_staged = PickWins.LONG_LINE < size <= PickWins.LONGEST_LINE_BYTES // x.itemsize
    return is_staged and count >= size * PickWins.MIN_USE and x.stride(dim) == 1


def index_add(x: Tensor, dim: int, index: Tensor, source: Tensor) -> bool:
    if source.numel() < SumWins.FEWEST:
        return False
    if torch.are_deterministic_algorithms_enabled():
        return _beats_sorting(x, dim, index.numel(), source)
    if x.numel() < x.shape[dim] * SumWins.INDEX_ADD.width:
        return _is_crowded(x, dim, source)
    if _inner(x, dim) == 1:  # torch adds columns one by one
        return x.is_floating_point() and source.numel() >= max(
            SumWins.INDEX_ADD.addends, x.numel() * PickWins.MIN_USE
        )
    return _rows_are_added_sooner(x, dim, index.numel(), source, SumWins.INDEX_ADD)


def scatter_add(x: Tensor, dim: int, index: Tensor, src: Tensor) -> bool:
    if index.numel() < SumWins.FEWEST:
        return False
    is_by_rows = _shares_rows(index, dim) and index.shape == src.shape
    if torch.are_deterministic_algorithms_enabled():
        return not is_by_rows or _beats_sorting(x, dim, index.shape[dim], src)
    if is_by_rows and _inner(index, dim) > 1:
        return _rows_are_added_sooner(x, dim, index.shape[dim], src, SumWins.SCATTER_ADD)
    return _is_crowded(x, dim, index) or (x.dtype is torch.float32 and _panels_pay(x, dim, index))


def index(x: Tensor, key: list[Any]) -> bool:
    if (last := key[-1]).dtype is torch.bool:
        return True
    if (count := last.numel()) * x.numel() < PickWins.SINGLY:
        return False
    return _rows_are_picked_sooner(x, len(key) - 1, count, PickWins.SUBSCRIPT_FACTOR)


def index_put(x: Tensor, key: list[Any], values: Tensor, accumulate: bool = False, *_: Any) -> bool:
    if (elements := values.numel()) < SumWins.SORTED_ROWS:
        return False
    dim, last = len(key) - 1, key[-1]
    if last.dtype is not torch.bool:
        return _beats_sorting(x, dim, last.numel(), values)
    if not accumulate:
        return elements >= max(MaskWins.PUT, x.numel() * MaskWins.PUT_SHARE)
    if math.prod(x.shape[:dim]) > 1:
        return elements >= SumWins.FEWEST
    width = x.numel() // last.numel()
    return width <= MaskWins.WIDEST_ADDED and elements >= width * SumWins.SORTED_ROWS


def _inner(x: Tensor, dim: int) -> int:
    """How many elements a row has: those of the dims after `dim`."""
    return math.prod(x.shape[dim % x.ndim + 1 :])


def _shares_rows(index: Tensor, dim: int) -> bool:
    after = slice(dim % index.ndim + 1, None)
    return not any(
        size > 1 and step for size, step in zip(index.shape[after], index.stride()[after])
    )


def _panels_pay(x: Tensor, dim: int, index: Tensor) -> bool:
    """Where lines side by side overflow L2, torch fetches a sector for each index."""
    size, inner = x.shape[dim], _inner(index, dim)
    return (
        index.numel() >= PickWins.ELEMENTS
        and index.shape[dim] >= size * PickWins.MIN_USE
        and inner >= PickWins.LINES_SIDE_BY_SIDE
        and size * inner * x.itemsize > caches(x).of_l2(PickWins.PANELS_L2)
    )


def _rows_are_picked_sooner(x: Tensor, dim: int, count: int, factor: int = 1) -> bool:
    """torch gives each aligned row a block of threads, however short, and moves others singly."""
    elements = x.numel() // (size := x.shape[dim]) * count
    if elements < PickWins.SINGLY and (count < PickWins.ROWS or x.ndim < 2):
        return False
    row_bytes = _inner(x, dim) * x.itemsize
    if row_bytes < 16 or x.stride(-1) != 1:
        return False
    if row_bytes % 16 or x.nbytes > size * row_bytes or not x.is_contiguous():
        return x.itemsize <= 4 and elements >= factor * PickWins.SINGLY and count >= size
    if row_bytes <= PickWins.SHORT_ROW_BYTES:
        return count >= factor * PickWins.ROWS
    is_reused = count >= size * PickWins.REUSE and x.nbytes > caches(x).of_l2(PickWins.REUSED_L2)
    return is_reused and count * row_bytes >= factor * PickWins.REUSED_BYTES


def _rows_are_added_sooner(x: Tensor, dim: int, count: int, source: Tensor, least: RowSums) -> bool:
    """A sorted sum visits the targets as well as the entries, which is slow for ragged rows."""
    width, size = _inner(x, dim), x.shape[dim]
    if source.numel() < least.addends or width < least.width or not x.is_floating_point():
        return False
    if x.stride(-1) != 1 or source.stride(-1) != 1:
        return False
    row_bytes = width * x.itemsize
    is_aligned = row_bytes % 16 == 0 and x.is_contiguous() and source.is_contiguous()
    return count >= size * SumWins.DENSE or (is_aligned and row_bytes >= SumWins.LONG_ROW_BYTES)


def _is_crowded(x: Tensor, dim: int, entries: Tensor) -> bool:
    """torch's 16-bit atomics queue up, and a float32 buffer of this result stays in L2."""
    return (
        x.dtype in (torch.float16, torch.bfloat16)
        and dim % x.ndim == 0
        and x.numel() <= SumWins.BUFFERED
        and entries.shape[0] >= max(x.shape[0] * SumWins.CROWDED, SumWins.FEWEST)
    )


def _beats_sorting(x: Tensor, dim: int, count: int, source: Tensor) -> bool:
    """torch sorts with full-width keys, and first copies `x` unless it is indexed along dim 0."""
    if math.prod(x.shape[:dim]) > 1:
        fewest = SumWins.FEWEST if _inner(x, dim) == 1 else SumWins.SCATTER_ADD.addends
        return source.numel() >= fewest
    if _inner(x, dim) <= SumWins.NARROW:
        return count >= SumWins.SORTED_ROWS
    return _rows_are_added_sooner(x, dim, count, source, SumWins.SCATTER_ADD)
