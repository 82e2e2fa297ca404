"""Selections that fit one program: a single launch, with a cumulative sum in place of a plan."""

from __future__ import annotations

import torch
import triton
import triton.language as tl
from torch import Tensor

from ..._checks.values import Scalar
from ..._runtime.launch import INTERPRETED, kernel
from ..._runtime.mailbox import mailbox_for
from ..primitives.flags import flag_source, load_flags
from ..primitives.layout import first_position, layout_of, offsets
from ..primitives.payload import fill_bits, movable, pad
from ..tuning import SMALL_TILE, SMALL_WARPS
from .indices import empty_indices, pad_coordinates, store_coordinates
from .put import SHORT_SOURCE

TILE = tl.constexpr(SMALL_TILE)


def fits(x: Tensor, size: int = 1) -> bool:
    return 0 < x.numel() <= SMALL_TILE and size <= SMALL_TILE and x.itemsize <= 8 and x.ndim > 0


def select(x: Tensor, mask: Tensor) -> Tensor:
    # Room for everything lets the copy run before the count is known.
    mailbox = mailbox_for(x)
    return _launch_select(x, mask, x.numel(), None, mailbox.count).resize_(mailbox.collect())


def select_static(x: Tensor, mask: Tensor, size: int, fill: Scalar) -> tuple[Tensor, Tensor]:
    count = x.new_empty((), dtype=torch.int64)
    return _launch_select(x, mask, size, fill_bits(fill, x.dtype), count), count


def _launch_select(x: Tensor, mask: Tensor, size: int, fill: int | None, count: Tensor) -> Tensor:
    out = x.new_empty(size)
    x = movable(x)
    arguments = (mask, layout_of(mask), x.numel(), x, layout_of(x), movable(out), size, fill, count)
    _select.launch(1, arguments, warps=SMALL_WARPS)
    return out


def scatter(base: Tensor, mask: Tensor, source: Tensor) -> Tensor:
    available = source.numel()
    if INTERPRETED and int(mask.count_nonzero()) > available:
        raise RuntimeError(SHORT_SOURCE.value)  # the interpreter skips device assertions
    out = base.new_empty(size=base.shape)
    base, source = movable(base), movable(source)
    inputs = (mask, layout_of(mask), base.numel(), base, layout_of(base), source, layout_of(source))
    _scatter.launch(1, (*inputs, available, movable(out)), warps=SMALL_WARPS)
    return out


def nonzero(x: Tensor) -> Tensor:
    mailbox = mailbox_for(x)
    out = _launch_nonzero(x, x.numel(), None, mailbox.count)
    count = mailbox.collect()
    return out.as_strided_((count, x.ndim), (1, count))


def nonzero_static(x: Tensor, size: int, fill: int) -> Tensor:
    return _launch_nonzero(x, size, fill, None)


def _launch_nonzero(x: Tensor, size: int, fill: int | None, count: Tensor | None) -> Tensor:
    out = empty_indices(x, x.ndim, size, fill)
    flags, layout, magnitude, _ = flag_source(x, x.ndim)
    arguments = (flags, layout, x.numel(), tuple(x.shape), out, size, fill, count)
    _nonzero.launch(1, arguments, (magnitude,), SMALL_WARPS)
    return out


@triton.jit
def _rank_all(
    mask_ptr: tl.tensor, layout: tl.tuple, n: tl.tensor, MAGNITUDE: tl.constexpr = -1
) -> tl.tuple:
    position = tl.arange(0, TILE)
    keep = load_flags(mask_ptr, layout, position, position < n, MAGNITUDE)
    ones = keep.to(tl.int32)
    return position, keep, tl.cumsum(ones, 0) - ones, tl.sum(ones, 0)


@kernel(unspecialized="n size fill")
def _select(
    mask_ptr: tl.tensor,
    mask_layout: tl.tuple,
    n: tl.tensor,
    x_ptr: tl.tensor,
    layout: tl.tuple,
    out_ptr: tl.tensor,
    size: tl.tensor,
    fill: tl.tensor,
    count_ptr: tl.tensor,
) -> None:
    position, keep, rank, count = _rank_all(mask_ptr, mask_layout, n)
    tl.store(count_ptr, count)
    value = tl.load(x_ptr + offsets(position, layout), keep)
    tl.store(out_ptr + rank, value, keep & (rank < size))
    if fill is not None:
        pad(out_ptr, first_position(TILE), count, size, fill, TILE)


@kernel(unspecialized="n available", asserts=True)
def _scatter(
    mask_ptr: tl.tensor,
    mask_layout: tl.tuple,
    n: tl.tensor,
    base_ptr: tl.tensor,
    base_layout: tl.tuple,
    source_ptr: tl.tensor,
    source_layout: tl.tuple,
    available: tl.tensor,
    out_ptr: tl.tensor,
) -> None:
    position, keep, rank, count = _rank_all(mask_ptr, mask_layout, n)
    old = tl.load(base_ptr + offsets(position, base_layout), position < n)
    new = tl.load(source_ptr + offsets(rank, source_layout), keep & (rank < available))
    tl.store(out_ptr + position, tl.where(keep, new, old), position < n)
    tl.device_assert(count <= available, SHORT_SOURCE)


@kernel(unspecialized="n size fill")
def _nonzero(
    x_ptr: tl.tensor,
    layout: tl.tuple,
    n: tl.tensor,
    shape: tl.tuple,
    out_ptr: tl.tensor,
    size: tl.tensor,
    fill: tl.tensor,
    count_ptr: tl.tensor,
    MAGNITUDE: tl.constexpr,
) -> None:
    position, keep, rank, count = _rank_all(x_ptr, layout, n, MAGNITUDE)
    if fill is None:
        tl.store(count_ptr, count)
        size = count
    else:
        pad_coordinates(out_ptr, first_position(TILE), count, size, fill, shape, TILE)
    store_coordinates(out_ptr, size, fill, shape, position, rank, keep & (rank < size))
