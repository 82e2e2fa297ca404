"""Reductions by an index in any order. Each combines its result with `out`, if that is given."""

from __future__ import annotations

from typing import Any, Callable, Literal

import torch
from torch import Tensor

from .._indexing import scatter_add_
from .._views import unexpanded_view
from ._arguments import delivered, reduced_by, scattering


def scatter_sum(
    src: Tensor,
    index: Tensor,
    dim: int = -1,
    out: Tensor | None = None,
    dim_size: int | None = None,
) -> Tensor:
    """Add each element of `src` to the position along `dim` that `index` names."""
    spread, dim, shape = scattering(src, index, dim, out, dim_size)
    return scatter_add_(src.new_zeros(shape) if out is None else out, dim, spread, src)


scatter_add = scatter_sum


def scatter_mul(
    src: Tensor,
    index: Tensor,
    dim: int = -1,
    out: Tensor | None = None,
    dim_size: int | None = None,
) -> Tensor:
    """The product, which is torch's own. A position with no elements gets 1."""
    spread, dim, shape = scattering(src, index, dim, out, dim_size)
    start = src.new_ones(shape) if out is None else out.clone()
    return delivered(start.scatter_reduce(dim, spread.long(), src, "prod"), out)


def scatter_mean(
    src: Tensor,
    index: Tensor,
    dim: int = -1,
    out: Tensor | None = None,
    dim_size: int | None = None,
) -> Tensor:
    """The sum over the count, which integers round down."""
    job = scattering(src, index, dim, out, dim_size)
    if out is None and src.dtype is torch.float16:  # The sum itself could overflow.
        return job.sorted().reduce(src, "mean")
    entries, size = unexpanded_view(job.spread, job.dim), job.shape[job.dim]
    ones = torch.ones((), dtype=torch.int64, device=src.device).expand(entries.shape)
    counts = scatter_sum(ones, entries, job.dim, dim_size=size).clamp_(min=1)
    sums = scatter_sum(src, job.spread, job.dim, out, size)
    is_integer = not (src.is_floating_point() or src.is_complex())
    return sums.div_(counts, rounding_mode="floor" if is_integer else None)


def scatter_min(
    src: Tensor,
    index: Tensor,
    dim: int = -1,
    out: Tensor | None = None,
    dim_size: int | None = None,
) -> tuple[Tensor, Tensor]:
    """As `scatter_max`, for the smallest."""
    return _extremes(src, index, dim, out, dim_size, "min")


def scatter_max(
    src: Tensor,
    index: Tensor,
    dim: int = -1,
    out: Tensor | None = None,
    dim_size: int | None = None,
) -> tuple[Tensor, Tensor]:
    """The largest elements, and where along `dim` the first of each lies.

    NaN and -inf are passed over. A position with nothing else gets 0 and `src.size(dim)`.
    """
    return _extremes(src, index, dim, out, dim_size, "max")


def scatter(
    src: Tensor,
    index: Tensor,
    dim: int = -1,
    out: Tensor | None = None,
    dim_size: int | None = None,
    reduce: str = "sum",
) -> Tensor:
    """By "sum" or "add", "mul", "mean", "min" or "max"."""
    return reduced_by(reduce, _BY_NAME, src, index, dim, out, dim_size)


_BY_NAME: dict[str, Callable[..., Any]] = {
    "sum": scatter_sum,
    "mul": scatter_mul,
    "mean": scatter_mean,
    "min": scatter_min,
    "max": scatter_max,
}


def _extremes(
    src: Tensor,
    index: Tensor,
    dim: int,
    out: Tensor | None,
    dim_size: int | None,
    op: Literal["max", "min"],
) -> tuple[Tensor, Tensor]:
    job = scattering(src, index, dim, out, dim_size)
    extremes, positions = job.sorted().first_extremes(src, op)
    if out is None:
        return extremes, positions
    length = src.shape[job.dim]
    wins = (positions < length) & (extremes >= out if op == "max" else extremes <= out)
    return out.copy_(extremes.where(wins, out)), positions.where(wins, length)
