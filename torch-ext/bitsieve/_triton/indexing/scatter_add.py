"""The transpose of gather: sum values into the positions that their indices name."""

from __future__ import annotations

import math

import torch
from torch import Tensor

from ..._runtime import Run, allocator
from ..._runtime.devices import contiguous_strides
from ..primitives.layout import Dims
from ..primitives.payload import by_parts, in_float32, sum_dtype
from ..tuning import SortedRuns
from . import atomics, sorted_runs
from .walk import Geometry


def prepare_scatter_add(values: Tensor, index: Tensor, dim: int, shape: Dims) -> Run:
    """Sums are at least float32 until they are complete. An index out of range adds nothing."""
    dtype, elements = values.dtype, math.prod(shape)
    if dtype.is_complex:
        return by_parts(prepare_scatter_add, values, index, dim, shape)
    if dtype.itemsize == 1:
        return in_float32(prepare_scatter_add, dtype, dim, shape)
    if elements == 0 or index.numel() == 0:
        new_out = allocator(values, shape, dtype)
        return lambda *_: new_out().zero_()

    geometry = Geometry(shape, contiguous_strides(shape), sum_dtype(dtype).itemsize, dim, index)
    taken = geometry.index_shape[dim]
    if taken == 1:
        return atomics.prepare_place(values, geometry, shape)

    # Sorting costs by the row of indices; a buffer of wider sums costs by the element.
    rows = geometry.rows()
    few_rows = rows.walk.n * SortedRuns.SPARSITY <= max(elements, index.numel())
    if torch.are_deterministic_algorithms_enabled():
        if few_rows or dtype is torch.float64 or taken > atomics.MAX_FIXED_POINT_ADDENDS:
            return sorted_runs.prepare_add(values, rows, shape)
        return atomics.prepare_add_in_fixed_point(values, geometry, shape)
    if few_rows and dtype.itemsize == 2 and elements >= SortedRuns.MIN_ELEMENTS:
        return sorted_runs.prepare_add(values, rows, shape)
    return atomics.prepare_add(values, index, geometry, shape)
