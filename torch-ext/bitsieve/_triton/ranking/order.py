"""Sorting each line's chosen values, best first.

They arrive in order of index, and equal values must keep that order, so the sort is stable. It
sorts costs: unsigned keys of which the least is the best.
"""

from __future__ import annotations

import torch
import triton
import triton.language as tl
from torch import Tensor

from ..._checks.values import INTEGER_OF_SIZE
from ..._runtime import Run, Sizes, allocator
from ..._runtime.launch import kernel
from ..primitives.layout import first_position, integers_of, narrow
from ..primitives.rows import lanes_up_to, tiles
from ..primitives.sort import log2, sort
from .keys import key_of, narrowed, value_of
from .lines import Lines
from .places import Result, store_result
from .tuning import Order


def prepare_order(beside: Tensor, lines: Lines, result: Result) -> Run[..., None]:
    """Return `run(chosen_values, chosen_indices, values, indices)`.

    The first two are contiguous `[lines, k]`, as `Result.in_rows` lays them out.
    """
    if result.k > Order.MOST:
        return _prepare_with_torch(beside, lines, result)
    places = lanes_up_to(Order.MOST, result.k)
    tile = max(places, Order.SMALLEST_TILE)
    warps = max(tile // (32 * Order.EACH), 1)
    return _order.bind(
        tiles(lines.number, tile // places),
        warps,
        lines=lines.number,
        k=result.k,
        result_layout=result.layout,
        result_stride=result.stride,
        PLACES=places,
        TILE=tile,
        THREADS=32 * warps,
        LARGEST=lines.largest,
    )


def _prepare_with_torch(beside: Tensor, lines: Lines, result: Result) -> Run[..., None]:
    """Use `torch.sort`, on integer costs: on a GPU it would order NaNs by sign and payload."""
    n = lines.number * result.k
    new_costs = allocator(beside, (lines.number, result.k), INTEGER_OF_SIZE[lines.dtype.itemsize])
    programs = tiles(n, Order.MOVE_TILE)
    write_costs = _write_costs.bind(programs, n=n, TILE=Order.MOVE_TILE, LARGEST=lines.largest)
    reorder = _reorder.bind(
        programs,
        n=n,
        k=result.k,
        result_layout=result.layout,
        result_stride=result.stride,
        TILE=Order.MOVE_TILE,
        LARGEST=lines.largest,
    )

    def run(sizes: Sizes, values: Tensor, indices: Tensor, *results: Tensor) -> None:
        write_costs(sizes, values, indices, costs := new_costs(sizes))
        reorder(sizes, values, indices, *torch.sort(costs, stable=True), *results)

    return run


@triton.jit
def _cost(value: tl.tensor, index: tl.tensor, LARGEST: tl.constexpr) -> tl.tensor:
    """Each value's cost. Padding ties with the worst value, and already comes after it."""
    key = key_of(value, not LARGEST)
    worst = tl.full((), (1 << key.dtype.primitive_bitwidth) - 1, key.dtype)
    return narrowed(tl.where(index < 0, worst, key), value.dtype.primitive_bitwidth)


@triton.jit
def best_first(
    value: tl.tensor,
    index: tl.tensor,
    PLACES: tl.constexpr,
    LARGEST: tl.constexpr,
    THREADS: tl.constexpr = 1,
) -> tl.tuple:
    """Sort each stretch of `PLACES` lanes. A cost of 64 bits takes two sorts, the low half first.

    Each lane's number is appended to its cost, which makes the sort stable.
    """
    BITS: tl.constexpr = value.dtype.primitive_bitwidth
    WITH_LANE: tl.constexpr = tl.int32 if BITS <= 16 else tl.int64
    lane = tl.arange(0, value.numel)
    for low_bits in tl.static_range(0, BITS, 32):
        cost = (_cost(value, index, LARGEST) >> low_bits).to(tl.uint32).to(WITH_LANE)
        in_order = sort(cost << log2(PLACES) | lane % PLACES, THREADS, STRETCH=PLACES)
        source = lane // PLACES * PLACES + (in_order & PLACES - 1).to(tl.int32)
        value, index = tl.gather(value, source, 0), tl.gather(index, source, 0)
    return value, index


@kernel(pointers=4, unspecialized="lines k")
def _order(
    chosen_values_ptr: tl.tensor,
    chosen_indices_ptr: tl.tensor,
    values_ptr: tl.tensor,
    indices_ptr: tl.tensor,
    lines: tl.tensor,
    k: tl.tensor,
    result_layout: tl.tuple,
    result_stride: tl.tensor,
    PLACES: tl.constexpr,
    TILE: tl.constexpr,
    THREADS: tl.constexpr,
    LARGEST: tl.constexpr,
) -> None:
    lane = tl.arange(0, TILE)
    line, place = narrow(first_position(TILE // PLACES), lines) + lane // PLACES, lane % PLACES
    inside, at = (line < lines) & (place < k), line.to(tl.int64) * k + place
    value = tl.load(chosen_values_ptr + at, inside)
    index = tl.load(chosen_indices_ptr + at, inside, -1)
    value, index = best_first(value, index, PLACES, LARGEST, THREADS)
    store_result(
        values_ptr, indices_ptr, result_layout, result_stride, line, place, value, index, inside
    )


@kernel(pointers=3)
def _write_costs(
    values_ptr: tl.tensor,
    indices_ptr: tl.tensor,
    costs_ptr: tl.tensor,
    n: tl.tensor,
    TILE: tl.constexpr,
    LARGEST: tl.constexpr,
) -> None:
    """Store the costs as signed integers in the same order, for `torch.sort`."""
    BITS: tl.constexpr = values_ptr.dtype.element_ty.primitive_bitwidth
    at = first_position(TILE) + tl.arange(0, TILE)
    cost = _cost(tl.load(values_ptr + at, at < n), tl.load(indices_ptr + at, at < n), LARGEST)
    tl.store(costs_ptr + at, (cost ^ 1 << BITS - 1).to(integers_of(BITS, True)), at < n)


@kernel(pointers=6, unspecialized="n k")
def _reorder(
    chosen_values_ptr: tl.tensor,
    chosen_indices_ptr: tl.tensor,
    costs_ptr: tl.tensor,
    order_ptr: tl.tensor,
    values_ptr: tl.tensor,
    indices_ptr: tl.tensor,
    n: tl.tensor,
    k: tl.tensor,
    result_layout: tl.tuple,
    result_stride: tl.tensor,
    TILE: tl.constexpr,
    LARGEST: tl.constexpr,
) -> None:
    """Write the values and indices in sorted order.

    Most values can be rebuilt from their sorted costs, which halves the scattered reads.
    """
    DTYPE: tl.constexpr = values_ptr.dtype.element_ty
    at = narrow(first_position(TILE), n) + tl.arange(0, TILE)
    line, place, inside = at // k, at % k, at < n
    source = at - place + tl.load(order_ptr + at, inside, 0)
    key = key_of(tl.load(costs_ptr + at, inside), not LARGEST)  # This undoes `_write_costs`.
    value, is_exact = value_of(narrowed(key, DTYPE.primitive_bitwidth), DTYPE)
    value = tl.where(is_exact, value, tl.load(chosen_values_ptr + source, inside & ~is_exact))
    index = tl.load(chosen_indices_ptr + source, inside)
    store_result(
        values_ptr, indices_ptr, result_layout, result_stride, line, place, value, index, inside
    )
