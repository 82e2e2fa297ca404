"""Reductions over the segments between offsets. Each overwrites `out`, if that is given."""

from __future__ import annotations

from typing import Any, Callable

import torch
from torch import Tensor

from .._checks.indexing import Winner, assert_offsets
from .._checks.sizes import surely
from .._indexing import Index
from .._indexing.along import Along
from .._views import by_row, targets_of
from ._arguments import delivered, reduced_by, resized, segment_dim, size_of_out


def segment_sum_csr(src: Tensor, indptr: Tensor, out: Tensor | None = None) -> Tensor:
    """Sum the slices of `src` in each segment. `segment_add_csr` is the same function.

    Args:
        src: the values.
        indptr: offsets along dim `indptr.ndim - 1` of `src`. Segment i has the slices from
            `indptr[..., i]` up to `indptr[..., i + 1]`.
        out: a tensor to overwrite with the result.

    Returns:
        `out`, or a new tensor like `src` with one slice for each segment. An empty segment gets 0.
    """
    return delivered(_segments_of(src, indptr, out).reduce(src), out)


segment_add_csr = segment_sum_csr


def segment_mean_csr(src: Tensor, indptr: Tensor, out: Tensor | None = None) -> Tensor:
    """Average the slices of `src` in each segment. Integers round towards zero.

    Args:
        src: the values.
        indptr: offsets along dim `indptr.ndim - 1` of `src`. Segment i has the slices from
            `indptr[..., i]` up to `indptr[..., i + 1]`.
        out: a tensor to overwrite with the result.

    Returns:
        `out`, or a new tensor like `src` with one slice for each segment. An empty segment gets 0.
    """
    segments = _segments_of(src, indptr, out)
    if src.is_floating_point():
        return delivered(segments.reduce(src, "mean"), out)
    counts = segments.counts(src.ndim).clamp(min=1)
    return delivered(segments.reduce(src).div_(counts, rounding_mode="trunc"), out)


def segment_min_csr(
    src: Tensor, indptr: Tensor, out: Tensor | None = None
) -> tuple[Tensor, Tensor]:
    """Find the smallest elements among each segment's slices of `src`, ignoring NaN and +inf.

    Args:
        src: the values.
        indptr: offsets along dim `indptr.ndim - 1` of `src`. Segment i has the slices from
            `indptr[..., i]` up to `indptr[..., i + 1]`.
        out: a tensor to overwrite with the values.

    Returns:
        `(values, positions)`, shaped as `src` with one slice for each segment. A position is the
        int64 number of the first slice that holds the value. Where no element is chosen it is the
        number of slices in `src`, and the value is 0.
    """
    return _extremes(src, indptr, out, "min")


def segment_max_csr(
    src: Tensor, indptr: Tensor, out: Tensor | None = None
) -> tuple[Tensor, Tensor]:
    """Find the largest elements among each segment's slices of `src`, ignoring NaN and -inf.

    Args:
        src: the values.
        indptr: offsets along dim `indptr.ndim - 1` of `src`. Segment i has the slices from
            `indptr[..., i]` up to `indptr[..., i + 1]`.
        out: a tensor to overwrite with the values.

    Returns:
        `(values, positions)`, shaped as `src` with one slice for each segment. A position is the
        int64 number of the first slice that holds the value. Where no element is chosen it is the
        number of slices in `src`, and the value is 0.
    """
    return _extremes(src, indptr, out, "max")


def segment_csr(
    src: Tensor, indptr: Tensor, out: Tensor | None = None, reduce: str = "sum"
) -> Tensor:
    """Reduce the slices of `src` in each segment, where offsets give the segments.

    Args:
        src: the values.
        indptr: offsets along dim `indptr.ndim - 1` of `src`. Segment i has the slices from
            `indptr[..., i]` up to `indptr[..., i + 1]`.
        out: a tensor to overwrite with the result.
        reduce: "sum" (or "add"), "mean", "min" or "max".

    Returns:
        `out`, or a new tensor like `src` with one slice for each segment. An empty segment gets 0.
    """
    return reduced_by(reduce, _BY_NAME, src, indptr, out)


_BY_NAME: dict[str, Callable[..., Any]] = {
    "sum": segment_sum_csr,
    "mean": segment_mean_csr,
    "min": segment_min_csr,
    "max": segment_max_csr,
}


def gather_csr(src: Tensor, indptr: Tensor, out: Tensor | None = None) -> Tensor:
    """Repeat each slice of `src` over its segment.

    Args:
        src: one slice for each segment, along dim `indptr.ndim - 1`.
        indptr: offsets into the result. Segment i has the slices from `indptr[..., i]` up to
            `indptr[..., i + 1]`.
        out: a tensor to write to. Without it, the call waits for the GPU to read the last offset.

    Returns:
        `out`, or a new tensor like `src` with as many slices as the last offset. A slice outside
        all segments is 0, or keeps its value in `out`.
    """
    dim = segment_dim(src, "indptr", indptr)
    if out is not None:
        entries = size_of_out(out, src, dim)
    else:
        entries = 0 if surely(indptr.numel() == 0) else int(indptr.flatten()[-1])
    segments = _segments(resized(src.shape, dim, entries), indptr)
    taken = segments.take(src)
    if out is None:
        return taken
    in_segment = segments.take(torch.ones_like(src, dtype=torch.bool))
    return out.copy_(taken.where(in_segment, out))


def _extremes(src: Tensor, indptr: Tensor, out: Tensor | None, op: Winner) -> tuple[Tensor, Tensor]:
    extremes, positions = _segments_of(src, indptr, out).first_extremes(src, op)
    return delivered(extremes, out), positions


def _segments_of(src: Tensor, indptr: Tensor, out: Tensor | None) -> Along:
    dim = segment_dim(src, "indptr", indptr)
    if out is not None:
        size_of_out(out, src, dim, max(indptr.shape[dim] - 1, 0))
    return _segments(tuple(src.shape), indptr)


def _segments(shape: tuple[int, ...], indptr: Tensor) -> Along:
    """Return the segments of a tensor of this shape. Only several rows of offsets need a sort."""
    dim = indptr.ndim - 1
    if surely(indptr.shape[dim] == 0):
        indptr = indptr.new_zeros(*indptr.shape[:dim], 1)
    size = indptr.shape[dim] - 1
    if all(surely(length == 1) for length in indptr.shape[:dim]):
        return Along(Index.from_offsets(indptr.flatten(), shape[dim]), (dim,), (size,))
    assert_offsets(indptr, shape[dim])
    index = by_row(targets_of(indptr, shape[dim]), len(shape)).expand(shape)
    return Along.of(index, dim, size, read=Index)
