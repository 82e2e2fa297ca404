"""Views that bring an index and its data to one shape."""

from __future__ import annotations

import torch
from torch import Tensor

from ._checks.indexing import selected_shape
from ._checks.sizes import surely


def spread(input: Tensor, dim: int, index: Tensor) -> Tensor:
    """Expand a vector of indices along `dim` to the index that `gather` and `scatter_add` take."""
    shape = selected_shape(input, dim, index)
    return index.view([size if d == dim else 1 for d, size in enumerate(shape)]).expand(shape)


def entry_shape(index: Tensor | None, pairs: Tensor) -> tuple[int, ...]:
    """The shape of an `Index`'s entries. `index` is None if it was given by offsets."""
    return tuple(pairs.shape[:1] if index is None else index.shape)


def targets_of(offsets: Tensor, entries: int) -> Tensor:
    """Return the index that these offsets stand for, along their last dim.

    An entry before the first offset gets -1. One from the last offset on gets the number of
    targets.
    """
    entry = torch.arange(entries, device=offsets.device).repeat(*offsets.shape[:-1], 1)
    return torch.searchsorted(offsets.contiguous(), entry, right=True) - 1


def by_row(x: Tensor, ndim: int) -> Tensor:
    """Append dims of size 1 until `x` has `ndim`, so that it broadcasts over each row."""
    return x[(slice(None),) * x.ndim + (None,) * (ndim - x.ndim)]


def unexpanded(index: Tensor) -> tuple[Tensor, list[int]]:
    """Return the index without the dims that it is expanded along, and those dims in order."""
    dims: list[int] = []
    for dim, (size, stride) in enumerate(zip(index.shape, index.stride())):
        if surely(stride == 0) and surely(size > 1):
            index = index.select(dim - len(dims), 0)
            dims.append(dim)
    return index, dims


def unexpanded_view(index: Tensor, dim: int) -> Tensor:
    """Shrink each dim that the index is expanded along to size 1, except for `dim`."""
    is_shared = [d != dim and surely(stride == 0) for d, stride in enumerate(index.stride())]
    return index[tuple(slice(1 if shared else None) for shared in is_shared)]


def expanded(entries: Tensor, dims: list[int], shape: torch.Size) -> Tensor:
    """The inverse of `unexpanded`."""
    for dim in dims:
        entries = entries.unsqueeze(dim)
    return entries.expand(shape) if dims else entries


def cropped(src: Tensor, index: Tensor) -> Tensor:
    """The part of `src` that the index covers, in the index's shape."""
    if surely(index.numel() == 0):
        return src[None][:0].view(index.shape)
    if src.ndim != index.ndim:  # One of them is 0-dim.
        return (src[:1] if src.ndim else src).view(index.shape)
    return src[tuple(slice(size) for size in index.shape)]
