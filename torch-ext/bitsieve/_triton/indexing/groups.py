"""The launchers behind `Index`: sort once, then move rows from targets to entries or back.

For an `Index` that was given by offsets, `index` is None and `pairs` has no columns.
"""

from __future__ import annotations

import math
from typing import Any, Optional

import torch
from torch import Tensor

from ..._checks.indexing import IndexOp, Winner
from ..._checks.values import Scalar
from ..._runtime import INTERPRETED, Run, Sizes, allocator, later
from ..._runtime.launch import into
from ..._symbolic import contiguous_strides
from ..._views import entry_shape, spread
from ..primitives.layout import layout_of
from ..primitives.matrix import Matrix, columns_by_stride
from ..primitives.payload import (
    by_parts,
    complex_fill,
    in_float32,
    is_summed_as_copy,
    sum_dtype,
)
from .folds import EXPONENTIALS, FOLDS, WITH_ENTRIES, Fold
from .gather import bind_gather
from .gather_rows import bind_rows_in_order
from .offsets import prepare_list_pairs
from .runs import Reduction
from .softmax import bind_shares
from .sort import Lines, position_dtype, prepare_sort
from .sorted_runs import is_sparse, prepare_reduce
from .walk import check_range

# Each takes the data, then the index, its pairs and its starts.
MoveRows = Run[[Tensor, Optional[Tensor], Tensor, Tensor], Tensor]
FoldTwo = Run[[Tensor, Optional[Tensor], Tensor, Tensor], tuple[Tensor, Tensor]]


def prepare_sort_index(
    index: Tensor, size: int, checks: bool = False
) -> Run[[Tensor], tuple[Tensor, Any]]:
    if index.numel() == 0:
        dtype = position_dtype(0, size)
        new_pairs, new_starts = (allocator(index, shape, dtype) for shape in ((0, 2), (size + 2,)))
        return lambda sizes, index: (new_pairs(sizes), new_starts(sizes).zero_())
    sort = prepare_sort(index, layout_of(index), Lines(1, index.numel(), size), checks=checks)

    def sort_and_check(sizes: Sizes, index: Tensor) -> tuple[Tensor, Any]:
        pairs, starts = sort(sizes, index)
        check_range(index, starts[2:], 0)
        return pairs, starts

    return sort_and_check if INTERPRETED and checks else sort


def prepare_take_rows(
    x: Tensor, index: Tensor | None, pairs: Tensor, starts: Tensor, fill: Scalar
) -> MoveRows:
    if x.dtype is torch.complex128:
        return by_parts(prepare_take_rows, x, index, pairs, starts, complex_fill(fill))
    shape = (*entry_shape(index, pairs), *x.shape[1:])
    new_out = allocator(x, shape, x.dtype)
    if 0 in shape:
        return lambda sizes, *_: new_out(sizes)
    if index is None:
        listed, list_pairs = prepare_list_pairs(pairs, starts)
        take_listed = prepare_take_rows(x, listed[:, 0], listed, starts, fill)
        # The index is the first column of the pairs, and a launch needs only its address.
        return lambda sizes, x, index, pairs, starts: take_listed(
            sizes, x, pairs := list_pairs(sizes, starts), pairs, starts
        )
    by_rows = spread(x, 0, index.view((index.numel(),)))
    if in_order := bind_rows_in_order(x, by_rows, fill):
        take_in_order = into(in_order, new_out)
        return lambda sizes, x, index, pairs, starts: take_in_order(sizes, x, pairs)
    take = into(bind_gather(x, by_rows, 0, fill), new_out)
    return lambda sizes, x, index, pairs, starts: take(sizes, x, index)


def prepare_reduce_rows(
    source: Tensor, index: Tensor | None, pairs: Tensor, starts: Tensor, op: IndexOp
) -> MoveRows:
    dtype, shape = source.dtype, _reduced_shape(source, index, starts)
    if is_summed_as_copy(dtype):
        return in_float32(prepare_reduce_rows, source, index, pairs, starts, op)
    new_out = allocator(source, shape, dtype)
    if 0 in (*shape, *source.shape):
        empty = -math.inf if op == "logsumexp" else 0
        return lambda sizes, *_: new_out(sizes).fill_(empty)
    if dtype.is_complex:
        return by_parts(prepare_reduce_rows, source, index, pairs, starts, op)
    if op == "logsumexp":
        return _prepare_logsumexp(source, index, starts)

    job = _reduction(source, index, starts, FOLDS[op])
    fills = job.in_order or not is_sparse(job.lines)
    reduce = prepare_reduce(source, job._replace(fills=fills))

    def run(
        sizes: Sizes, source: Tensor, index: Tensor | None, pairs: Tensor, starts: Tensor
    ) -> Tensor:
        out = new_out(sizes) if fills else new_out(sizes).zero_()
        reduce(sizes, source, starts, pairs, None, out, None)
        return out

    return run


def prepare_extreme_rows(
    source: Tensor, index: Tensor | None, pairs: Tensor, starts: Tensor, op: Winner, missing: int
) -> FoldTwo:
    """The `run` gives the extremes and their entries. `missing` is -1 or the number of entries."""
    shape = _reduced_shape(source, index, starts)
    if 0 in (*shape, *source.shape):
        new_out, new_entries = (allocator(source, shape, t) for t in (source.dtype, torch.int64))
        missing_of = later(missing)
        return lambda sizes, *_: (
            new_out(sizes).zero_(),
            new_entries(sizes).fill_(missing_of(sizes)),
        )
    if is_summed_as_copy(source.dtype):
        return in_float32(prepare_extreme_rows, source, index, pairs, starts, op, missing)
    fold = WITH_ENTRIES[op]._replace(second=missing)
    return _prepare_two(source, index, starts, fold, source.dtype, torch.int64)


def prepare_softmax_rows(
    scores: Tensor, index: Tensor | None, pairs: Tensor, starts: Tensor
) -> MoveRows:
    size, new_out = starts.shape[0] - 2, allocator(scores, scores.shape, scores.dtype)
    if 0 in (size, *scores.shape):
        return lambda sizes, *_: new_out(sizes).zero_()
    if is_summed_as_copy(scores.dtype):
        return in_float32(prepare_softmax_rows, scores, index, pairs, starts)
    add_up = _prepare_exponentials(scores, index, starts)
    if index is None:
        listed, list_pairs = prepare_list_pairs(pairs, starts)
        index = listed[:, 0]
    share = into(bind_shares(scores, index, size), new_out)

    def run(
        sizes: Sizes, scores: Tensor, index: Tensor | None, pairs: Tensor, starts: Tensor
    ) -> Tensor:
        peaks, sums = add_up(sizes, scores, index, pairs, starts)
        targets = list_pairs(sizes, starts) if index is None else index
        return share(sizes, scores, targets, peaks, sums)

    return run


def _prepare_logsumexp(source: Tensor, index: Tensor | None, starts: Tensor) -> MoveRows:
    add_up, dtype = _prepare_exponentials(source, index, starts), source.dtype

    def run(sizes: Sizes, *tensors: Any) -> Tensor:
        peaks, sums = add_up(sizes, *tensors)
        return sums.log_().add_(peaks).to(dtype)

    return run


def _prepare_exponentials(source: Tensor, index: Tensor | None, starts: Tensor) -> FoldTwo:
    """The `run` gives each target's largest score, and its sum of `exp(score - largest)`."""
    wide = sum_dtype(source.dtype)
    return _prepare_two(source, index, starts, EXPONENTIALS, wide, wide)


def _prepare_two(
    source: Tensor, index: Tensor | None, starts: Tensor, fold: Fold, *dtypes: torch.dtype
) -> FoldTwo:
    """Prepare a fold that has two results, with these `dtypes`."""
    shape = _reduced_shape(source, index, starts)
    new_first, new_second = (allocator(source, shape, dtype) for dtype in dtypes)
    reduce = prepare_reduce(source, _reduction(source, index, starts, fold))

    def run(
        sizes: Sizes, source: Tensor, index: Tensor | None, pairs: Tensor, starts: Tensor
    ) -> tuple[Tensor, Tensor]:
        results = new_first(sizes), new_second(sizes)
        reduce(sizes, source, starts, pairs, None, *results)
        return results

    return run


def _reduced_shape(source: Tensor, index: Tensor | None, starts: Tensor) -> tuple[int, ...]:
    return starts.shape[0] - 2, *source.shape[_entry_dims(index) :]


def _entry_dims(index: Tensor | None) -> int:
    return 1 if index is None else index.ndim


def _reduction(source: Tensor, index: Tensor | None, starts: Tensor, fold: Fold) -> Reduction:
    shape, ndim = _reduced_shape(source, index, starts), _entry_dims(index)
    rows, dims = list(range(ndim)), list(range(ndim, source.ndim))
    row_stride = min((source.stride(dim) for dim in rows if source.shape[dim] > 1), default=0)
    columns, adjacent = columns_by_stride(source, dims, row_stride)
    matrix = Matrix.of(source.shape, source.stride(), rows, columns)
    out = Matrix.of(shape, contiguous_strides(shape), [0], [d + 1 - ndim for d in columns])
    lines = Lines(1, math.prod(source.shape[:ndim]), shape[0])
    width = math.prod(shape[1:])
    return Reduction(lines, width, adjacent, matrix, out, out, fold, in_order=index is None)
