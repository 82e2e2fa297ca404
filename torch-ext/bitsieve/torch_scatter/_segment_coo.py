"""The reductions of `_scatter`, along the last dim of the index. It need not be sorted here."""

from __future__ import annotations

from typing import Any, Callable

from torch import Tensor

from .._indexing import gather
from .._views import by_row
from ._arguments import delivered, reduced_by, resized, segment_dim, size_of_out
from ._scatter import scatter_max, scatter_mean, scatter_min, scatter_sum


def segment_sum_coo(
    src: Tensor, index: Tensor, out: Tensor | None = None, dim_size: int | None = None
) -> Tensor:
    return scatter_sum(src, index, segment_dim(src, "index", index), out, dim_size)


segment_add_coo = segment_sum_coo


def segment_mean_coo(
    src: Tensor, index: Tensor, out: Tensor | None = None, dim_size: int | None = None
) -> Tensor:
    return scatter_mean(src, index, segment_dim(src, "index", index), out, dim_size)


def segment_min_coo(
    src: Tensor, index: Tensor, out: Tensor | None = None, dim_size: int | None = None
) -> tuple[Tensor, Tensor]:
    return scatter_min(src, index, segment_dim(src, "index", index), out, dim_size)


def segment_max_coo(
    src: Tensor, index: Tensor, out: Tensor | None = None, dim_size: int | None = None
) -> tuple[Tensor, Tensor]:
    return scatter_max(src, index, segment_dim(src, "index", index), out, dim_size)


def segment_coo(
    src: Tensor,
    index: Tensor,
    out: Tensor | None = None,
    dim_size: int | None = None,
    reduce: str = "sum",
) -> Tensor:
    """By "sum" or "add", "mean", "min" or "max"."""
    return reduced_by(reduce, _BY_NAME, src, index, out, dim_size)


_BY_NAME: dict[str, Callable[..., Any]] = {
    "sum": segment_sum_coo,
    "mean": segment_mean_coo,
    "min": segment_min_coo,
    "max": segment_max_coo,
}


def gather_coo(src: Tensor, index: Tensor, out: Tensor | None = None) -> Tensor:
    """Give each entry of the index its segment's slice of `src`."""
    dim = segment_dim(src, "index", index)
    if out is not None:
        size_of_out(out, src, dim, index.shape[dim])
    spread = by_row(index, src.ndim).expand(resized(src.shape, dim, index.shape[dim]))
    return delivered(gather(src, dim, spread), out)
