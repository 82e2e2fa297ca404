"""What an `Index` does: sort once, then move rows in either direction."""

from __future__ import annotations

import math

import torch
from torch import Tensor

from ..._checks.indexing import spread
from ..._checks.values import Scalar
from ..._runtime import Run, allocator
from ..._runtime.devices import contiguous_strides
from ..primitives.layout import layout_of
from ..primitives.matrix import Matrix, columns_by_stride
from ..primitives.payload import by_parts, complex_fill, in_float32, is_summed_as_copy
from .gather import prepare_gather
from .gather_rows import bind_rows_in_order
from .sort import Lines, position_dtype, prepare_sort
from .sorted_runs import Reduction, is_sparse, prepare_reduce


def prepare_sort_index(index: Tensor, size: int) -> Run:
    if index.numel() == 0:
        dtype = position_dtype(0, size)
        new_pairs, new_starts = (allocator(index, shape, dtype) for shape in ((0, 2), (size + 2,)))
        return lambda _: (new_pairs(), new_starts().zero_())
    return prepare_sort(index, layout_of(index), Lines(1, index.numel(), size))


def prepare_take_rows(x: Tensor, index: Tensor, pairs: Tensor, starts: Tensor, fill: Scalar) -> Run:
    if x.dtype is torch.complex128:
        return by_parts(prepare_take_rows, x, index, pairs, starts, complex_fill(fill))
    row, new_out = x.shape[1:], allocator(x, (*index.shape, *x.shape[1:]), x.dtype)
    if 0 in (*index.shape, *row):
        return lambda *_: new_out()
    by_rows = spread(x, 0, index.view(-1))
    if in_order := bind_rows_in_order(x, by_rows, fill):
        take = in_order.into(new_out)
        return lambda x, index, pairs, starts: take(x, pairs)
    gather = prepare_gather(x, by_rows, 0, fill)
    return lambda x, index, *_: gather(x, index, new_out())


def prepare_reduce_rows(
    source: Tensor, index: Tensor, pairs: Tensor, starts: Tensor, op: str
) -> Run:
    dtype, shape = source.dtype, (len(starts) - 2, *source.shape[index.ndim :])
    new_out = allocator(source, shape, dtype)
    if 0 in (*shape, *index.shape):
        return lambda *_: new_out().zero_()
    if dtype.is_complex:
        return by_parts(prepare_reduce_rows, source, index, pairs, starts, op)
    if is_summed_as_copy(dtype):
        return in_float32(prepare_reduce_rows, dtype, op)

    rows, dims = list(range(index.ndim)), list(range(index.ndim, source.ndim))
    row_stride = min((source.stride(dim) for dim in rows if source.shape[dim] > 1), default=0)
    columns, adjacent = columns_by_stride(source, dims, row_stride)
    matrix = Matrix.of(source.shape, source.stride(), rows, columns)
    out = Matrix.of(shape, contiguous_strides(shape), [0], [d + 1 - index.ndim for d in columns])
    lines, width = Lines(1, index.numel(), shape[0]), math.prod(shape[1:])
    fills = not is_sparse(lines)
    job = Reduction(lines, width, adjacent, matrix, out, out, op, fills=fills)
    reduce = prepare_reduce(source, job)

    def run(source: Tensor, index: Tensor, *lists: Tensor) -> Tensor:
        reduce(source, *lists, None, out := new_out() if fills else new_out().zero_())
        return out

    return run
