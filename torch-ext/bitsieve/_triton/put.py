"""The inverse of take: deal a source's elements out to the selected positions."""

from __future__ import annotations

import math
from collections.abc import Sequence

import torch
import triton
import triton.language as tl
from torch import Tensor

from . import tuning
from .launch import kernel, tiles
from .layout import CONTIGUOUS, first_position, known_multiple, layout_of, narrow, offsets
from .payload import by_parts, movable
from .plan import groups_in, locate, selected_count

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
    out = source.new_empty(shape)
    n, available = out.numel(), source.numel()
    if n == 0:
        return out
    if strict and plan.is_cpu and int(plan[-1]) * width > available:
        raise RuntimeError(SHORT_SOURCE.value)  # the interpreter skips device assertions
    source = movable(source)
    base = None if base is None else movable(base)
    tile = tuning.PUT_TILE[source.itemsize]
    _put(
        tiles(n, tile),
        *(source, layout_of(source), available),
        *(base, CONTIGUOUS if base is None else layout_of(base)),
        *(plan, groups_in(plan), width, movable(out), n),
        STRICT=strict,
        VECTOR=math.gcd(width, available, 16),
        TILE=tile,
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
    TILE: tl.constexpr,
) -> None:
    first = first_position(TILE)
    position = narrow(first, n) + tl.arange(0, TILE)
    keep, place = locate(plan_ptr, groups, known_multiple(width, VECTOR), position)
    supplied = keep & (place < known_multiple(available, VECTOR))
    value = tl.load(source_ptr + offsets(place, source_layout), supplied, 0)
    # Only the last tile is masked, so that the others are vectorised whatever `n` is.
    if first + TILE <= n:
        _merge(out_ptr, base_ptr, base_layout, position, keep, value, True, VECTOR)
    else:
        _merge(out_ptr, base_ptr, base_layout, position, keep, value, position < n, VECTOR)
    if STRICT and first == 0:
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
    VECTOR: tl.constexpr,
) -> None:
    if base_ptr is not None:
        # Skipping replaced elements pays only where they fill whole vectors.
        needed = inside & ~keep if VECTOR >= 4 else inside
        value = tl.where(keep, value, tl.load(base_ptr + offsets(position, base_layout), needed))
    tl.store(out_ptr + position, value, inside)
