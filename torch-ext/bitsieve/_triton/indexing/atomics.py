"""Sending each value to its target: by a store, a float atomic, or an integer atomic.

Integer addition is associative, so sums in fixed point do not depend on the order of arrival. Each
target gets a scale of its own, from its largest addend, in an int64 cell:

    bits 0 to 7    the largest float32 exponent among the addends
    bits 8 to 63   their sum; or, if that exponent is 255, a flag for +inf and one for -inf
"""

from __future__ import annotations

from typing import Any

import torch
import triton
import triton.language as tl
from torch import Tensor

from ..._runtime.launch import kernel, tiles
from .. import tuning
from ..primitives.layout import first_position, layout_of, narrow, offsets
from ..primitives.payload import rounded, sum_dtype
from .walk import Geometry, load_index, positions, targets

# This many leave each addend 32 bits below its target's largest, where float32 keeps 24.
MAX_FIXED_POINT_ADDENDS = 1 << 22
_SUM_BITS = 54
_NOT_FINITE = tl.constexpr(255)


def place(values: Tensor, index: Tensor, geometry: Geometry) -> Tensor:
    """For one index a line, where no two can collide."""
    out = values.new_zeros(geometry.shape)
    _send(values, index, geometry, out, _store)
    return out


def add(values: Tensor, index: Tensor, geometry: Geometry) -> Tensor:
    shape, dim, index_shape = geometry.shape, geometry.dim, geometry.index_shape
    sums = values.new_empty(shape, dtype=sum_dtype(values.dtype))
    size, lines = shape[dim], sums.numel() // shape[dim]
    shortest, longest = tuning.OWNED_LINE_SIZES
    if (
        geometry.strides[dim] == 1
        and index_shape[:dim] == shape[:dim]
        and shortest <= size <= longest
        and index_shape[dim] <= tuning.OWNED_MAX_ADDENDS
        and lines >= tuning.OWNED_MIN_LINES
    ):
        tile, warps = tuning.OWNED
        operands = values, layout_of(values), index, layout_of(index), sums
        _add_by_lines.launch(
            lines, (*operands, index.numel(), index_shape[dim], size), (tile,), warps
        )
    else:
        _send(values, index, geometry, sums.zero_(), _add_float)
    return sums.to(values.dtype)


def add_in_fixed_point(values: Tensor, index: Tensor, geometry: Geometry) -> Tensor:
    cells = values.new_zeros(geometry.shape, dtype=torch.int64)
    geometry = geometry._replace(itemsize=cells.itemsize)
    bits = _SUM_BITS - (geometry.index_shape[geometry.dim] - 1).bit_length()
    _send(values, index, geometry, cells, _raise_exponent)
    _send(values, index, geometry, cells, _add_integer, bits)
    out, tile = values.new_empty(geometry.shape), tuning.FIXED_POINT_TILE
    _to_float.launch(tiles(out.numel(), tile), (cells, out, out.numel(), bits), (tile,))
    return out


def _send(
    values: Tensor, index: Tensor, geometry: Geometry, out: Tensor, deliver: Any, bits: int = 0
) -> None:
    tile, warps = tuning.SCATTER
    programs, inner, panel = geometry.tiling(tile)
    arguments = values, layout_of(values), index, out, *geometry.walk(), inner, bits
    _scatter.launch(programs, arguments, (deliver, panel, tile), warps)


@kernel(unspecialized="size bits")
def _scatter(
    values_ptr: tl.tensor,
    values_layout: tl.tuple,
    index_ptr: tl.tensor,
    out_ptr: tl.tensor,
    n: tl.tensor,
    index_layout: tl.tuple,
    line_layout: tl.tuple,
    stride: tl.tensor,
    size: tl.tensor,
    inner: tl.tensor,
    bits: tl.tensor,
    DELIVER: tl.constexpr,
    PANEL: tl.constexpr,
    TILE: tl.constexpr,
) -> None:
    position, inside, _ = positions(n, inner, PANEL, TILE)
    target, valid = targets(index_ptr, position, inside, (index_layout, line_layout, stride, size))
    values_ptr += offsets(position, values_layout)
    value = tl.load(values_ptr, inside, 0, eviction_policy="evict_first")
    DELIVER(out_ptr + target, value, valid, bits)


@kernel(unspecialized="n")
def _add_by_lines(
    values_ptr: tl.tensor,
    values_layout: tl.tuple,
    index_ptr: tl.tensor,
    index_layout: tl.tuple,
    sums_ptr: tl.tensor,
    n: tl.tensor,
    taken: tl.tensor,
    size: tl.tensor,
    TILE: tl.constexpr,
) -> None:
    """A line's zeros are still in L2 when its addends come, so it goes to memory only once."""
    line, lane = tl.program_id(0).to(tl.int64), tl.arange(0, TILE)
    sums_ptr += line * size
    first = 0
    while first < size:
        tl.store(sums_ptr + first + lane, 0, first + lane < size)
        first += TILE
    tl.debug_barrier()

    first = 0
    while first < taken:
        position, inside = narrow(line, n) * taken + first + lane, first + lane < taken
        index, valid = load_index(index_ptr + offsets(position, index_layout), inside, size)
        value = tl.load(values_ptr + offsets(position, values_layout), inside, 0)
        _add_float(sums_ptr + index, value, valid, 0)
        first += TILE


@triton.jit
def _store(out_ptr: tl.tensor, value: tl.tensor, valid: tl.tensor, bits: tl.tensor) -> None:
    tl.store(out_ptr, value, valid)


@triton.jit
def _add_float(sum_ptr: tl.tensor, value: tl.tensor, valid: tl.tensor, bits: tl.tensor) -> None:
    tl.atomic_add(sum_ptr, value.to(sum_ptr.dtype.element_ty), valid, "relaxed")


@triton.jit
def _raise_exponent(
    cell_ptr: tl.tensor, value: tl.tensor, valid: tl.tensor, bits: tl.tensor
) -> None:
    exponent = value.to(tl.float32).to(tl.int32, bitcast=True) >> 23 & 255
    tl.atomic_max(cell_ptr, exponent.to(tl.int64), valid, "relaxed")


@triton.jit
def _add_integer(cell_ptr: tl.tensor, value: tl.tensor, valid: tl.tensor, bits: tl.tensor) -> None:
    value = value.to(tl.float32)
    exponent = tl.load(cell_ptr, valid, 0, cache_modifier=".cg") & 255
    is_finite = exponent != _NOT_FINITE
    scaled = tl.where(valid & is_finite, value, 0).to(tl.float64) * _two_to(bits + 126 - exponent)
    tl.atomic_add(cell_ptr, tl.floor(scaled + 0.5).to(tl.int64) << 8, valid & is_finite, "relaxed")
    # NaN sets both flags, as if it were inf - inf.
    flags = tl.where(value < float("inf"), 0, 1) | tl.where(value > float("-inf"), 0, 2)
    tl.atomic_or(cell_ptr, flags.to(tl.int64) << 8, valid & (flags != 0), "relaxed")


@kernel(unspecialized="bits")
def _to_float(
    cells_ptr: tl.tensor, out_ptr: tl.tensor, n: tl.tensor, bits: tl.tensor, TILE: tl.constexpr
) -> None:
    position = first_position(TILE) + tl.arange(0, TILE)
    cell = tl.load(cells_ptr + position, position < n, 0)
    exponent, total = cell & 255, cell >> 8
    finite = (total.to(tl.float64) * _two_to(exponent - 126 - bits)).to(tl.float32)
    other = tl.where(total == 1, float("inf"), tl.where(total == 2, float("-inf"), float("nan")))
    value = tl.where(exponent == _NOT_FINITE, other, finite)
    tl.store(out_ptr + position, rounded(value, out_ptr), position < n)


@triton.jit
def _two_to(power: tl.tensor) -> tl.tensor:
    return ((power + 1023) << 52).to(tl.float64, bitcast=True)
