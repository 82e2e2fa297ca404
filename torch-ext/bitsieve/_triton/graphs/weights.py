"""Putting the weights in the order of the sorted edges, for a kernel that reads them many times."""

from __future__ import annotations

import math
from typing import Any

import triton.language as tl
from torch import Tensor

from ..._runtime import Run, allocator
from ..._runtime.launch import into, kernel
from ..._symbolic import Outline, contiguous_strides
from ..primitives.layout import dividing_all, narrow
from ..primitives.matrix import at_columns, at_rows
from ..primitives.payload import sum_dtype, widened
from ..primitives.rows import lanes_up_to, matrix_tiles
from .operands import rows_of
from .tuning import Aggregation


def prepare_sort_weights(weights: Tensor, by_head: bool) -> tuple[Any, Run[[Tensor, Tensor], Tensor]]:
    """Return an outline of the result, and `run(sizes, weights, pairs)`.

    `by_head`, each head's weights lie together, for panels that each read only their own.
    """
    (n, *row), matrix, dtype = weights.shape, rows_of(weights), sum_dtype(weights.dtype)
    heads = math.prod(row)
    edge_stride, head_stride = (1, n) if by_head else (heads, 1)
    columns = lanes_up_to(Aggregation.SORT_TILE, heads)
    launch = _sort_weights.bind(
        matrix_tiles(n, heads, Aggregation.SORT_TILE // columns, columns),
        n=n,
        heads=heads,
        weight_rows=matrix.row_layout,
        weight_columns=matrix.column_layout,
        FACTOR=matrix.factor,
        BY_HEAD=by_head,
        EDGES=Aggregation.SORT_TILE // columns,
        HEADS=columns,
    )
    strides = edge_stride, *(head_stride * step for step in contiguous_strides(row))
    outline = Outline(tuple(weights.shape), strides, dtype, weights.device)
    return outline, into(launch, allocator(weights, (n * heads,), dtype))


@kernel(pointers=3, unspecialized="n heads")
def _sort_weights(
    weights_ptr: tl.tensor,
    pairs_ptr: tl.tensor,
    out_ptr: tl.tensor,
    n: tl.tensor,
    heads: tl.tensor,
    weight_rows: tl.tuple,
    weight_columns: tl.tuple,
    FACTOR: tl.constexpr,
    BY_HEAD: tl.constexpr,
    EDGES: tl.constexpr,
    HEADS: tl.constexpr,
) -> None:
    across = tl.cdiv(heads, HEADS)
    position = (tl.program_id(0) // across).to(tl.int64) * EDGES + tl.arange(0, EDGES)
    head = narrow(tl.program_id(0) % across, heads) * HEADS + tl.arange(0, HEADS)
    edge = tl.load(pairs_ptr + 2 * tl.minimum(position, n - 1) + 1)
    weights_ptr, is_head = at_columns(weights_ptr, head, heads, weight_columns, FACTOR)
    weight = widened(tl.load(weights_ptr + at_rows(edge, weight_rows, FACTOR), is_head))
    if BY_HEAD:
        out_ptr += head.to(tl.int64)[:, None] * n + position[None, :]
    else:
        out_ptr += head[:, None] + at_rows(position, (heads,), FACTOR)
    tl.store(out_ptr, weight, is_head & (position < n)[None, :])
