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
    """Sum the elements of `src` that have the same target. `scatter_add` is the same function.

    Args:
        src: the values.
        index: each element's target. It is a vector along `dim`, or expands to the shape of `src`.
        dim: the dim along which the targets lie.
        out: a tensor to add the sums to, in place.
        dim_size: the number of targets. Without it or `out`, the call waits for the GPU.

    Returns:
        `out`, or a new tensor like `src` with one entry for each target along `dim`. An empty
        target's sum is 0.
    """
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
    """Multiply the elements of `src` that have the same target, with torch's `scatter_reduce`.

    Args:
        src: the values.
        index: each element's target. It is a vector along `dim`, or expands to the shape of `src`.
        dim: the dim along which the targets lie.
        out: a tensor to multiply by the products, in place.
        dim_size: the number of targets. Without it or `out`, the call waits for the GPU.

    Returns:
        `out`, or a new tensor like `src` with one entry for each target along `dim`. An empty
        target's product is 1.
    """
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
    """Average the elements of `src` that have the same target. Integers round down.

    Args:
        src: the values.
        index: each element's target. It is a vector along `dim`, or expands to the shape of `src`.
        dim: the dim along which the targets lie.
        out: a tensor to add the sums to, which is then divided by the counts, in place.
        dim_size: the number of targets. Without it or `out`, the call waits for the GPU.

    Returns:
        `out`, or a new tensor like `src` with one entry for each target along `dim`. An empty
        target's mean is 0.
    """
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
    """Find the smallest element of `src` for each target, ignoring NaN and +inf.

    Args:
        src: the values.
        index: each element's target. It is a vector along `dim`, or expands to the shape of `src`.
        dim: the dim along which the targets lie.
        out: a tensor to update in place. A value stays if it is smaller, or its target is empty.
        dim_size: the number of targets. Without it or `out`, the call waits for the GPU.

    Returns:
        `(values, positions)`, shaped as `src` with one entry for each target along `dim`. A
        position is the int64 place along `dim` of the first such element. Where no element is
        chosen it is `src.size(dim)`, and the value is 0 or that of `out`.
    """
    return _extremes(src, index, dim, out, dim_size, "min")


def scatter_max(
    src: Tensor,
    index: Tensor,
    dim: int = -1,
    out: Tensor | None = None,
    dim_size: int | None = None,
) -> tuple[Tensor, Tensor]:
    """Find the largest element of `src` for each target, ignoring NaN and -inf.

    Args:
        src: the values.
        index: each element's target. It is a vector along `dim`, or expands to the shape of `src`.
        dim: the dim along which the targets lie.
        out: a tensor to update in place. A value stays if it is larger, or its target is empty.
        dim_size: the number of targets. Without it or `out`, the call waits for the GPU.

    Returns:
        `(values, positions)`, shaped as `src` with one entry for each target along `dim`. A
        position is the int64 place along `dim` of the first such element. Where no element is
        chosen it is `src.size(dim)`, and the value is 0 or that of `out`.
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
    """Reduce the elements of `src` that have the same target.

    Args:
        src: the values.
        index: each element's target. It is a vector along `dim`, or expands to the shape of `src`.
        dim: the dim along which the targets lie.
        out: a tensor to update in place. Its values join the reduction, but a mean does not count
            them.
        dim_size: the number of targets. Without it or `out`, the call waits for the GPU.
        reduce: "sum" (or "add"), "mul", "mean", "min" or "max".

    Returns:
        `out`, or a new tensor like `src` with one entry for each target along `dim`. In a new one,
        an empty target gets 0, or 1 for "mul".
    """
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
