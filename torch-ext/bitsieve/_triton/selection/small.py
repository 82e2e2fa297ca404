"""Selections of a fixed size that fit one program.

They take one launch, and rank the flags by a cumulative sum, with no ranked bits. Each launcher
returns None for a call that does not fit.
"""

from __future__ import annotations

import torch
import triton
import triton.language as tl
from torch import Tensor

from ..._checks.values import Scalar
from ..._runtime import INTERPRETED, Run, Sizes, allocator
from ..._runtime.launch import into, kernel
from ..primitives.flags import flag_source, load_flags
from ..primitives.layout import first_position, layout_of, offsets
from ..primitives.payload import fill_bits, pad
from .indices import pad_coordinates, store_coordinates
from .put import SHORT_SOURCE
from .tuning import SmallSelection

_MOST, _WARPS = SmallSelection.TILE, SmallSelection.WARPS
TILE = tl.constexpr(_MOST)


def _fits(x: Tensor, size: int = 1) -> bool:
    return 0 < x.numel() <= _MOST and size <= _MOST and x.itemsize <= 8 and x.ndim > 0


def prepare_select_static(
    x: Tensor, mask: Tensor, size: int, fill: Scalar
) -> Run[[Tensor, Tensor], tuple[Tensor, Tensor]] | None:
    if not _fits(x, size):
        return None
    launch = _select.bind(
        1,
        _WARPS,
        mask_layout=layout_of(mask),
        layout=layout_of(x),
        n=x.numel(),
        size=size,
        fill=fill_bits(fill, x.dtype),
    )
    new_out, new_count = allocator(x, (size,), x.dtype), allocator(x, (), torch.int64)

    def run(sizes: Sizes, x: Tensor, mask: Tensor) -> tuple[Tensor, Tensor]:
        out, count = new_out(sizes), new_count(sizes)
        launch(sizes, mask, x, out, count)
        return out, count

    return run


def prepare_scatter(
    base: Tensor, mask: Tensor, source: Tensor
) -> Run[[Tensor, Tensor, Tensor], Tensor] | None:
    if not _fits(base):
        return None
    new_out = allocator(base, base.shape, base.dtype)
    launch = _scatter.bind(
        1,
        _WARPS,
        mask_layout=layout_of(mask),
        n=base.numel(),
        base_layout=layout_of(base),
        source_layout=layout_of(source),
        available=source.numel(),
    )

    def run(sizes: Sizes, base: Tensor, mask: Tensor, source: Tensor) -> Tensor:
        if INTERPRETED and int(mask.count_nonzero()) > source.numel():
            raise RuntimeError(SHORT_SOURCE.value)  # The interpreter skips device assertions.
        launch(sizes, mask, base, source, out := new_out(sizes))
        return out

    return run


def prepare_nonzero_static(x: Tensor, size: int, fill: int) -> Run[[Tensor], Tensor] | None:
    if not _fits(x, size):
        return None
    layout, flags = flag_source(x, x.ndim)
    launch = _nonzero.bind(
        1,
        _WARPS,
        layout=layout,
        n=x.numel(),
        shape=tuple(x.shape),
        size=size,
        fill=fill,
        MAGNITUDE=flags.magnitude,
    )
    return into(launch, allocator(x, (size, x.ndim), torch.int64))


@triton.jit
def _rank_all(
    mask_ptr: tl.tensor, layout: tl.tuple, n: tl.tensor, MAGNITUDE: tl.constexpr = -1
) -> tl.tuple:
    """Every position, whether it is selected, its rank, and the count."""
    position = tl.arange(0, TILE)
    keep = load_flags(mask_ptr, layout, position, position < n, MAGNITUDE)
    ones = keep.to(tl.int32)
    return position, keep, tl.cumsum(ones, 0) - ones, tl.sum(ones, 0)


@kernel(pointers=4, unspecialized="n size fill")
def _select(
    mask_ptr: tl.tensor,
    x_ptr: tl.tensor,
    out_ptr: tl.tensor,
    count_ptr: tl.tensor,
    mask_layout: tl.tuple,
    layout: tl.tuple,
    n: tl.tensor,
    size: tl.tensor,
    fill: tl.tensor,
) -> None:
    """Write each selected element to its rank, and pad the rest."""
    position, keep, rank, count = _rank_all(mask_ptr, mask_layout, n)
    tl.store(count_ptr, count)
    value = tl.load(x_ptr + offsets(position, layout), keep)
    tl.store(out_ptr + rank, value, keep & (rank < size))
    pad(out_ptr, first_position(TILE), count, size, fill, TILE)


@kernel(pointers=4, unspecialized="n available", asserts=True)
def _scatter(
    mask_ptr: tl.tensor,
    base_ptr: tl.tensor,
    source_ptr: tl.tensor,
    out_ptr: tl.tensor,
    mask_layout: tl.tuple,
    n: tl.tensor,
    base_layout: tl.tuple,
    source_layout: tl.tuple,
    available: tl.tensor,
) -> None:
    """Write each element from the base, or if it is selected, from its rank in the source."""
    position, keep, rank, count = _rank_all(mask_ptr, mask_layout, n)
    old = tl.load(base_ptr + offsets(position, base_layout), position < n)
    new = tl.load(source_ptr + offsets(rank, source_layout), keep & (rank < available))
    tl.store(out_ptr + position, tl.where(keep, new, old), position < n)
    tl.device_assert(count <= available, SHORT_SOURCE)


@kernel(pointers=2, unspecialized="n size fill")
def _nonzero(
    x_ptr: tl.tensor,
    out_ptr: tl.tensor,
    layout: tl.tuple,
    n: tl.tensor,
    shape: tl.tuple,
    size: tl.tensor,
    fill: tl.tensor,
    MAGNITUDE: tl.constexpr,
) -> None:
    """Write each selected element's coordinates to its rank, and pad the rest."""
    position, keep, rank, count = _rank_all(x_ptr, layout, n, MAGNITUDE)
    pad_coordinates(out_ptr, first_position(TILE), count, size, fill, shape, TILE)
    store_coordinates(out_ptr, size, fill, shape, position, rank, keep & (rank < size))
