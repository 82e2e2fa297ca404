"""The transpose of gather: sum values into the positions that their indices name."""

from __future__ import annotations

import math
from collections.abc import Sequence

import torch
from torch import Tensor

from .. import tuning
from ..primitives.payload import by_parts, sum_dtype
from . import atomics, sorted_runs
from .walk import Geometry


def scatter_add(values: Tensor, dim: int, index: Tensor, shape: Sequence[int]) -> Tensor:
    """Sums are at least float32 until they are complete. An index out of range adds nothing."""
    dtype, elements = values.dtype, math.prod(shape)
    if dtype.is_complex:
        return by_parts(lambda values: scatter_add(values, dim, index, shape), values)
    if dtype.itemsize == 1:  # not every GPU converts float8
        return scatter_add(values.float(), dim, index, shape).to(dtype)
    if elements == 0 or index.numel() == 0:
        return values.new_zeros(shape)

    values, sizes = values.resolve_neg(), tuple(shape) or (1,)
    strides = tuple(math.prod(sizes[after:]) for after in range(1, len(sizes) + 1))
    index_dims = index.shape or (1,), index.stride() or (1,)
    geometry = Geometry(sizes, strides, sum_dtype(dtype).itemsize, dim, *index_dims)
    taken = geometry.index_shape[dim]
    if taken == 1:
        return atomics.place(values, index, geometry).view(shape)

    # Sorting costs by the row of indices; a buffer of wider sums costs by the element.
    rows = geometry.rows()
    few_rows = rows[0].n * tuning.SORTED_SPARSITY <= max(elements, index.numel())
    if torch.are_deterministic_algorithms_enabled():
        sorts = few_rows or dtype is torch.float64 or taken > atomics.MAX_FIXED_POINT_ADDENDS
        add = atomics.add_in_fixed_point
    else:
        sorts = few_rows and dtype.itemsize == 2 and elements >= tuning.SORTED_MIN_ELEMENTS
        add = atomics.add
    sums = sorted_runs.add(values, index, sizes, *rows) if sorts else add(values, index, geometry)
    return sums.view(shape)
