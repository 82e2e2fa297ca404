"""Moving between tokens and their rows. Each of the three products is the others' gradient.

dispatch   y[row] = weight * x[token]
combine    x[token] = sum of weight * y[row]
dots       weight = x[token] . y[row]

A plan may have been edited, so a slot and a row are linked only if each names the other. Data is
loaded without waiting for that second look-up, and discarded if it fails.
"""

from __future__ import annotations

from typing import Optional

import torch
import triton
import triton.language as tl
from torch import Tensor

from ..._runtime import Run, Sizes, allocator, pinned
from ..._runtime.launch import Launch, into, kernel
from ..primitives.layout import Dims, dividing_all, first_position, known_multiple
from ..primitives.payload import by_parts, in_float32, rounded, sum_dtype, widened
from ..primitives.rows import lanes_up_to, row_sums, row_tile, row_tiling, tiles
from .tuning import Moving

# Its `run` takes the data, any weights, `slot_to_row` and `row_to_slot`.
Move = Run[[Tensor, Optional[Tensor], Tensor, Tensor], Tensor]


def prepare_dispatch(
    x: Tensor, weights: Tensor | None, slot_to_row: Tensor, row_to_slot: Tensor
) -> Move:
    dtype, (tokens, k), rows, width = x.dtype, slot_to_row.shape, row_to_slot.shape[0], x.shape[1]
    if dtype is torch.complex128 or (dtype.is_complex and weights is not None):
        return by_parts(prepare_dispatch, x, weights, slot_to_row, row_to_slot)
    if dtype.itemsize == 1 and weights is not None:
        return in_float32(prepare_dispatch, x, weights, slot_to_row, row_to_slot)
    if 0 in (tokens, k, rows, width):
        return _zeros(x, (rows, width), dtype)

    tile, warps = Moving.DISPATCH_BYTES // dtype.itemsize, Moving.DISPATCH_WARPS
    programs, columns = row_tiling(max(tokens, tiles(rows, k)) * width, width, tile)
    launch = _dispatch.bind(
        programs,
        warps,
        x_strides=x.stride(),
        tokens=tokens,
        rows=rows,
        width=width,
        K=k,
        BATCH=_batch(k, columns, Moving.BATCH_LINKS),
        FACTOR=_factor(x),
        COLUMNS=columns,
        TILE=tile,
    )
    return into(launch, allocator(x, (rows, width), dtype))


def prepare_combine(
    y: Tensor, weights: Tensor | None, slot_to_row: Tensor, row_to_slot: Tensor
) -> Move:
    dtype, (tokens, k), (rows, width) = y.dtype, slot_to_row.shape, y.shape
    if dtype.is_complex:
        return by_parts(prepare_combine, y, weights, slot_to_row, row_to_slot)
    if dtype.itemsize == 1:
        return in_float32(prepare_combine, y, weights, slot_to_row, row_to_slot)
    if 0 in (tokens, k, rows, width):
        return _zeros(y, (tokens, width), dtype)

    tile, warps = Moving.COMBINE
    programs, columns = row_tiling(tokens * width, width, tile)
    launch = _combine.bind(
        programs,
        warps,
        y_strides=y.stride(),
        tokens=tokens,
        rows=rows,
        width=width,
        K=k,
        BATCH=_batch(k, columns, Moving.BATCH_BYTES // dtype.itemsize),
        FACTOR=_factor(y),
        COLUMNS=columns,
        TILE=tile,
    )
    return into(launch, allocator(y, (tokens, width), dtype))


def prepare_dots(
    x: Tensor, y: Tensor, slot_to_row: Tensor, row_to_slot: Tensor
) -> Run[[Tensor, Tensor, Tensor, Tensor], Tensor]:
    dtype, (tokens, k), (rows, width) = y.dtype, slot_to_row.shape, y.shape
    if dtype.is_complex:
        return by_parts(prepare_dots, x, y, slot_to_row, row_to_slot, join=torch.add)
    if dtype.itemsize == 1:
        return in_float32(prepare_dots, x, y, slot_to_row, row_to_slot, narrows=False)
    if 0 in (tokens, k, rows, width):
        return _zeros(y, (tokens, k), sum_dtype(dtype))

    launch = _bind_dots(x, y, slot_to_row, tokens * k)
    new_dots = allocator(y, (tokens, k), sum_dtype(dtype))

    def run(sizes: Sizes, x: Tensor, y: Tensor, *links: Tensor) -> Tensor:
        launch(sizes, x, y, None, *links, None, dots := new_dots(sizes))
        return dots

    return run


def prepare_dispatch_and_dots(
    x: Tensor, y: Tensor, weights: Tensor, slot_to_row: Tensor, row_to_slot: Tensor
) -> Run[[Tensor, Tensor, Tensor, Tensor, Tensor], tuple[Tensor, Tensor]]:
    """Both gradients of `combine` in one pass."""
    if y.is_complex() or y.itemsize == 1 or not (y.numel() and weights.numel()):
        to_rows = prepare_dispatch(x, weights, slot_to_row, row_to_slot)
        to_dots = prepare_dots(x, y, slot_to_row, row_to_slot)
        return lambda sizes, x, y, weights, *links: (
            to_rows(sizes, x, weights, *links),
            to_dots(sizes, x, y, *links),
        )

    launch = _bind_dots(x, y, slot_to_row, max(weights.numel(), y.shape[0]))
    new_rows = allocator(y, y.shape, y.dtype)
    new_dots = allocator(y, weights.shape, sum_dtype(y.dtype))

    def run(sizes: Sizes, x: Tensor, y: Tensor, *selector: Tensor) -> tuple[Tensor, Tensor]:
        results = new_rows(sizes), new_dots(sizes)
        launch(sizes, x, y, *selector, *results)
        return results

    return run


def _bind_dots(x: Tensor, y: Tensor, slot_to_row: Tensor, places: int) -> Launch:
    (tile, warps), (rows, width) = Moving.DOTS, y.shape
    columns = lanes_up_to(tile, width)
    return _dots.bind(
        tiles(places, tile // columns),
        warps,
        x_strides=x.stride(),
        y_strides=y.stride(),
        slots=slot_to_row.numel(),
        rows=rows,
        width=width,
        K=slot_to_row.shape[1],
        FACTOR=min(_factor(x), _factor(y)),
        COLUMNS=columns,
        TILE=tile,
    )


def _zeros(like: Tensor, shape: Dims, dtype: torch.dtype) -> Run[..., Tensor]:
    new_out = allocator(like, shape, dtype)
    return lambda sizes, *_: new_out(sizes).zero_()


def _batch(k: int, columns: int, most: int) -> int:
    """Return how many of a token's choices are looked up at once.

    With few columns, a thread holds the look-ups of several tokens, so the batch must be smaller.
    """
    k = pinned(k)
    return tiles(k, tiles(k, min(columns, most)))


def _factor(x: Tensor) -> int:
    """Return a common factor of the width and the row stride, which sets how wide a load can be."""
    return dividing_all(16, x.shape[1], x.stride(0))


@triton.jit
def _at(row: tl.tensor, column: tl.tensor, strides: tl.tuple, FACTOR: tl.constexpr) -> tl.tensor:
    return row * known_multiple(strides[0], FACTOR) + column.to(tl.int64) * strides[1]


@triton.jit
def _follow(
    there_ptr: tl.tensor, back_ptr: tl.tensor, start: tl.tensor, exists: tl.tensor, size: tl.tensor
) -> tl.tuple:
    """Where one map leads, whether that is below `size`, and whether the other leads back."""
    end = tl.load(there_ptr + start, exists, -1).to(tl.uint32)  # A negative one becomes too large.
    in_range = end < size.to(tl.uint32)
    # This map is read at random, so it should stay in L2 while the data streams through.
    back = tl.load(back_ptr + end.to(tl.int64), in_range, eviction_policy="evict_last")
    return end.to(tl.int64), in_range, in_range & (back == start.to(tl.int32))


@kernel(pointers=5, unspecialized="tokens rows")
def _dispatch(
    x_ptr: tl.tensor,
    weights_ptr: tl.tensor,
    slot_to_row_ptr: tl.tensor,
    row_to_slot_ptr: tl.tensor,
    out_ptr: tl.tensor,
    x_strides: tl.tuple,
    tokens: tl.tensor,
    rows: tl.tensor,
    width: tl.tensor,
    K: tl.constexpr,
    BATCH: tl.constexpr,
    FACTOR: tl.constexpr,
    COLUMNS: tl.constexpr,
    TILE: tl.constexpr,
) -> None:
    """Read a tile of tokens once, and store it to each of their rows."""
    width = known_multiple(width, FACTOR)
    token, column = row_tile(width, COLUMNS, TILE)
    in_row = column < width
    x_ptr += _at(token, column, x_strides, FACTOR)
    x = tl.load(x_ptr, (token < tokens) & in_row, 0, eviction_policy="evict_first")
    # Slot s also zeroes row s if no slot fills that row, which spares a launch to clear them.
    own_slots = tl.where(token < tokens, K, 0)
    own_rows = tl.minimum(tl.maximum(rows - token * K, 0), K).to(tl.int32)
    for first in tl.range(0, K, BATCH):
        # No load can pass a store that might alias it, so a batch's look-ups all come first.
        links: tl.tuple = ()
        for i in tl.static_range(BATCH):
            choice = first + i
            slot, has_slot, has_row = token * K + choice, choice < own_slots, choice < own_rows
            row, _, is_linked = _follow(slot_to_row_ptr, row_to_slot_ptr, slot, has_slot, rows)
            _, _, is_filled = _follow(row_to_slot_ptr, slot_to_row_ptr, slot, has_row, tokens * K)
            weight = 1 if weights_ptr is None else tl.load(weights_ptr + slot, has_slot)
            links += ((slot, row, is_linked, weight, has_row & ~is_filled),)
        for i in tl.static_range(BATCH):
            slot, row, is_linked, weight, is_unfilled = links[i]
            value = x
            if weights_ptr is not None:
                value = widened(x)
                value = rounded(value * weight.to(value.dtype), out_ptr)
            tl.store(out_ptr + row * width + column, value, is_linked & in_row)
            tl.store(out_ptr + slot * width + column, tl.zeros_like(x), is_unfilled & in_row)


@kernel(pointers=5, unspecialized="tokens rows")
def _combine(
    y_ptr: tl.tensor,
    weights_ptr: tl.tensor,
    slot_to_row_ptr: tl.tensor,
    row_to_slot_ptr: tl.tensor,
    out_ptr: tl.tensor,
    y_strides: tl.tuple,
    tokens: tl.tensor,
    rows: tl.tensor,
    width: tl.tensor,
    K: tl.constexpr,
    BATCH: tl.constexpr,
    FACTOR: tl.constexpr,
    COLUMNS: tl.constexpr,
    TILE: tl.constexpr,
) -> None:
    """Sum the rows of a tile of tokens, in the order of their choices."""
    width = known_multiple(width, FACTOR)
    token, column = row_tile(width, COLUMNS, TILE)
    in_row = column < width
    total = widened(tl.zeros((TILE // COLUMNS, COLUMNS), y_ptr.dtype.element_ty))
    # A tile of one token is never past the end, so its look-ups need no mask.
    own_slots = K if COLUMNS == TILE else tl.where(token < tokens, K, 0)
    for first in tl.range(0, K, BATCH):
        terms: tl.tuple = ()
        for i in tl.static_range(BATCH):
            slot, has_slot = token * K + first + i, first + i < own_slots
            row, in_range, is_linked = _follow(
                slot_to_row_ptr, row_to_slot_ptr, slot, has_slot, rows
            )
            y = tl.load(y_ptr + _at(row, column, y_strides, FACTOR), in_range & in_row)
            weight = 1 if weights_ptr is None else tl.load(weights_ptr + slot, in_range)
            terms += ((y, weight, is_linked),)
        # This is always true, but without a branch ptxas waits for one row before loading the next.
        if rows > 0:
            for i in tl.static_range(BATCH):
                y, weight, is_linked = terms[i]
                value = widened(y)
                if weights_ptr is None:
                    value += total
                else:
                    value = tl.fma(value, weight.to(value.dtype), total)
                total = tl.where(is_linked, value, total)
    tl.store(out_ptr + token * width + column, rounded(total, out_ptr), (token < tokens) & in_row)


@kernel(pointers=7, unspecialized="slots rows")
def _dots(
    x_ptr: tl.tensor,
    y_ptr: tl.tensor,
    weights_ptr: tl.tensor,
    slot_to_row_ptr: tl.tensor,
    row_to_slot_ptr: tl.tensor,
    rows_ptr: tl.tensor,
    out_ptr: tl.tensor,
    x_strides: tl.tuple,
    y_strides: tl.tuple,
    slots: tl.tensor,
    rows: tl.tensor,
    width: tl.tensor,
    K: tl.constexpr,
    FACTOR: tl.constexpr,
    COLUMNS: tl.constexpr,
    TILE: tl.constexpr,
) -> None:
    """For a few slots, take the dot product of token and row, a stretch of columns at a time.

    With `weights_ptr`, also dispatch the tokens to `rows_ptr`, since they are already loaded.
    """
    width = known_multiple(width, FACTOR)
    slot = first_position(TILE // COLUMNS) + tl.arange(0, TILE // COLUMNS)[:, None]
    row, in_range, is_linked = _follow(slot_to_row_ptr, row_to_slot_ptr, slot, slot < slots, rows)
    if weights_ptr is not None:
        weight = tl.load(weights_ptr + slot, slot < slots).to(out_ptr.dtype.element_ty)
        _, _, is_filled = _follow(row_to_slot_ptr, slot_to_row_ptr, slot, slot < rows, slots)
    first = tl.zeros((), tl.int64)
    total = tl.zeros((TILE // COLUMNS, COLUMNS), out_ptr.dtype.element_ty)
    while first < width:
        column = tl.multiple_of(first, COLUMNS) + tl.arange(0, COLUMNS)[None, :]
        wanted = in_range & (column < width)
        x = tl.load(x_ptr + _at(slot // K, column, x_strides, FACTOR), wanted, 0)
        y = tl.load(y_ptr + _at(row, column, y_strides, FACTOR), wanted, 0)
        total = tl.fma(widened(x), widened(y), total)
        if weights_ptr is not None:
            value, in_row = rounded(widened(x) * weight, rows_ptr), column < width
            tl.store(rows_ptr + row * width + column, value, is_linked & in_row)
            is_unfilled = (slot < rows) & ~is_filled
            tl.store(rows_ptr + slot * width + column, tl.zeros_like(x), is_unfilled & in_row)
        first += COLUMNS
    tl.store(out_ptr + slot, tl.where(is_linked, row_sums(total), 0), slot < slots)
