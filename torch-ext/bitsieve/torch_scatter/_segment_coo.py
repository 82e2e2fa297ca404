"""The reductions of `_scatter`, along the last dim of the index, which need not be sorted."""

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
    """Sum the slices of `src` in each segment. `segment_add_coo` is the same function.

    Args:
        src: the values.
        index: each slice's segment, in any order. Its dims are the first dims of `src`, and
            segments lie along its last.
        out: a tensor to add the sums to, in place.
        dim_size: the number of segments. Without it or `out`, the call waits for the GPU.

    Returns:
        `out`, or a new tensor like `src` with one slice for each segment. An empty segment's sum is
        0.
    """
    return scatter_sum(src, index, segment_dim(src, "index", index), out, dim_size)


segment_add_coo = segment_sum_coo


def segment_mean_coo(
    src: Tensor, index: Tensor, out: Tensor | None = None, dim_size: int | None = None
) -> Tensor:
    """Average the slices of `src` in each segment. Integers round down.

    Args:
        src: the values.
        index: each slice's segment, in any order. Its dims are the first dims of `src`, and
            segments lie along its last.
        out: a tensor to add the sums to, which is then divided by the counts, in place.
        dim_size: the number of segments. Without it or `out`, the call waits for the GPU.

    Returns:
        `out`, or a new tensor like `src` with one slice for each segment. An empty segment's mean
        is 0.
    """
    return scatter_mean(src, index, segment_dim(src, "index", index), out, dim_size)


def segment_min_coo(
    src: Tensor, index: Tensor, out: Tensor | None = None, dim_size: int | None = None
) -> tuple[Tensor, Tensor]:
    """Find the smallest elements among each segment's slices of `src`, ignoring NaN and +inf.

    Args:
        src: the values.
        index: each slice's segment, in any order. Its dims are the first dims of `src`, and
            segments lie along its last.
        out: a tensor to update in place. A value stays if it is smaller, or its segment is empty.
        dim_size: the number of segments. Without it or `out`, the call waits for the GPU.

    Returns:
        `(values, positions)`, shaped as `src` with one slice for each segment. A position is the
        int64 number of the first slice that holds the value. Where no element is chosen it is the
        number of slices in `src`, and the value is 0 or that of `out`.
    """
    return scatter_min(src, index, segment_dim(src, "index", index), out, dim_size)


def segment_max_coo(
    src: Tensor, index: Tensor, out: Tensor | None = None, dim_size: int | None = None
) -> tuple[Tensor, Tensor]:
    """Find the largest elements among each segment's slices of `src`, ignoring NaN and -inf.

    Args:
        src: the values.
        index: each slice's segment, in any order. Its dims are the first dims of `src`, and
            segments lie along its last.
        out: a tensor to update in place. A value stays if it is larger, or its segment is empty.
        dim_size: the number of segments. Without it or `out`, the call waits for the GPU.

    Returns:
        `(values, positions)`, shaped as `src` with one slice for each segment. A position is the
        int64 number of the first slice that holds the value. Where no element is chosen it is the
        number of slices in `src`, and the value is 0 or that of `out`.
    """
    return scatter_max(src, index, segment_dim(src, "index", index), out, dim_size)


def segment_coo(
    src: Tensor,
    index: Tensor,
    out: Tensor | None = None,
    dim_size: int | None = None,
    reduce: str = "sum",
) -> Tensor:
    """Reduce the slices of `src` in each segment, where an index gives the segments.

    Args:
        src: the values.
        index: each slice's segment, in any order. Its dims are the first dims of `src`, and
            segments lie along its last.
        out: a tensor to update in place. Its values join the reduction, but a mean does not count
            them.
        dim_size: the number of segments. Without it or `out`, the call waits for the GPU.
        reduce: "sum" (or "add"), "mean", "min" or "max".

    Returns:
        `out`, or a new tensor like `src` with one slice for each segment. In a new one, an empty
        segment gets 0.
    """
    return reduced_by(reduce, _BY_NAME, src, index, out, dim_size)


_BY_NAME: dict[str, Callable[..., Any]] = {
    "sum": segment_sum_coo,
    "mean": segment_mean_coo,
    "min": segment_min_coo,
    "max": segment_max_coo,
}


def gather_coo(src: Tensor, index: Tensor, out: Tensor | None = None) -> Tensor:
    """Give each entry of `index` the slice of `src` that belongs to its segment.

    Args:
        src: one slice for each segment, along dim `index.ndim - 1`.
        index: each entry's segment, in any order. Its other dims are the first dims of `src`.
        out: a tensor to overwrite with the result.

    Returns:
        `out`, or a new tensor like `src` with `index.size(-1)` slices.
    """
    dim = segment_dim(src, "index", index)
    if out is not None:
        size_of_out(out, src, dim, index.shape[dim])
    spread = by_row(index, src.ndim).expand(resized(src.shape, dim, index.shape[dim]))
    return delivered(gather(src, dim, spread), out)
