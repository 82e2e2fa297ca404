"""The twins of `index_add`, `scatter_add` and their in-place forms."""

from __future__ import annotations

import torch
from torch import Tensor

from .. import _views as views
from .._checks import indexing as checks
from .._checks import out as outs
from .._checks.sizes import surely
from .._checks.values import Scalar
from ._dtypes import summable
from ._indexing import safe_for_torch


def index_add(
    input: Tensor, dim: int, index: Tensor, source: Tensor, *, alpha: Scalar = 1
) -> Tensor:
    """Return `input` plus `alpha` times each slice of `source`, added at its `index` along `dim`.

    This is the plain-torch twin of `bitsieve.index_add`.
    """
    dim, alpha = checks.index_add(input, dim, index, source, alpha)
    return _add(input, dim, views.spread(input, dim, index), source, alpha)


def index_add_(
    input: Tensor, dim: int, index: Tensor, source: Tensor, *, alpha: Scalar = 1
) -> Tensor:
    """Add `alpha` times each slice of `source` to `input` in place, at its `index` along `dim`.

    It returns `input`. This is the plain-torch twin of `bitsieve.index_add_`.
    """
    outs.check_in_place(input, index, source)
    return input.copy_(index_add(input, dim, index, source, alpha=alpha))


def scatter_add(input: Tensor, dim: int, index: Tensor, src: Tensor) -> Tensor:
    """Return `input` plus each element of `src`, added at its `index` along `dim`.

    This is the plain-torch twin of `bitsieve.scatter_add`.
    """
    dim = checks.scatter_add(input, dim, index, src)
    return _add(input, dim, index, views.cropped(src, index), 1)


def scatter_add_(input: Tensor, dim: int, index: Tensor, src: Tensor) -> Tensor:
    """Add each element of `src` to `input` in place, at its `index` along `dim`.

    It returns `input`. This is the plain-torch twin of `bitsieve.scatter_add_`.
    """
    outs.check_in_place(input, index, src)
    return input.copy_(scatter_add(input, dim, index, src))


def _add(input: Tensor, dim: int, index: Tensor, addends: Tensor, alpha: Scalar) -> Tensor:
    base, addends = summable(input), summable(addends)
    if surely(index.numel() == 0):
        # An empty index may have any rank, which torch's backward refuses. Subtracting the empty
        # sum changes nothing, and still gives the addends a gradient.
        total = base.clone() if base.dtype is torch.bool else base - addends.sum(dtype=base.dtype)
        return total.to(input.dtype).contiguous()
    if not surely(alpha == 1):
        addends = (addends * alpha).to(base.dtype)
    base, index, addends = torch.atleast_1d(
        base, safe_for_torch(index, addends, input, dim), addends
    )
    return base.scatter_add(dim, index, addends).to(input.dtype).contiguous().view(input.shape)
