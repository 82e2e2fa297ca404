"""Row-wise compaction by a bitmask, and its transpose.

A tile is several short rows, or a stretch of one long row, with one lane to each entry. A row's
stores then stay within the sectors that its loads covered, however they are permuted.
"""

from __future__ import annotations

import functools
from typing import Any

import torch
import triton
import triton.language as tl
from torch import Tensor

from ..._checks.values import Scalar
from ..._runtime.launch import kernel, power_of_two, tiles
from ..primitives.layout import first_position, narrow
from ..primitives.payload import fill_bits, from_bits, movable
from ..tuning import COMPACTION_TILE, COMPACTION_WARPS


def compact(
    yv: Tensor, yi: Tensor, bitmask: Tensor, sentinel: int | None, fill: Scalar
) -> tuple[Tensor, Any]:
    """Return the values and indices. With no sentinel, run backwards: see `spread`."""
    dtype, (rows, k) = yv.dtype, yi.shape
    if dtype is torch.complex128:
        real, indices = compact(yv.real, yi, bitmask, sentinel, fill.real)
        return torch.complex(real, compact(yv.imag, yi, bitmask, sentinel, fill.imag)[0]), indices
    values, indices = yv.new_empty(rows, k), None if sentinel is None else yi.new_empty(rows, k)
    if rows and k:
        yv = movable(yv)
        mask_rows, mask_columns = bitmask.shape
        mask_strides = bitmask.stride() if mask_rows > 1 else (0, bitmask.stride(1))
        programs, sizes, constants = _tiling(rows, k)
        inputs = (yv, yv.stride(), yi, yi.stride(), bitmask, mask_strides, mask_columns)
        outputs = (movable(values), indices, fill_bits(fill, dtype), sentinel)
        _compact.launch(programs, inputs + outputs + sizes, constants, COMPACTION_WARPS)
    return values, indices


def spread(values: Tensor, yi: Tensor, bitmask: Tensor) -> Tensor:
    """Send compacted `values` back to where they came from, with zeros for dropped entries."""
    return compact(values, yi, bitmask, None, 0)[0]


@functools.lru_cache(maxsize=1024)
def _tiling(rows: int, k: int) -> tuple[int, tuple[int, ...], tuple[int, ...]]:
    columns = min(power_of_two(k), COMPACTION_TILE)
    programs = tiles(rows, COMPACTION_TILE // columns)
    return programs, (rows, k, tiles(k, columns)), (columns, COMPACTION_TILE)


@kernel(unspecialized="mask_columns fill sentinel rows k")
def _compact(
    yv_ptr: tl.tensor,
    yv_strides: tl.tuple,
    yi_ptr: tl.tensor,
    yi_strides: tl.tuple,
    mask_ptr: tl.tensor,
    mask_strides: tl.tuple,
    mask_columns: tl.tensor,
    values_ptr: tl.tensor,
    indices_ptr: tl.tensor,
    fill: tl.tensor,
    sentinel: tl.tensor,
    rows: tl.tensor,
    k: tl.tensor,
    stretches: tl.tensor,
    COLUMNS: tl.constexpr,
    TILE: tl.constexpr,
) -> None:
    """Compact; or, with no `indices_ptr`, undo that."""
    ROWS: tl.constexpr = TILE // COLUMNS
    # Kept flat and unvectorised: Triton picks slow layouts for the 2-D form.
    lane = tl.arange(0, TILE)
    row = first_position(ROWS) + lane // COLUMNS
    yv_ptr += row * yv_strides[0]
    yi_ptr += row * yi_strides[0]
    mask_ptr += row * mask_strides[0]
    fill = from_bits(fill, values_ptr)

    kept = narrow(tl.zeros((), tl.int32), k)
    stretch = kept
    while stretch < stretches:  # compiled away where there is one
        column = tl.max_contiguous(stretch * COLUMNS + lane % COLUMNS, 1)
        inside = (row < rows) & (column < k)
        index = tl.load(yi_ptr + column.to(tl.int64) * yi_strides[1], inside, -1)
        if indices_ptr is not None:
            value = tl.load(yv_ptr + column.to(tl.int64) * yv_strides[1], inside)
        keep = _is_set(mask_ptr, mask_strides[1], mask_columns, index)
        ones = keep.to(tl.int32)
        rank = kept + tl.reshape(tl.cumsum(tl.reshape(ones, (ROWS, COLUMNS)), 1), (TILE,)) - ones
        if indices_ptr is not None:
            # Dropped entries fill the row from its end, so no one needs the row's count.
            place = row * k + tl.where(keep, rank, k - 1 - (column - rank))
            tl.store(values_ptr + place, tl.where(keep, value, fill), inside)
            tl.store(indices_ptr + place, tl.where(keep, index, sentinel), inside)
        else:
            value = tl.load(yv_ptr + rank.to(tl.int64) * yv_strides[1], keep, fill)
            tl.store(values_ptr + row * k + column, value, inside)
        if ROWS == 1:
            kept += tl.sum(ones, 0)
        stretch += 1


@triton.jit
def _is_set(
    mask_ptr: tl.tensor, stride: tl.tensor, columns: tl.tensor, index: tl.tensor
) -> tl.tensor:
    if mask_ptr.dtype.element_ty == tl.int1:
        inside = (index >= 0) & (index < columns)
        is_set = tl.load(mask_ptr + index.to(tl.int64) * stride, inside, 0) != 0
    else:
        column = index >> 5
        inside = (index >= 0) & (column < columns)
        word = tl.load(mask_ptr + column.to(tl.int64) * stride, inside, 0).to(tl.int32)
        is_set = (word >> (index & 31).to(tl.int32)) & 1 != 0
    return is_set
