"""What an `Index` does: sort once, then move rows in either direction."""

from __future__ import annotations

import math
from typing import Any

import torch
from torch import Tensor

from ..._checks.indexing import Op
from ..._checks.values import Scalar
from ..._runtime import Run, Sizes, allocator
from ..._runtime.launch import into
from ..._symbolic import contiguous_strides
from ..._views import spread
from ..primitives.layout import layout_of
from ..primitives.matrix import Matrix, columns_by_stride
from ..primitives.payload import by_parts, complex_fill, in_float32, is_summed_as_copy
from .folds import FOLDS
from .gather import bind_gather
from .gather_rows import bind_rows_in_order
from .sort import Lines, position_dtype, prepare_sort
from .sorted_runs import Reduction, is_sparse, prepare_reduce

# It takes the data, then the index, its pairs and its starts.
MoveRows = Run[[Tensor, Tensor, Tensor, Tensor], Tensor]


def prepare_sort_index(index: Tensor, size: int) -> Run[[Tensor], tuple[Tensor, Any]]:
    if index.numel() == 0:
        dtype = position_dtype(0, size)
        new_pairs, new_starts = (allocator(index, shape, dtype) for shape in ((0, 2), (size + 2,)))
        return lambda sizes, index: (new_pairs(sizes), new_starts(sizes).zero_())
    return prepare_sort(index, layout_of(index), Lines(1, index.numel(), size))


def prepare_take_rows(
    x: Tensor, index: Tensor, pairs: Tensor, starts: Tensor, fill: Scalar
) -> MoveRows:
    if x.dtype is torch.complex128:
        return by_parts(prepare_take_rows, x, index, pairs, starts, complex_fill(fill))
    row, new_out = x.shape[1:], allocator(x, (*index.shape, *x.shape[1:]), x.dtype)
    if 0 in (*index.shape, *row):
        return lambda sizes, *_: new_out(sizes)
    by_rows = spread(x, 0, index.view((index.numel(),)))
    if in_order := bind_rows_in_order(x, by_rows, fill):
        take_in_order = into(in_order, new_out)
        return lambda sizes, x, index, pairs, starts: take_in_order(sizes, x, pairs)
    take = into(bind_gather(x, by_rows, 0, fill), new_out)
    return lambda sizes, x, index, pairs, starts: take(sizes, x, index)


def prepare_reduce_rows(
    source: Tensor, index: Tensor, pairs: Tensor, starts: Tensor, op: Op
) -> MoveRows:
    dtype, shape = source.dtype, (starts.shape[0] - 2, *source.shape[index.ndim :])
    new_out = allocator(source, shape, dtype)
    if 0 in (*shape, *index.shape):
        return lambda sizes, *_: new_out(sizes).zero_()
    if dtype.is_complex:
        return by_parts(prepare_reduce_rows, source, index, pairs, starts, op)
    if is_summed_as_copy(dtype):
        return in_float32(prepare_reduce_rows, source, index, pairs, starts, op)

    rows, dims = list(range(index.ndim)), list(range(index.ndim, source.ndim))
    row_stride = min((source.stride(dim) for dim in rows if source.shape[dim] > 1), default=0)
    columns, adjacent = columns_by_stride(source, dims, row_stride)
    matrix = Matrix.of(source.shape, source.stride(), rows, columns)
    out = Matrix.of(shape, contiguous_strides(shape), [0], [d + 1 - index.ndim for d in columns])
    lines, width = Lines(1, index.numel(), shape[0]), math.prod(shape[1:])
    fills = not is_sparse(lines)
    job = Reduction(lines, width, adjacent, matrix, out, out, FOLDS[op], fills=fills)
    reduce = prepare_reduce(source, job)

    def run(sizes: Sizes, source: Tensor, index: Tensor, pairs: Tensor, starts: Tensor) -> Tensor:
        out = new_out(sizes) if fills else new_out(sizes).zero_()
        reduce(sizes, source, pairs, starts, None, out)
        return out

    return run
