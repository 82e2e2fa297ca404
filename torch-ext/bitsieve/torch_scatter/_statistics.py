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
    """Take a softmax over each set of elements of `src` that have the same target.

    Args:
        src: the values, which are floats.
        index: each element's target. It is a vector along `dim`, or expands to the shape of `src`.
        dim: the dim along which the targets lie.
        dim_size: the number of targets. Without it, the call waits for the GPU to find it.

    Returns:
        A tensor with the shape and dtype of `src`. If all of a target's elements are -inf, each
        gets 0.
    """
    return _of_floats(src, index, dim, None, dim_size).sorted().softmax(src)


def scatter_log_softmax(
    src: Tensor, index: Tensor, dim: int = -1, eps: float = 1e-12, dim_size: int | None = None
) -> Tensor:
    """Take a log-softmax over each set of elements of `src` that have the same target.

    Args:
        src: the values, which are floats.
        index: each element's target. It is a vector along `dim`, or expands to the shape of `src`.
        dim: the dim along which the targets lie.
        eps: a small number that is added to each sum of exponentials, before the logarithm.
        dim_size: the number of targets. Without it, the call waits for the GPU to find it.

    Returns:
        A tensor with the shape and dtype of `src`.
    """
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
    """Take `log(sum(exp(x)))` over each target's elements of `src`, ignoring NaN and -inf.

    Args:
        src: the values, which are floats.
        index: each element's target. It is a vector along `dim`, or expands to the shape of `src`.
        dim: the dim along which the targets lie.
        out: a tensor to update in place. Each of its values counts as one more element.
        dim_size: the number of targets. Without it or `out`, the call waits for the GPU.
        eps: a small number that is added to each sum of exponentials, before the logarithm.

    Returns:
        `out`, or a new tensor like `src` with one entry for each target along `dim`. An empty
        target gets 0, or keeps its value in `out`.
    """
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
    """Take the standard deviation of the elements of `src` that have the same target.

    As in torch_scatter, 1e-6 is added to the divisor.

    Args:
        src: the values.
        index: each element's target. It is a vector along `dim`, or expands to the shape of `src`.
        dim: the dim along which the targets lie.
        out: a tensor to add the sums of squared deviations to, in place. The result is computed
            from those totals, and is not stored in it.
        dim_size: the number of targets. Without it or `out`, the call waits for the GPU.
        unbiased: whether the divisor is the count minus 1, and not the count. It is at least 1.

    Returns:
        A new tensor like `src` with one entry for each target along `dim`. Integers give torch's
        default float dtype.
    """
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
    """Return each element minus its target's maximum, the maxima, and their positions."""
    peaks, positions = groups.first_extremes(src.detach(), "max")
    return src - groups.take(peaks), peaks, positions
