"""Sending each value to its target: by a store, a float atomic, or an integer atomic.

Integer addition is associative, so sums in fixed point do not depend on the order of arrival. Each
target gets a scale of its own, from its largest addend, in an int64 cell:

    bits 0 to 7    the largest float32 exponent among the addends
    bits 8 to 63   their sum; or, if that exponent is 255, a flag for +inf and one for -inf
"""

from __future__ import annotations

import math
from typing import Any

import torch
import triton
import triton.language as tl
from torch import Tensor

from ..._runtime import Run, allocator
from ..._runtime.launch import Launch, kernel
from ..primitives.layout import Dims, first_position, layout_of, narrow, offsets
from ..primitives.payload import rounded, sum_dtype
from ..primitives.rows import tiles
from ..tuning import Atomics
from .walk import Geometry, load_index, positions, targets

# This many leave each addend 32 bits below its target's largest, where float32 keeps 24.
MAX_FIXED_POINT_ADDENDS = 1 << 22
_SUM_BITS = 54
_NOT_FINITE = tl.constexpr(255)


def prepare_place(values: Tensor, geometry: Geometry, shape: Dims) -> Run:
    """For one index a line, where no two can collide."""
    new_out = allocator(values, shape, values.dtype)
    return _bind_send(values, geometry, _store).into(lambda: new_out().zero_())


def prepare_add(values: Tensor, index: Tensor, geometry: Geometry, shape: Dims) -> Run:
    dtype, dim, size = values.dtype, geometry.dim, geometry.size
    new_sums = allocator(values, shape, sum_dtype(dtype))
    lines, taken = math.prod(shape) // size, geometry.index_shape[dim]
    is_small = lines <= Atomics.OWNED_FEW_LINES and taken <= Atomics.OWNED_FEW_ADDENDS
    fills_gpu = lines >= Atomics.OWNED_MIN_LINES and size >= Atomics.OWNED_SHORTEST
    if (
        (is_small or fills_gpu)
        and geometry.strides[dim] == 1
        and geometry.index_shape[:dim] == shape[:dim]
        and size <= Atomics.OWNED_LONGEST
        and taken <= Atomics.OWNED_MAX_ADDENDS
    ):
        tile, warps = Atomics.OWNED
        scalars = layout_of(values), layout_of(index), index.numel(), taken, size
        add = _add_by_lines.bind(lines, scalars, (tile,), warps).into(new_sums)
    else:
        add = _bind_send(values, geometry, _add_float).into(lambda: new_sums().zero_())
    return add if sum_dtype(dtype) is dtype else lambda values, index: add(values, index).to(dtype)


def prepare_add_in_fixed_point(values: Tensor, geometry: Geometry, shape: Dims) -> Run:
    new_cells, new_out = (allocator(values, shape, dtype) for dtype in (torch.int64, values.dtype))
    geometry.itemsize = torch.int64.itemsize  # a panel holds cells
    bits = _SUM_BITS - (geometry.index_shape[geometry.dim] - 1).bit_length()
    scale = _bind_send(values, geometry, _raise_exponent)
    add = _bind_send(values, geometry, _add_integer, bits)
    n, tile = math.prod(shape), Atomics.FIXED_POINT_TILE
    to_float = _to_float.bind(tiles(n, tile), (n, bits), (tile,)).into(new_out)

    def run(values: Tensor, index: Tensor) -> Tensor:
        cells = new_cells().zero_()
        scale(values, index, cells)
        add(values, index, cells)
        return to_float(cells)

    return run


def _bind_send(values: Tensor, geometry: Geometry, deliver: Any, bits: int = 0) -> Launch:
    (tile, warps), walk = Atomics.SEND, geometry.walk()
    programs, inner, panel = geometry.tiling(walk.n, tile)
    scalars = layout_of(values), *walk, inner, bits
    return _send.bind(programs, scalars, (deliver, panel, tile), warps)


@kernel(unspecialized="size bits")
def _send(
    values_ptr: tl.tensor,
    index_ptr: tl.tensor,
    out_ptr: tl.tensor,
    values_layout: tl.tuple,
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
    """One lane to each value, which `DELIVER` takes to the target that its index names."""
    position, inside, _ = positions(n, inner, PANEL, TILE)
    target, valid = targets(index_ptr, position, inside, (index_layout, line_layout, stride, size))
    values_ptr += offsets(position, values_layout)
    value = tl.load(values_ptr, inside, 0, eviction_policy="evict_first")
    DELIVER(out_ptr + target, value, valid, bits)


@kernel(unspecialized="n")
def _add_by_lines(
    values_ptr: tl.tensor,
    index_ptr: tl.tensor,
    sums_ptr: tl.tensor,
    values_layout: tl.tuple,
    index_layout: tl.tuple,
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
    # A float32 with the biased exponent e is under 2^(e - 126). Times 2^(bits + 126 - e) it is
    # under 2^bits, and `bits` leaves room to sum all of a line's addends in _SUM_BITS.
    scaled = tl.where(valid & is_finite, value, 0).to(tl.float64) * _two_to(bits + 126 - exponent)
    tl.atomic_add(cell_ptr, tl.floor(scaled + 0.5).to(tl.int64) << 8, valid & is_finite, "relaxed")
    # NaN sets both flags, as if it were inf - inf.
    flags = tl.where(value < float("inf"), 0, 1) | tl.where(value > float("-inf"), 0, 2)
    tl.atomic_or(cell_ptr, flags.to(tl.int64) << 8, valid & (flags != 0), "relaxed")


@kernel(unspecialized="bits")
def _to_float(
    cells_ptr: tl.tensor,
    out_ptr: tl.tensor,
    n: tl.tensor,
    bits: tl.tensor,
    TILE: tl.constexpr,
) -> None:
    """Undo each cell's scale, and round once."""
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
