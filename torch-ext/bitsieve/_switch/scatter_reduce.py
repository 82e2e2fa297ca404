"""torch's `scatter_reduce`, computed with an `Index`."""

from __future__ import annotations

from typing import Any

import torch
from torch import Tensor

from .._checks import indexing as checks
from .._indexing import scatter_add
from .._indexing.along import Along
from .._views import cropped
from .negative_ids import wrapped_if_deterministic


def check(x: Tensor, dim: int, index: Tensor, src: Tensor, reduce: str, **_: Any) -> None:
    checks.scatter_add(x, dim, index, src)


def reduced(
    x: Tensor, dim: int, index: Tensor, src: Tensor, reduce: Any, *, include_self: bool = True
) -> Tensor | None:
    """Return `x.scatter_reduce(...)`, or None to hand the call back.

    torch keeps "prod", bool and complex data, and an index that covers only part of the other dims.
    """
    dim = checks.scatter_add(x, dim, index, src)
    if reduce not in checks.OPS or x.dtype is torch.bool or x.is_complex():
        return None
    if x.shape[:dim] + x.shape[dim + 1 :] != index.shape[:dim] + index.shape[dim + 1 :]:
        return None
    if index.ndim != x.ndim or index.dtype is not torch.int64:
        return None
    if reduce not in checks.EXTREMES:
        index = wrapped_if_deterministic(index, x.shape[dim])
    if reduce == "sum" and include_self:
        return scatter_add(x, dim, index, src)

    groups, src = Along.of(index, dim, x.shape[dim]), cropped(src, index)
    counts = groups.counts(x.ndim)
    if reduce == "mean" and (include_self or not x.is_floating_point()):
        result = groups.reduce(src).add_(x) if include_self else groups.reduce(src)
        rounding = None if x.is_floating_point() else "floor"
        result.div_((counts + include_self).clamp_(min=1), rounding_mode=rounding)
    else:
        result = groups.reduce(src, reduce)
        if include_self:
            (torch.maximum if reduce == "amax" else torch.minimum)(result, x, out=result)
    return torch.where(counts > 0, result, x, out=result)


def reduced_(x: Tensor, *arguments: Any, **options: Any) -> Tensor | None:
    result = reduced(x, *arguments, **options)
    return None if result is None else x.copy_(result)
