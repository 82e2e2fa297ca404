"""The inverse of take: deal a source's elements out to the selected positions."""

from __future__ import annotations

import math
from collections.abc import Sequence

import torch
import triton
import triton.language as tl
from torch import Tensor

from ..._runtime.launch import INTERPRETED, kernel
from .. import tuning
from ..primitives.layout import CONTIGUOUS, known_multiple, layout_of, offsets
from ..primitives.payload import by_parts, movable
from ..primitives.rows import row_tiling, tile_origin
from .ranked import groups_in, locate, selected_count

SHORT_SOURCE = tl.constexpr("source must have an entry for each true flag in mask, but is shorter")


def put(
    base: Tensor | None,
    source: Tensor,
    plan: Tensor,
    width: int,
    shape: Sequence[int],
    strict: bool,
) -> Tensor:
    """Return `base` (None: zeros) with `source` at the selected positions.

    If `source` runs out, that is an error when `strict`; otherwise zeros follow it.
    """
    if source.dtype == torch.complex128:
        return by_parts(lambda *data: put(*data, plan, width, shape, strict), base, source)  # type: ignore[call-arg]
    out = source.new_empty(size=shape)
    n, available = out.numel(), source.numel()
    if n == 0:
        return out
    if strict and INTERPRETED and int(plan[-1]) * width > available:
        raise RuntimeError(SHORT_SOURCE.value)  # the interpreter skips device assertions
    source = movable(source)
    base = None if base is None else movable(base)
    base_layout = CONTIGUOUS if base is None else layout_of(base)
    tile = (tuning.PUT_TILE if width == 1 else tuning.ROWS_TILE)[source.itemsize]
    programs, columns = row_tiling(n, width, tile)
    inputs = (source, layout_of(source), available, base, base_layout)
    _put.launch(
        programs,
        (*inputs, plan, groups_in(plan), width, movable(out), n),
        (strict, math.gcd(width, available, 16), columns, tile),
    )
    return out


@kernel(unspecialized="available groups n", asserts=True)
def _put(
    source_ptr: tl.tensor,
    source_layout: tl.tuple,
    available: tl.tensor,
    base_ptr: tl.tensor,
    base_layout: tl.tuple,
    plan_ptr: tl.tensor,
    groups: tl.tensor,
    width: tl.tensor,
    out_ptr: tl.tensor,
    n: tl.tensor,
    STRICT: tl.constexpr,
    VECTOR: tl.constexpr,
    COLUMNS: tl.constexpr,
    TILE: tl.constexpr,
) -> None:
    width = known_multiple(width, VECTOR)
    origin = tile_origin(width, COLUMNS, TILE)
    position, in_row, keep, place = locate(plan_ptr, groups, n, width, origin, COLUMNS, TILE)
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
        tl.device_assert(selected_count(plan_ptr, groups, width) <= available, SHORT_SOURCE)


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
