"""Row-wise compaction by a bitmask, and its transpose.

A tile is several short rows, or a stretch of one long row, with one lane for each entry. So however
a row's entries are moved, its stores touch no more sectors of memory than its loads did.
"""

from __future__ import annotations

from typing import TypedDict

import torch
import triton
import triton.language as tl
from torch import Tensor

from ..._checks.values import Scalar
from ..._runtime import Run, Sizes, allocator
from ..._runtime.launch import into, kernel
from ..primitives.layout import first_position, narrow
from ..primitives.payload import by_parts, fill_bits, from_bits
from ..primitives.rows import lanes_up_to, tiles
from .tuning import Compaction


class _Selector(TypedDict):
    """The arguments with which both kernels read the indices and find their flags."""

    yi_strides: tuple[int, ...]
    mask_strides: tuple[int, ...]
    mask_columns: int
    rows: int
    k: int
    stretches: int
    COLUMNS: int
    TILE: int


def prepare_compact(
    yv: Tensor, yi: Tensor, bitmask: Tensor, sentinel: int, fill: Scalar
) -> Run[[Tensor, Tensor, Tensor], tuple[Tensor, Tensor]]:
    if yv.dtype is torch.complex128:
        return by_parts(prepare_compact, yv, yi, bitmask, sentinel, complex(fill), join=_join)
    new_values, new_indices = allocator(yv, yv.shape, yv.dtype), allocator(yi, yi.shape, yi.dtype)
    if not yi.numel():
        return lambda sizes, *_: (new_values(sizes), new_indices(sizes))
    programs, selector = _walk(yi, bitmask)
    launch = _compact.bind(
        programs,
        Compaction.WARPS,
        yv_strides=yv.stride(),
        fill=fill_bits(fill, yv.dtype),
        sentinel=sentinel,
        **selector,
    )

    def run(sizes: Sizes, yv: Tensor, yi: Tensor, bitmask: Tensor) -> tuple[Tensor, Tensor]:
        values, indices = new_values(sizes), new_indices(sizes)
        launch(sizes, yv, yi, bitmask, values, indices)
        return values, indices

    return run


def prepare_spread(
    values: Tensor, yi: Tensor, bitmask: Tensor
) -> Run[[Tensor, Tensor, Tensor], Tensor]:
    if values.dtype is torch.complex128:
        return by_parts(prepare_spread, values, yi, bitmask)
    new_out = allocator(values, values.shape, values.dtype)
    if not yi.numel():
        return lambda sizes, *_: new_out(sizes)
    programs, selector = _walk(yi, bitmask)
    launch = _spread.bind(programs, Compaction.WARPS, values_strides=values.stride(), **selector)
    return into(launch, new_out)


def _join(real: tuple[Tensor, Tensor], imag: tuple[Tensor, Tensor]) -> tuple[Tensor, Tensor]:
    return torch.complex(real[0], imag[0]), real[1]


def _walk(yi: Tensor, bitmask: Tensor) -> tuple[int, _Selector]:
    """Return the number of programs, and the arguments that both kernels share."""
    (rows, k), (mask_rows, mask_columns), tile = yi.shape, bitmask.shape, Compaction.TILE
    columns = lanes_up_to(tile, k)
    return tiles(rows, tile // columns), _Selector(
        yi_strides=yi.stride(),
        mask_strides=bitmask.stride() if mask_rows > 1 else (0, bitmask.stride(1)),
        mask_columns=mask_columns,
        rows=rows,
        k=k,
        stretches=tiles(k, columns),
        COLUMNS=columns,
        TILE=tile,
    )


@kernel(pointers=5, unspecialized="mask_columns rows k fill sentinel")
def _compact(
    yv_ptr: tl.tensor,
    yi_ptr: tl.tensor,
    mask_ptr: tl.tensor,
    values_ptr: tl.tensor,
    indices_ptr: tl.tensor,
    yv_strides: tl.tuple,
    yi_strides: tl.tuple,
    mask_strides: tl.tuple,
    mask_columns: tl.tensor,
    rows: tl.tensor,
    k: tl.tensor,
    stretches: tl.tensor,
    fill: tl.tensor,
    sentinel: tl.tensor,
    COLUMNS: tl.constexpr,
    TILE: tl.constexpr,
) -> None:
    """Send each kept entry to its rank: the number of kept entries before it in its row.

    For each dropped entry, one place at the end of the row is padded.
    """
    row = _rows(COLUMNS, TILE)
    yv_ptr += row * yv_strides[0]
    yi_ptr += row * yi_strides[0]
    mask_ptr += row * mask_strides[0]
    fill = from_bits(fill, values_ptr)

    kept = narrow(tl.zeros((), tl.int32), k)
    stretch = kept
    while stretch < stretches:  # With a single stretch, the loop is compiled away.
        column = _columns(stretch, COLUMNS, TILE)
        inside = (row < rows) & (column < k)
        index = tl.load(yi_ptr + column.to(tl.int64) * yi_strides[1], inside, -1)
        value = tl.load(yv_ptr + column.to(tl.int64) * yv_strides[1], inside)
        keep = _is_set(mask_ptr, mask_strides[1], mask_columns, index)
        rank, kept = _ranks(keep, kept, COLUMNS)
        # Dropped entries fill the row from its end, so the row's count is not needed.
        place = row * k + tl.where(keep, rank, k - 1 - (column - rank))
        tl.store(values_ptr + place, tl.where(keep, value, fill), inside)
        tl.store(indices_ptr + place, tl.where(keep, index, sentinel), inside)
        stretch += 1


@kernel(pointers=4, unspecialized="mask_columns rows k")
def _spread(
    values_ptr: tl.tensor,
    yi_ptr: tl.tensor,
    mask_ptr: tl.tensor,
    out_ptr: tl.tensor,
    values_strides: tl.tuple,
    yi_strides: tl.tuple,
    mask_strides: tl.tuple,
    mask_columns: tl.tensor,
    rows: tl.tensor,
    k: tl.tensor,
    stretches: tl.tensor,
    COLUMNS: tl.constexpr,
    TILE: tl.constexpr,
) -> None:
    """Fetch each kept entry back from its rank. A dropped one becomes zero."""
    row = _rows(COLUMNS, TILE)
    values_ptr += row * values_strides[0]
    yi_ptr += row * yi_strides[0]
    mask_ptr += row * mask_strides[0]

    kept = narrow(tl.zeros((), tl.int32), k)
    stretch = kept
    while stretch < stretches:
        column = _columns(stretch, COLUMNS, TILE)
        inside = (row < rows) & (column < k)
        index = tl.load(yi_ptr + column.to(tl.int64) * yi_strides[1], inside, -1)
        keep = _is_set(mask_ptr, mask_strides[1], mask_columns, index)
        rank, kept = _ranks(keep, kept, COLUMNS)
        value = tl.load(values_ptr + rank.to(tl.int64) * values_strides[1], keep, 0)
        tl.store(out_ptr + row * k + column, value, inside)
        stretch += 1


@triton.jit
def _rows(COLUMNS: tl.constexpr, TILE: tl.constexpr) -> tl.tensor:
    """Each lane's row. Tiles stay 1-D and unvectorised, as Triton picks slow layouts for 2-D."""
    return first_position(TILE // COLUMNS) + tl.arange(0, TILE) // COLUMNS


@triton.jit
def _columns(stretch: tl.tensor, COLUMNS: tl.constexpr, TILE: tl.constexpr) -> tl.tensor:
    return tl.max_contiguous(stretch * COLUMNS + tl.arange(0, TILE) % COLUMNS, 1)


@triton.jit
def _ranks(keep: tl.tensor, kept: tl.tensor, COLUMNS: tl.constexpr) -> tl.tuple:
    """Each entry's rank in its row, and the new `kept`: a long row's kept entries so far."""
    ROWS: tl.constexpr = keep.numel // COLUMNS
    ones = keep.to(tl.int32)
    rank = kept + tl.reshape(tl.cumsum(tl.reshape(ones, (ROWS, COLUMNS)), 1), keep.shape) - ones
    if ROWS == 1:
        kept += tl.sum(ones, 0)
    return rank, kept


@triton.jit
def _is_set(
    mask_ptr: tl.tensor, stride: tl.tensor, columns: tl.tensor, index: tl.tensor
) -> tl.tensor:
    if mask_ptr.dtype.element_ty == tl.int8:  # A bool mask arrives as int8.
        inside = (index >= 0) & (index < columns)
        is_set = tl.load(mask_ptr + index.to(tl.int64) * stride, inside, 0) != 0
    else:
        column = index >> 5
        inside = (index >= 0) & (column < columns)
        word = tl.load(mask_ptr + column.to(tl.int64) * stride, inside, 0).to(tl.int32)
        is_set = (word >> (index & 31).to(tl.int32)) & 1 != 0
    return is_set
