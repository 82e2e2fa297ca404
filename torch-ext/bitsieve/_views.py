"""Views that bring an index and its data to one shape."""

from __future__ import annotations

import torch
from torch import Tensor

from ._checks.indexing import selected_shape
from ._checks.sizes import surely


def spread(input: Tensor, dim: int, index: Tensor) -> Tensor:
    """A vector of indices as the view that `gather` and `scatter_add` take for it."""
    shape = selected_shape(input, dim, index)
    return index.view([size if d == dim else 1 for d, size in enumerate(shape)]).expand(shape)


def entry_shape(index: Tensor | None, pairs: Tensor) -> tuple[int, ...]:
    """The shape of a sorted index, which is None if it was given by offsets."""
    return tuple(pairs.shape[:1] if index is None else index.shape)


def targets_of(offsets: Tensor, entries: int) -> Tensor:
    """The index that these offsets stand for. An entry outside them gets -1 or their size."""
    entry = torch.arange(entries, device=offsets.device).repeat(*offsets.shape[:-1], 1)
    return torch.searchsorted(offsets.contiguous(), entry, right=True) - 1


def by_row(x: Tensor, ndim: int) -> Tensor:
    """With more dims of 1 at the end, so that it broadcasts from the front."""
    return x[(slice(None),) * x.ndim + (None,) * (ndim - x.ndim)]


def unexpanded(index: Tensor) -> tuple[Tensor, list[int]]:
    """The index without the dims that it is expanded along, and those dims in order."""
    dims: list[int] = []
    for dim, (size, stride) in enumerate(zip(index.shape, index.stride())):
        if surely(stride == 0) and surely(size > 1):
            index = index.select(dim - len(dims), 0)
            dims.append(dim)
    return index, dims


def unexpanded_view(index: Tensor, dim: int) -> Tensor:
    """The index with a size of 1 in the dims that it is expanded along, but for `dim`."""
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
