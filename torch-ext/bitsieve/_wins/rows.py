"""The device time that our kernels save on whole rows, in picoseconds. It may be negative."""

from __future__ import annotations

import math

import torch
from torch import Tensor

from .._runtime.devices import caches
from .thresholds import PickRates, SumRates, SumWins

# From this release on, torch adds aligned rows with one instruction each.
_ADDS_IN_BULK = torch.__version__ >= "2.14"
# The rates of those operators of torch's that never do so.
_NEVER_IN_BULK = SumRates.TORCHS_SORTED, SumRates.TORCHS_SCATTER_REDUCE


def width_of(x: Tensor, dim: int) -> int:
    """How many elements a row has: those of the dims after `dim`."""
    return math.prod(x.shape[dim % x.ndim + 1 :])


def saved_picking(x: Tensor, dim: int, count: int) -> float:
    """The time saved in picking `count` rows of `x` along `dim`.

    torch gives each aligned row a block of threads, however short the row is. It copies other rows
    one element at a time.
    """
    size, row_bytes = x.shape[dim], width_of(x, dim) * x.itemsize
    if row_bytes < 16 or x.stride(-1) != 1:
        return 0
    if row_bytes % 16 or x.nbytes > size * row_bytes or not x.is_contiguous():
        is_saved = x.itemsize <= 4 and count >= size
        return x.numel() // size * count * PickRates.SAVED_SINGLY if is_saved else 0
    # If the table overflows L2, each pick reads its row from memory. Where rows are picked many
    # times, we visit them in sorted order, and so read each only once.
    torchs = ours = PickRates.BYTE_FROM_L2
    if x.nbytes > caches(x).of_l2(PickRates.RESIDENT_L2):
        torchs = PickRates.BYTE_FROM_MEMORY
        ours = PickRates.BYTE_REUSED if count >= size * PickRates.REUSE else torchs
    return count * (max(row_bytes * torchs, PickRates.TORCHS_ROW) - row_bytes * ours)


def saved_adding(x: Tensor, dim: int, source: Tensor, count: int, torchs_addend: float) -> float:
    """The time saved in adding `count` rows of `source` into `x` along `dim`.

    `torchs_addend` is torch's time for each element of `source`, unless it can add rows in bulk.
    """
    width, size = width_of(x, dim), x.shape[dim]
    if width < SumWins.NARROWEST_ROW or not x.is_floating_point():
        return 0
    if x.stride(-1) != 1 or source.stride(-1) != 1:
        return 0
    row_bytes = width * x.itemsize
    is_aligned = row_bytes % 16 == 0 and x.is_contiguous() and source.is_contiguous()
    is_long = is_aligned and row_bytes >= SumWins.LONG_ROW_BYTES
    # A sorted sum visits every target as well as every entry. With short or unaligned rows, that
    # pays only if there are several entries for each target.
    if not (is_long or count >= size * SumWins.DENSE):
        return 0
    torchs = source.numel() * torchs_addend
    if is_long and _ADDS_IN_BULK and torchs_addend not in _NEVER_IN_BULK:
        torchs = _in_bulk(x, source)
    return torchs - sorting_time(count) - (source.nbytes + 2 * x.nbytes) * SumRates.BYTE


def sorting_time(entries: int) -> float:
    return SumRates.START + entries * SumRates.SORTED_ENTRY


def missed_share(nbytes: int, resident: float) -> float:
    """The share of visits to a tensor that L2 cannot serve, if it keeps `resident` bytes."""
    return 1 - resident / max(nbytes, resident)


def _in_bulk(x: Tensor, source: Tensor) -> float:
    """torch's time to add whole rows. A target that misses L2 is read and written for each row."""
    missed = missed_share(x.nbytes, caches(x).of_l2(SumRates.RESIDENT_L2))
    return source.nbytes * max(SumRates.BULK_BYTE, (1 + 2 * missed) * SumRates.BYTE)
