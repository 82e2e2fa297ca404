"""The inverse of take: deal a source's elements out to the selected positions."""

from __future__ import annotations

import math

import torch
import triton
import triton.language as tl
from torch import Tensor

from ..._runtime import INTERPRETED, Run, allocator
from ..._runtime.launch import kernel
from ..primitives.layout import CONTIGUOUS, Dims, known_multiple, layout_of, offsets
from ..primitives.payload import by_parts
from ..primitives.rows import row_tiling, tile_origin
from ..tuning import Put, SelectedRows
from .ranked import groups_for, locate, selected_count

SHORT_SOURCE = tl.constexpr("source must have an entry for each true flag in mask, but is shorter")


def prepare_put(
    base: Tensor | None, source: Tensor, bits: Tensor, width: int, shape: Dims, strict: bool
) -> Run:
    """Return `base` (None: zeros) with `source` at the selected positions.

    If `source` runs out, that is an error when `strict`; otherwise zeros follow it.
    """
    if source.dtype is torch.complex128:
        return by_parts(prepare_put, base, source, bits, width, shape, strict)
    new_out, n, available = allocator(source, shape, source.dtype), math.prod(shape), source.numel()
    if n == 0:
        return lambda *_: new_out()
    tile = (Put.TILE if width == 1 else SelectedRows.TILE)[source.itemsize]
    programs, columns = row_tiling(n, width, tile)
    base_layout = CONTIGUOUS if base is None else layout_of(base)
    launch = _put.bind(
        programs,
        (layout_of(source), available, base_layout, groups_for(n // width), width, n),
        (strict, math.gcd(width, available, 16), columns, tile),
    )

    def run(base: Tensor | None, source: Tensor, bits: Tensor) -> Tensor:
        if INTERPRETED and strict and int(bits[-1]) * width > available:
            raise RuntimeError(SHORT_SOURCE.value)  # the interpreter skips device assertions
        launch(source, base, bits, out := new_out())
        return out

    return run


@kernel(unspecialized="available groups n", asserts=True)
def _put(
    source_ptr: tl.tensor,
    base_ptr: tl.tensor,
    bits_ptr: tl.tensor,
    out_ptr: tl.tensor,
    source_layout: tl.tuple,
    available: tl.tensor,
    base_layout: tl.tuple,
    groups: tl.tensor,
    width: tl.tensor,
    n: tl.tensor,
    STRICT: tl.constexpr,
    VECTOR: tl.constexpr,
    COLUMNS: tl.constexpr,
    TILE: tl.constexpr,
) -> None:
    """Write a tile of the result: each selected element from its rank in the source."""
    width = known_multiple(width, VECTOR)
    origin = tile_origin(width, COLUMNS, TILE)
    position, in_row, keep, place = locate(bits_ptr, groups, n, width, origin, COLUMNS, TILE)
    supplied = keep & (place < known_multiple(available, VECTOR))
    value = tl.load(source_ptr + offsets(place, source_layout), supplied, 0)
    # Only the last tile masks its rows, so that the others are vectorised whatever `n` is.
    rows_left = n // width - origin[0]
    if rows_left >= TILE // COLUMNS:
        _merge(out_ptr, base_ptr, base_layout, position, keep, value, in_row, COLUMNS)
    else:
        inside = in_row & (tl.arange(0, TILE // COLUMNS)[:, None] < rows_left.to(tl.int32))
        _merge(out_ptr, base_ptr, base_layout, position, keep, value, inside, COLUMNS)
    if STRICT and tl.program_id(0) == 0:
        tl.device_assert(selected_count(bits_ptr, groups, width) <= available, SHORT_SOURCE)


@triton.jit
def _merge(
    out_ptr: tl.tensor,
    base_ptr: tl.tensor,
    base_layout: tl.tuple,
    position: tl.tensor,
    keep: tl.tensor,
    value: tl.tensor,
    inside: tl.tensor,
    COLUMNS: tl.constexpr,
) -> None:
    if base_ptr is not None:
        # Skipping replaced elements pays only where they come in rows.
        needed = inside & ~keep if COLUMNS > 1 else inside
        value = tl.where(keep, value, tl.load(base_ptr + offsets(position, base_layout), needed))
    tl.store(out_ptr + position, value, inside)
