"""The transpose of `take`: write a source's elements, in order, to the selected positions."""

from __future__ import annotations

import math
from typing import Any

import triton
import triton.language as tl
from torch import Tensor

from ..._checks.selection import Side
from ..._runtime import INTERPRETED, Run, Sizes, allocator, later
from ..._runtime.launch import Kernel, kernel
from ..._symbolic import contiguous_strides
from ..primitives.layout import Dims, is_aligned, known_multiple, layout_of, offsets
from ..primitives.payload import as_parts
from .ranked import selected_count
from .tiles import Cut, addresses, along_memory, locate, this_tile

SHORT_SOURCE = tl.constexpr("source must have an entry for each true flag in mask, but is shorter")


def prepare_put(
    base: Tensor | None,
    source: Tensor,
    bits: Tensor,
    width: int,
    shape: Dims,
    strict: bool,
    plane_shape: Dims,
    side: Side | None,
) -> Run[[Tensor | None, Tensor, Tensor], Tensor]:
    """Return a copy of `base`, with each plane's selected positions filled from that of `source`.

    A `base` of None stands for zeros. If `source` is too short, that is an error when `strict`.
    Otherwise the remaining selected positions get zeros.
    """
    new_out = allocator(source, shape, source.dtype)
    if 0 in shape:
        return lambda sizes, *_: new_out(sizes)
    launch = _bind(_put, base, source, width, shape, strict, plane_shape, side)

    def run(sizes: Sizes, base: Tensor | None, source: Tensor, bits: Tensor) -> Tensor:
        launch(sizes, source, bits, base, out := new_out(sizes))
        return out

    return run


def prepare_put_in_place(
    base: Tensor, source: Tensor, bits: Tensor, *options: Any
) -> Run[[Tensor, Tensor, Tensor], Tensor]:
    """As `prepare_put`, but only the selected positions are written, in `base` itself."""
    if not base.numel():
        return lambda sizes, base, *_: base
    launch = _bind(_put_in_place, base, source, *options)

    def run(sizes: Sizes, base: Tensor, source: Tensor, bits: Tensor) -> Tensor:
        launch(sizes, source, bits, base)
        return base

    return run


def _bind(
    put: Kernel[...],
    base: Tensor | None,
    source: Tensor,
    width: int,
    shape: Dims,
    strict: bool,
    plane_shape: Dims,
    side: Side | None,
) -> Run[..., None]:
    (source, parts), planes = as_parts(source), math.prod(plane_shape)
    shape = (*shape, 2) if parts == 2 else shape
    strides = contiguous_strides(shape) if base is None else as_parts(base)[0].stride()
    width, itemsize = width * parts, source.itemsize
    room = source.numel() // planes  # The elements that the source has for each plane.
    cut = Cut.of(shape, strides, itemsize, width, planes, side)
    aligned = source.is_contiguous() and is_aligned(source) and (base is None or is_aligned(base))
    programs, warps, tiled = cut.grid(math.prod(shape), room, aligned, writes_all=put is _put)
    launch = put.bind(programs, warps, source_layout=layout_of(source), **tiled, STRICT=strict)
    if not (INTERPRETED and strict):
        return launch
    most_true = later(room // width)

    def check_then_launch(sizes: Sizes, source: Tensor, bits: Tensor, *others: Any) -> None:
        if int(bits[-1]) > most_true(sizes):
            raise RuntimeError(SHORT_SOURCE.value)  # The interpreter skips device assertions.
        launch(sizes, source, bits, *others)

    return check_then_launch


@kernel(pointers=4, unspecialized="rows span groups room", asserts=True)
def _put(
    source_ptr: tl.tensor,
    bits_ptr: tl.tensor,
    base_ptr: tl.tensor,
    out_ptr: tl.tensor,
    source_layout: tl.tuple,
    row_layout: tl.tuple,
    column_layout: tl.tuple,
    rows: tl.tensor,
    columns: tl.tensor,
    width: tl.tensor,
    span: tl.tensor,
    groups: tl.tensor,
    room: tl.tensor,
    STRICT: tl.constexpr,
    FORM: tl.constexpr,
) -> None:
    """Write a tile of the result: each selected element from its place in the source."""
    first_row, row, column = this_tile(columns, FORM.rows, FORM.columns, FORM.wide)
    keep, supplied, place = locate(
        bits_ptr, row, column, rows, columns, width, span, groups, room, FORM
    )
    value = tl.load(source_ptr + offsets(place[0] + place[1], source_layout), supplied, 0)
    columns = known_multiple(columns, FORM.vector)
    out_ptr += row * columns + column
    if base_ptr is not None:
        base_ptr = addresses(base_ptr, row_layout, column_layout, row, column, FORM, False)
    in_row = column < columns
    # A tile of one column is vectorised only if its rows are not masked, so only the last is.
    if FORM.columns == 1 and first_row + FORM.rows <= rows:
        _merge(out_ptr, base_ptr, keep, value, in_row, FORM)
    else:
        _merge(out_ptr, base_ptr, keep, value, in_row & (row < rows), FORM)
    if STRICT:
        _assert_enough(bits_ptr, groups, width, room)


@triton.jit
def _merge(
    out_ptr: tl.tensor,
    base_ptr: tl.tensor,
    keep: tl.tensor,
    value: tl.tensor,
    inside: tl.tensor,
    FORM: tl.constexpr,
) -> None:
    """Store `value` where `keep` is true, and the base's element elsewhere if there is a base."""
    if base_ptr is not None:
        # Not loading the elements that get replaced saves time only where whole rows are.
        IN_ROWS: tl.constexpr = FORM.row_is == "flag" and FORM.columns > 1 and not FORM.transposed
        needed = inside & ~keep if IN_ROWS else inside
        old = tl.load(base_ptr, along_memory(needed, FORM))
        value = tl.where(keep, value, along_memory(old, FORM))
    tl.store(out_ptr, value, inside)


@kernel(pointers=3, unspecialized="rows span groups room", asserts=True)
def _put_in_place(
    source_ptr: tl.tensor,
    bits_ptr: tl.tensor,
    x_ptr: tl.tensor,
    source_layout: tl.tuple,
    row_layout: tl.tuple,
    column_layout: tl.tuple,
    rows: tl.tensor,
    columns: tl.tensor,
    width: tl.tensor,
    span: tl.tensor,
    groups: tl.tensor,
    room: tl.tensor,
    STRICT: tl.constexpr,
    FORM: tl.constexpr,
) -> None:
    """Write the selected elements of a tile, and touch no others."""
    _, row, column = this_tile(columns, FORM.rows, FORM.columns, FORM.wide)
    _, keep, place = locate(bits_ptr, row, column, rows, columns, width, span, groups, room, FORM)
    value = tl.load(source_ptr + offsets(place[0] + place[1], source_layout), keep)
    pointer = addresses(x_ptr, row_layout, column_layout, row, column, FORM, True)
    tl.store(pointer, along_memory(value, FORM), along_memory(keep, FORM))
    if STRICT:
        _assert_enough(bits_ptr, groups, width, room)


@triton.jit
def _assert_enough(
    bits_ptr: tl.tensor, groups: tl.tensor, width: tl.tensor, room: tl.tensor
) -> None:
    if tl.program_id(0) == 0:
        tl.device_assert(selected_count(bits_ptr, groups, width) <= room, SHORT_SOURCE)
