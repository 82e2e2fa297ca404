"""The switch's rules for whether a call saves the GPU clearly more than it costs the host.

Each rule takes the arguments of torch's operator, and reads only shapes, strides and dtypes.

Most calls are small, so each rule begins with the comparisons that turn those away. In a model the
host's caches are cold, and a full estimate would double the cost of handing a call back. Indexing
`shape` or `stride()` is faster than passing a dim to `size` or `stride`.
"""

from __future__ import annotations

import math
from typing import Any

import torch
from torch import Tensor

from .._checks.indexing import OPS
from .._internals import is_deterministic
from .._runtime.devices import caches
from .rows import saved_adding, saved_picking, width_of
from .thresholds import Host, MaskWins, PickWins, RankWins, SumRates, SumWins


def always(*_: Any) -> bool:
    return True


def masked_scatter(x: Tensor, *_: Tensor) -> bool:
    return x.numel() >= MaskWins.SCATTERED


def topk(x: Tensor, k: int, dim: int = -1, *_: bool) -> bool:
    if (elements := x.numel()) < RankWins.LONG_LINE:
        return False
    if k > RankWins.SMALL_K:
        return elements >= RankWins.FOR_A_LARGE_K and k <= x.shape[dim] * RankWins.LARGEST_SHARE
    return elements >= RankWins.ELEMENTS or x.shape[dim] >= RankWins.LONG_LINE


def index_select(x: Tensor, dim: int, index: Tensor) -> bool:
    if _are_few(count := index.numel(), x, dim):
        return False
    # If the ids are not contiguous, torch copies even aligned rows one element at a time.
    has_rows = index.is_contiguous() or count * width_of(x, dim) >= PickWins.IN_ROWS
    return has_rows and saved_picking(x, dim, count) >= Host.PICK


def gather(x: Tensor, dim: int, index: Tensor) -> bool:
    if (elements := index.numel()) < PickWins.ROWS:
        return False
    if index.stride()[-1]:
        if elements < PickWins.ELEMENTS:
            return False
    elif elements < PickWins.IN_ROWS and index.shape[dim] < PickWins.ROWS:
        return False
    size, count, inner = x.shape[dim], index.shape[dim], width_of(index, dim)
    if inner > 1 and shares_rows(index, dim):
        return inner == width_of(x, dim) and saved_picking(x, dim, count) >= Host.PICK
    if inner > 1 or elements < PickWins.ELEMENTS:
        return _panels_pay(x, dim, index)
    is_staged = PickWins.LONG_LINE < size <= PickWins.LONGEST_LINE_BYTES // x.itemsize
    is_many = elements >= PickWins.FROM_LONG_LINES
    return is_staged and is_many and count >= size * PickWins.MIN_USE and x.stride(dim) == 1


def index_add(x: Tensor, dim: int, index: Tensor, source: Tensor) -> bool:
    if (addends := source.numel()) < SumWins.FEWEST:
        return False
    if is_deterministic():
        return _beats_sorting(x, dim, index.numel(), source)
    if x.numel() < x.shape[dim] * SumWins.NARROWEST_ROW:
        return _is_crowded(x, dim, source)
    if addends < SumWins.BY_INDEX_ADD:
        return False
    if width_of(x, dim) == 1:  # torch adds the columns one by one.
        return x.is_floating_point() and addends >= x.numel() * PickWins.MIN_USE
    return saved_adding(x, dim, source, index.numel(), SumRates.TORCHS_INDEX_ADD) >= Host.SUM


def scatter_add(x: Tensor, dim: int, index: Tensor, src: Tensor) -> bool:
    if (addends := index.numel()) < SumWins.FEWEST:
        return False
    if addends < SumWins.BY_SCATTER_ADD and not (index.stride()[-1] or is_deterministic()):
        return False
    is_by_rows = shares_rows(index, dim) and index.shape == src.shape
    if is_deterministic():
        return not is_by_rows or _beats_sorting(x, dim, index.shape[dim], src)
    if is_by_rows and width_of(index, dim) > 1:
        return saved_adding(x, dim, src, index.shape[dim], SumRates.TORCHS_SCATTER_ADD) >= Host.SUM
    return _is_crowded(x, dim, index) or (x.dtype is torch.float32 and _panels_pay(x, dim, index))


def scatter_reduce(x: Tensor, dim: int, index: Tensor, src: Tensor, reduce: str) -> bool:
    if index.numel() < SumWins.BY_SCATTER_REDUCE or reduce not in OPS:
        return False
    if not (shares_rows(index, dim) and index.shape == src.shape):
        return False
    rate = SumRates.TORCHS_SCATTER_ADD if reduce == "sum" else SumRates.TORCHS_SCATTER_REDUCE
    merging = SumRates.MERGING_PASSES * x.nbytes * SumRates.BYTE
    return saved_adding(x, dim, src, index.shape[dim], rate) - merging >= Host.REDUCE


def index(x: Tensor, key: list[Any]) -> bool:
    if (last := key[-1]).dtype is torch.bool:
        return True  # torch waits for the count too, and takes longer to learn it.
    count, dim = last.numel(), len(key) - 1
    return not _are_few(count, x, dim) and saved_picking(x, dim, count) >= Host.SUBSCRIPT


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


def _are_few(count: int, x: Tensor, dim: int) -> bool:
    """Whether `count` rows of `x` are too few, and too small in all, to be worth taking."""
    return count < PickWins.ROWS and count * x.numel() < PickWins.IN_ROWS * x.shape[dim]


def shares_rows(index: Tensor, dim: int) -> bool:
    """Whether the index is expanded over all dims after `dim`, so that it addresses whole rows."""
    after = slice(dim % index.ndim + 1, None)
    return not any(
        size > 1 and step for size, step in zip(index.shape[after], index.stride()[after])
    )


def _panels_pay(x: Tensor, dim: int, index: Tensor) -> bool:
    """Whether it pays to work on a panel, a few neighbouring lines, at a time.

    It does where neighbouring lines overflow L2, so that torch fetches from memory for each index.
    """
    size, inner = x.shape[dim], width_of(index, dim)
    return (
        index.numel() >= PickWins.ELEMENTS
        and index.shape[dim] >= size * PickWins.MIN_USE
        and inner >= PickWins.LINES_SIDE_BY_SIDE
        and size * inner * x.itemsize > caches(x).of_l2(PickWins.PANELS_L2)
    )


def _is_crowded(x: Tensor, dim: int, entries: Tensor) -> bool:
    """Whether this is a 16-bit sum of many addends into a small result.

    torch's 16-bit atomics then queue up, while our float32 buffer for the result stays in L2.
    """
    return (
        x.dtype in (torch.float16, torch.bfloat16)
        and dim % x.ndim == 0
        and x.numel() <= SumWins.BUFFERED
        and entries.shape[0] >= max(x.shape[0] * SumWins.CROWDED, SumWins.FEWEST)
    )


def _beats_sorting(x: Tensor, dim: int, count: int, source: Tensor) -> bool:
    """Whether our sum is faster than torch's, where torch sorts the index too.

    torch sorts with full-width keys, and first copies `x` unless it is indexed along dim 0.
    """
    if math.prod(x.shape[:dim]) > 1:
        fewest = SumWins.FEWEST if width_of(x, dim) == 1 else SumWins.IN_PLANES
        return source.numel() >= fewest
    if width_of(x, dim) <= SumWins.NARROW:
        return count >= SumWins.SORTED_ROWS
    return saved_adding(x, dim, source, count, SumRates.TORCHS_SORTED) >= Host.SORTED_SUM
