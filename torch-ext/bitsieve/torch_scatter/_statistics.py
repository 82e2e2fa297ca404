"""The functions that take several passes. All compute in at least 32 bits."""

from __future__ import annotations

import math

import torch
from torch import Tensor

from .._indexing.along import Along
from ..reference._dtypes import summable
from ._arguments import Scattering, scattering


def scatter_softmax(
    src: Tensor, index: Tensor, dim: int = -1, dim_size: int | None = None
) -> Tensor:
    """Each element's share among those with its index. If all of those are -inf, each gets 0."""
    return _of_floats(src, index, dim, None, dim_size).sorted().softmax(src)


def scatter_log_softmax(
    src: Tensor, index: Tensor, dim: int = -1, eps: float = 1e-12, dim_size: int | None = None
) -> Tensor:
    groups = _of_floats(src, index, dim, None, dim_size).sorted()
    below_peak, _, _ = _below_peaks(groups, summable(src))
    logarithms = (groups.reduce(below_peak.exp()) + eps).log()
    return (below_peak - groups.take(logarithms)).to(src.dtype)


def scatter_logsumexp(
    src: Tensor,
    index: Tensor,
    dim: int = -1,
    out: Tensor | None = None,
    dim_size: int | None = None,
    eps: float = 1e-12,
) -> Tensor:
    """NaN and -inf are passed over. A position with nothing else gets 0, or keeps that of `out`."""
    job = _of_floats(src, index, dim, out, dim_size)
    groups = job.sorted()
    below_peak, peaks, positions = _below_peaks(groups, summable(src))
    sums = groups.reduce(below_peak.where(~below_peak.isnan(), -math.inf).exp()) + eps
    has_peak = positions < src.shape[job.dim]
    result = sums.where(has_peak, 1).log() + peaks
    if out is None:
        return result.to(src.dtype)
    return out.copy_(torch.logaddexp(result, out.clone()).where(has_peak, out))


def scatter_std(
    src: Tensor,
    index: Tensor,
    dim: int = -1,
    out: Tensor | None = None,
    dim_size: int | None = None,
    unbiased: bool = True,
) -> Tensor:
    """As in torch_scatter, the divisor gains 1e-6, and `out` takes the sums of squares."""
    groups = scattering(src, index, dim, out, dim_size).sorted()
    dtype = src.dtype if src.is_floating_point() else torch.get_default_dtype()
    wide = summable(src.to(dtype))
    squares = groups.reduce((wide - groups.take(groups.reduce(wide, "mean"))).square())
    if out is not None:
        squares = summable(out.add_(squares))
    divisors = (groups.counts(src.ndim) - int(unbiased)).clamp(min=1).to(squares.dtype)
    return (squares / (divisors + 1e-6)).sqrt().to(dtype)


def _of_floats(
    src: Tensor, index: Tensor, dim: int, out: Tensor | None, dim_size: int | None
) -> Scattering:
    job = scattering(src, index, dim, out, dim_size)
    if not src.is_floating_point():
        raise ValueError(f"src must be floating point, got {src.dtype}")
    return job


def _below_peaks(groups: Along, src: Tensor) -> tuple[Tensor, Tensor, Tensor]:
    """Each element less its target's peak, then the peaks and their positions."""
    peaks, positions = groups.first_extremes(src.detach(), "max")
    return src - groups.take(peaks), peaks, positions
