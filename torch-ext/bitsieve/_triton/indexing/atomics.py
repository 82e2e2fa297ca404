"""Sending each value to its target: by a store, a float atomic, or an integer atomic.

Integer addition is associative, so sums in fixed point do not depend on the order of arrival. Each
target gets a scale of its own, from its largest addend, in an int64 cell:

    bits 0 to 7    the largest float32 exponent among the addends
    bits 8 to 63   their sum; or, if that exponent is 255, a bit for +inf and one for -inf
"""

from __future__ import annotations

import math
from typing import Any

import torch
import triton
import triton.language as tl
from torch import Tensor

from ..._runtime import Run, Sizes, allocator
from ..._runtime.devices import caches
from ..._runtime.launch import Launch, into, kernel
from ..._symbolic import contiguous_strides
from ..primitives.layout import CONTIGUOUS, first_position, fold, layout_of, narrow, offsets
from ..primitives.payload import from_bits, plus_scaled, rounded, sum_dtype, widened
from ..primitives.rows import tiles
from .sums import Add, Sum, alpha_bits
from .tuning import Atomics, Panels
from .walk import Geometry, load_index, positions, targets

_SUM_BITS, _FLOAT32_BITS = 54, 24
# Each of n addends loses up to n * 2^-54 of the largest one. Up to this many addends, they together
# lose less than one float32 rounding of it.
MAX_FIXED_POINT_ADDENDS = 1 << ((_SUM_BITS - _FLOAT32_BITS) // 2)
_NOT_FINITE = tl.constexpr(255)


def prepare_add_alone(base: Tensor | None, values: Tensor, job: Sum) -> Add:
    """Add with a plain load and store. Each line has one entry, so no two can collide."""
    return _prepare_send(base, values, job, _add_alone)


def prepare_add(base: Tensor | None, values: Tensor, job: Sum) -> Add:
    """Add with atomics. Data of under 32 bits goes through a buffer of wider sums."""
    wide = sum_dtype(values.dtype)
    checks = base is not None
    if wide is values.dtype:
        by_lines = None if job.in_place else _prepare_by_lines(base, values, job, checks)
        return by_lines or _prepare_send(base, values, job, _add)
    onto_zeros = job._replace(alpha=1, in_place=False)
    finish, new_sums = _prepare_finish(base, values, job), allocator(values, job.shape, wide)
    if by_lines := _prepare_by_lines(None, values, onto_zeros, checks):
        return lambda sizes, base, values, index: finish(
            sizes, by_lines(sizes, None, values, index), base
        )
    send = _bind_send(None, values, onto_zeros, wide.itemsize, _add, checks)

    def run(sizes: Sizes, base: Tensor | None, values: Tensor, index: Tensor) -> Tensor:
        send(sizes, values, index, sums := new_sums(sizes).zero_())
        return finish(sizes, sums, base)

    return run


def prepare_add_in_fixed_point(base: Tensor | None, values: Tensor, job: Sum) -> Add:
    """Add with the same bits every time: find each target's scale, add integers, convert back."""
    new_cells, onto_zeros = allocator(values, job.shape, torch.int64), job._replace(alpha=1)
    bits = _SUM_BITS - (values.shape[job.dim] - 1).bit_length()
    scale = _bind_send(None, values, onto_zeros, 8, _raise_exponent, checks=base is not None)
    add = _bind_send(None, values, onto_zeros, 8, _add_integer, checks=False, bits=bits)
    finish = _prepare_finish(base, values, job, bits)

    def run(sizes: Sizes, base: Tensor | None, values: Tensor, index: Tensor) -> Tensor:
        cells = new_cells(sizes).zero_()
        scale(sizes, values, index, cells)
        add(sizes, values, index, cells)
        return finish(sizes, cells, base)

    return run


def _prepare_send(base: Tensor | None, values: Tensor, job: Sum, deliver: Any) -> Add:
    """Deliver the values straight to the result, with no buffer."""
    target = base if job.in_place else None
    start = job.starter(values)
    send = _bind_send(target, values, job, values.itemsize, deliver, base is not None)

    def run(sizes: Sizes, base: Tensor | None, values: Tensor, index: Tensor) -> Tensor:
        send(sizes, values, index, out := start(sizes, base))
        return out

    return run


def _bind_send(
    target: Tensor | None,
    values: Tensor,
    job: Sum,
    itemsize: int,
    deliver: Any,
    checks: bool,
    bits: int = 0,
) -> Launch:
    """Return `launch(sizes, values, index, target)`. A `target` of None will be contiguous.

    If it `checks`, an index out of range is an error. Otherwise its value is skipped.
    """
    strides = contiguous_strides(job.shape) if target is None else target.stride()
    geometry = Geometry(
        caches(values), job.shape, strides, itemsize, job.dim, values.shape, job.index_strides
    )
    (tile, warps), walk = Atomics.SEND, geometry.walk()
    programs, inner, panel = geometry.tiling(walk.n, tile)
    return _send.bind(
        programs,
        warps,
        values_layout=layout_of(values),
        **walk.arguments(),
        inner=inner,
        ways=1 if panel else _ways(geometry),
        alpha=alpha_bits(job.alpha, values.dtype),
        bits=bits,
        DELIVER=deliver,
        CHECKS=checks,
        PANEL=panel,
        TILE=tile,
    )


def _ways(geometry: Geometry) -> int:
    """Return how many slices of the outer dims are worked on at once, with programs taking turns.

    That spreads the atomics over more cache lines. All of those slices must fit in L2 together.
    """
    shape, dim = geometry.index_shape, geometry.dim
    if math.prod(shape[dim:]) < Atomics.LONG_SLICE:  # The GPU works on many such slices anyway.
        return 1
    row_bytes, room = geometry.inner * geometry.itemsize, geometry.caches.of_l2(Panels.RESIDENT_L2)
    fitting = room // min(geometry.size * row_bytes, shape[dim] * max(row_bytes, 32))
    return max(min(math.prod(shape[:dim]), fitting, Atomics.MOST_WAYS), 1)


def _prepare_by_lines(base: Tensor | None, values: Tensor, job: Sum, checks: bool) -> Add | None:
    """Give each contiguous line to one program, or return None if that does not pay.

    The result is a new tensor in the dtype of the sums, which has at least 32 bits.
    """
    dim, size, taken = job.dim, job.shape[job.dim], values.shape[job.dim]
    lines = math.prod(job.shape) // size
    is_small = lines <= Atomics.OWNED_FEW_LINES and taken <= Atomics.OWNED_FEW_ADDENDS
    fills_gpu = lines >= Atomics.OWNED_MIN_LINES and size >= Atomics.OWNED_SHORTEST
    if not (
        (is_small or fills_gpu)
        and lines == math.prod(job.shape[:dim]) == values.numel() // taken
        and size <= Atomics.OWNED_LONGEST
        and taken <= Atomics.OWNED_MAX_ADDENDS
    ):
        return None
    tile, warps = Atomics.OWNED
    add = _add_by_lines.bind(
        lines,
        warps,
        values_layout=layout_of(values),
        index_layout=fold(values.shape, job.index_strides),
        base_layout=CONTIGUOUS if base is None else layout_of(base),
        n=values.numel(),
        taken=taken,
        size=size,
        alpha=alpha_bits(job.alpha, values.dtype),
        CHECKS=checks,
        TILE=tile,
    )
    run = into(add, allocator(values, job.shape, sum_dtype(values.dtype)))
    return lambda sizes, base, values, index: run(sizes, values, index, base)


def _prepare_finish(
    base: Tensor | None, like: Tensor, job: Sum, bits: int | None = None
) -> Run[[Tensor, Tensor | None], Tensor]:
    """`run(sizes, sums, base)` gives the result. With `bits`, the sums are cells in fixed point."""
    n, tile = math.prod(job.shape), Atomics.FINISH_TILE
    start = job.starter(like, is_overwritten=True)
    base_layout = CONTIGUOUS if base is None else layout_of(base)
    finish = _finish.bind(
        tiles(n, tile),
        base_layout=base_layout,
        out_layout=base_layout if job.in_place else CONTIGUOUS,
        n=n,
        alpha=alpha_bits(job.alpha, like.dtype),
        bits=bits,
        TILE=tile,
    )

    def run(sizes: Sizes, sums: Tensor, base: Tensor | None) -> Tensor:
        finish(sizes, sums, base, out := start(sizes, base))
        return out

    return run


@triton.jit
def _scaled(value: tl.tensor, alpha: tl.tensor) -> tl.tensor:
    return widened(value) if alpha is None else widened(value) * from_bits(alpha, widened(value))


@kernel(pointers=3, unspecialized="size ways alpha bits", asserts=True)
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
    ways: tl.tensor,
    alpha: tl.tensor,
    bits: tl.tensor,
    DELIVER: tl.constexpr,
    CHECKS: tl.constexpr,
    PANEL: tl.constexpr,
    TILE: tl.constexpr,
) -> None:
    """Each lane loads one value, and `DELIVER` takes it to the target that its index names."""
    program, each = tl.program_id(0), tl.num_programs(0) // ways
    # Consecutive programs go to different ones of the `ways` parts of the work.
    program = tl.where(program < each * ways, program % ways * each + program // ways, program)
    position, inside, _ = positions(program, n, inner, PANEL, TILE)
    target, valid = targets(index_ptr, position, inside, (index_layout, line_layout, stride, size))
    values_ptr += offsets(position, values_layout)
    value = tl.load(values_ptr, inside, 0, eviction_policy="evict_first")
    DELIVER(out_ptr + target, _scaled(value, alpha), valid, bits)
    if CHECKS:
        tl.device_assert(valid | ~inside, "index out of bounds")


@kernel(pointers=4, unspecialized="n alpha", asserts=True)
def _add_by_lines(
    values_ptr: tl.tensor,
    index_ptr: tl.tensor,
    base_ptr: tl.tensor,
    sums_ptr: tl.tensor,
    values_layout: tl.tuple,
    index_layout: tl.tuple,
    base_layout: tl.tuple,
    n: tl.tensor,
    taken: tl.tensor,
    size: tl.tensor,
    alpha: tl.tensor,
    CHECKS: tl.constexpr,
    TILE: tl.constexpr,
) -> None:
    """One program writes a line's starting values, and then adds to them.

    They are still in L2 when the addends come, so the line goes to memory only once.
    """
    line, lane = tl.program_id(0).to(tl.int64), tl.arange(0, TILE)
    sums_ptr += line * size
    first = 0
    while first < size:
        at, start = first + lane, 0
        if base_ptr is not None:
            start = tl.load(base_ptr + offsets(line * size + at, base_layout), at < size)
        tl.store(sums_ptr + at, start, at < size)
        first += TILE
    tl.debug_barrier()

    first = 0
    while first < taken:
        position, inside = narrow(line, n) * taken + first + lane, first + lane < taken
        index, valid = load_index(index_ptr + offsets(position, index_layout), inside, size)
        value = tl.load(values_ptr + offsets(position, values_layout), inside, 0)
        _add(sums_ptr + index, _scaled(value, alpha), valid, 0)
        if CHECKS:
            tl.device_assert(valid | ~inside, "index out of bounds")
        first += TILE


@triton.jit
def _add_alone(out_ptr: tl.tensor, value: tl.tensor, valid: tl.tensor, bits: tl.tensor) -> None:
    total = widened(tl.load(out_ptr, valid, 0)) + value
    tl.store(out_ptr, rounded(total, out_ptr), valid)


@triton.jit
def _add(sum_ptr: tl.tensor, value: tl.tensor, valid: tl.tensor, bits: tl.tensor) -> None:
    tl.atomic_add(sum_ptr, value, valid, "relaxed")


@triton.jit
def _raise_exponent(
    cell_ptr: tl.tensor, value: tl.tensor, valid: tl.tensor, bits: tl.tensor
) -> None:
    exponent = value.to(tl.int32, bitcast=True) >> 23 & 255
    tl.atomic_max(cell_ptr, exponent.to(tl.int64), valid, "relaxed")


@triton.jit
def _add_integer(cell_ptr: tl.tensor, value: tl.tensor, valid: tl.tensor, bits: tl.tensor) -> None:
    exponent = tl.load(cell_ptr, valid, 0, cache_modifier=".cg") & 255
    is_finite = exponent != _NOT_FINITE
    # A float32 with the biased exponent e is under 2^(e - 126). Times 2^(bits + 126 - e) it is
    # under 2^bits, and `bits` leaves room to sum all of a line's addends in _SUM_BITS.
    scaled = tl.where(valid & is_finite, value, 0).to(tl.float64) * _two_to(bits + 126 - exponent)
    tl.atomic_add(cell_ptr, tl.floor(scaled + 0.5).to(tl.int64) << 8, valid & is_finite, "relaxed")
    # NaN sets both bits, as if it were inf - inf.
    signs = tl.where(value < float("inf"), 0, 1) | tl.where(value > float("-inf"), 0, 2)
    tl.atomic_or(cell_ptr, signs.to(tl.int64) << 8, valid & (signs != 0), "relaxed")


@kernel(pointers=3, unspecialized="n alpha bits")
def _finish(
    sums_ptr: tl.tensor,
    base_ptr: tl.tensor,
    out_ptr: tl.tensor,
    base_layout: tl.tuple,
    out_layout: tl.tuple,
    n: tl.tensor,
    alpha: tl.tensor,
    bits: tl.tensor,
    TILE: tl.constexpr,
) -> None:
    """Add the sums to the base, and round once."""
    position = narrow(first_position(TILE), n) + tl.arange(0, TILE)
    if base_ptr is not None:
        base_ptr += offsets(position, base_layout)
    sums_ptr, out_ptr = sums_ptr + position, out_ptr + offsets(position, out_layout)
    if first_position(TILE) + TILE <= n:  # A whole tile needs no mask, so it is vectorised.
        _finish_tile(sums_ptr, base_ptr, out_ptr, tl.full((TILE,), 1, tl.int1), alpha, bits)
    else:
        _finish_tile(sums_ptr, base_ptr, out_ptr, position < n, alpha, bits)


@triton.jit
def _finish_tile(
    sums_ptr: tl.tensor,
    base_ptr: tl.tensor,
    out_ptr: tl.tensor,
    inside: tl.tensor,
    alpha: tl.tensor,
    bits: tl.tensor,
) -> None:
    total = tl.load(sums_ptr, inside, 0)
    if bits is not None:
        total = _from_fixed_point(total, bits)
    if base_ptr is None:
        result = rounded(total, out_ptr)
    else:
        base = tl.load(base_ptr, inside, 0)
        result = tl.where(
            total == 0, base, rounded(plus_scaled(widened(base), total, alpha), out_ptr)
        )
    tl.store(out_ptr, result, inside)


@triton.jit
def _from_fixed_point(cell: tl.tensor, bits: tl.tensor) -> tl.tensor:
    exponent, total = cell & 255, cell >> 8
    finite = (total.to(tl.float64) * _two_to(exponent - 126 - bits)).to(tl.float32)
    other = tl.where(total == 1, float("inf"), tl.where(total == 2, float("-inf"), float("nan")))
    return tl.where(exponent == _NOT_FINITE, other, finite)


@triton.jit
def _two_to(power: tl.tensor) -> tl.tensor:
    return ((power + 1023) << 52).to(tl.float64, bitcast=True)
