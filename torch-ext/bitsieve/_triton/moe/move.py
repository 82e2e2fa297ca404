"""Moving between tokens and their rows. Each of the three products is the others' gradient.

dispatch   y[row] = weight * x[token]
combine    x[token] = sum of weight * y[row]
dots       weight = x[token] . y[row]
"""

from __future__ import annotations

import math

import torch
import triton
import triton.language as tl
from torch import Tensor

from ..._runtime.launch import kernel, power_of_two, tiles
from .. import tuning
from ..primitives.layout import first_position, known_multiple
from ..primitives.payload import by_parts, movable, rounded, sum_dtype, widened
from ..primitives.rows import row_tile, row_tiling


def dispatch(x: Tensor, weights: Tensor | None, slot_to_row: Tensor, row_to_slot: Tensor) -> Tensor:
    dtype, (tokens, k), rows, width = x.dtype, slot_to_row.shape, row_to_slot.shape[0], x.shape[1]
    if dtype is torch.complex128 or (dtype.is_complex and weights is not None):
        return by_parts(lambda x: dispatch(x, weights, slot_to_row, row_to_slot), x)
    if dtype.itemsize == 1 and weights is not None:  # not every GPU converts float8
        return dispatch(x.float(), weights, slot_to_row, row_to_slot).to(dtype)
    if 0 in (tokens, k, rows, width):
        return x.new_zeros(rows, width)

    out, x = x.new_empty(rows, width), movable(x)
    tile, warps = tuning.DISPATCH[dtype.itemsize]
    programs, columns = row_tiling(max(tokens, tiles(rows, k)) * width, width, tile)
    plan = slot_to_row.contiguous(), row_to_slot.contiguous()
    _dispatch.launch(
        programs,
        (x, x.stride(), _flat(weights), *plan, movable(out), tokens, rows, width),
        (k, _factor(x), columns, tile),
        warps,
    )
    return out


def combine(
    y: Tensor, weights: Tensor | None, slot_to_row: Tensor, row_to_slot: Tensor | None
) -> Tensor:
    dtype, (tokens, k), (rows, width) = y.dtype, slot_to_row.shape, y.shape
    if dtype.is_complex:
        return by_parts(lambda y: combine(y, weights, slot_to_row, row_to_slot), y)
    if dtype.itemsize == 1:
        return combine(y.float(), weights, slot_to_row, row_to_slot).to(dtype)
    if 0 in (tokens, k, rows, width):
        return y.new_zeros(tokens, width)

    out, y = y.new_empty(tokens, width), movable(y)
    tile, warps = tuning.COMBINE
    programs, columns = row_tiling(tokens * width, width, tile)
    _combine.launch(
        programs,
        (y, y.stride(), _flat(weights), slot_to_row.contiguous(), out, tokens, rows, width),
        (k, _factor(y), columns, tile),
        warps,
    )
    return out


def dots(x: Tensor, y: Tensor, slot_to_row: Tensor, row_to_slot: Tensor) -> Tensor:
    dtype, (tokens, k), (rows, width) = y.dtype, slot_to_row.shape, y.shape
    if dtype.is_complex:
        plan = slot_to_row, row_to_slot
        return dots(x.real, y.real, *plan) + dots(x.imag, y.imag, *plan)
    if dtype.itemsize == 1:
        return dots(x.float(), y.float(), slot_to_row, row_to_slot)
    if 0 in (tokens, k, rows, width):
        return y.new_zeros(tokens, k, dtype=sum_dtype(dtype))

    out, x, y = y.new_empty(tokens, k, dtype=sum_dtype(dtype)), movable(x), movable(y)
    tile, most_columns, warps = tuning.DOTS
    columns = min(power_of_two(width), most_columns)
    _dots.launch(
        tiles(tokens * k, tile // columns),
        (x, x.stride(), y, y.stride(), slot_to_row.contiguous(), out, tokens * k, rows, width),
        (k, min(_factor(x), _factor(y)), columns, tile),
        warps,
    )
    return out


def _flat(weights: Tensor | None) -> Tensor | None:
    return None if weights is None else movable(weights).contiguous()


def _factor(x: Tensor) -> int:
    """Of the width and of every row's offset, so that loads are as wide as both allow."""
    return math.gcd(16, x.shape[1], x.stride(0))


@triton.jit
def _at(row: tl.tensor, column: tl.tensor, strides: tl.tuple, FACTOR: tl.constexpr) -> tl.tensor:
    return row * known_multiple(strides[0], FACTOR) + column.to(tl.int64) * strides[1]


@triton.jit
def _row_of(
    slot_to_row_ptr: tl.tensor, slot: tl.tensor, exists: tl.tensor, rows: tl.tensor
) -> tl.tuple:
    """A slot's row, and whether it has one. A plan from anywhere stays within the rows."""
    row = tl.load(slot_to_row_ptr + slot, exists, -1)
    return row.to(tl.int64), (row >= 0) & (row < rows)


@kernel(unspecialized="tokens rows")
def _dispatch(
    x_ptr: tl.tensor,
    x_strides: tl.tuple,
    weights_ptr: tl.tensor,
    slot_to_row_ptr: tl.tensor,
    row_to_slot_ptr: tl.tensor,
    out_ptr: tl.tensor,
    tokens: tl.tensor,
    rows: tl.tensor,
    width: tl.tensor,
    K: tl.constexpr,
    FACTOR: tl.constexpr,
    COLUMNS: tl.constexpr,
    TILE: tl.constexpr,
) -> None:
    width = known_multiple(width, FACTOR)
    token, column = row_tile(width, COLUMNS, TILE)
    in_row = column < width
    x = tl.load(x_ptr + _at(token, column, x_strides, FACTOR), (token < tokens) & in_row, 0)
    for choice in tl.range(K, loop_unroll_factor=min(K, 16)):
        slot = token * K + choice
        row, is_kept = _row_of(slot_to_row_ptr, slot, token < tokens, rows)
        # Each slot also looks after the row of its own number, in case no slot fills that.
        is_unfilled = tl.load(row_to_slot_ptr + slot, slot < rows, 0) < 0
        value = x
        if weights_ptr is not None:
            value = widened(x)
            value = rounded(value * tl.load(weights_ptr + slot, is_kept, 0).to(value.dtype), x_ptr)
        tl.store(out_ptr + row * width + column, value, is_kept & in_row)
        tl.store(out_ptr + slot * width + column, tl.zeros_like(x), is_unfilled & in_row)


@kernel(unspecialized="tokens rows")
def _combine(
    y_ptr: tl.tensor,
    y_strides: tl.tuple,
    weights_ptr: tl.tensor,
    slot_to_row_ptr: tl.tensor,
    out_ptr: tl.tensor,
    tokens: tl.tensor,
    rows: tl.tensor,
    width: tl.tensor,
    K: tl.constexpr,
    FACTOR: tl.constexpr,
    COLUMNS: tl.constexpr,
    TILE: tl.constexpr,
) -> None:
    width = known_multiple(width, FACTOR)
    token, column = row_tile(width, COLUMNS, TILE)
    in_row = column < width
    total = widened(tl.zeros((TILE // COLUMNS, COLUMNS), y_ptr.dtype.element_ty))
    for choice in tl.range(K, loop_unroll_factor=min(K, 16)):
        slot = token * K + choice
        row, is_kept = _row_of(slot_to_row_ptr, slot, token < tokens, rows)
        value = widened(tl.load(y_ptr + _at(row, column, y_strides, FACTOR), is_kept & in_row, 0))
        if weights_ptr is not None:
            value *= tl.load(weights_ptr + slot, is_kept, 0).to(value.dtype)
        total += value
    tl.store(out_ptr + token * width + column, rounded(total, out_ptr), (token < tokens) & in_row)


@kernel(unspecialized="slots rows")
def _dots(
    x_ptr: tl.tensor,
    x_strides: tl.tuple,
    y_ptr: tl.tensor,
    y_strides: tl.tuple,
    slot_to_row_ptr: tl.tensor,
    out_ptr: tl.tensor,
    slots: tl.tensor,
    rows: tl.tensor,
    width: tl.tensor,
    K: tl.constexpr,
    FACTOR: tl.constexpr,
    COLUMNS: tl.constexpr,
    TILE: tl.constexpr,
) -> None:
    width = known_multiple(width, FACTOR)
    slot = first_position(TILE // COLUMNS) + tl.arange(0, TILE // COLUMNS)[:, None]
    row, is_kept = _row_of(slot_to_row_ptr, slot, slot < slots, rows)
    first = tl.zeros((), tl.int64)
    total = tl.zeros((TILE // COLUMNS, COLUMNS), out_ptr.dtype.element_ty)
    while first < width:
        column = tl.multiple_of(first, COLUMNS) + tl.arange(0, COLUMNS)[None, :]
        wanted = is_kept & (column < width)
        x = tl.load(x_ptr + _at(slot // K, column, x_strides, FACTOR), wanted, 0)
        y = tl.load(y_ptr + _at(row, column, y_strides, FACTOR), wanted, 0)
        total += widened(x) * widened(y)
        first += COLUMNS
    tl.store(out_ptr + slot, tl.sum(total, 1, keep_dims=True), slot < slots)
