"""Moving a few numbers for each edge between the edges' own order and the sorted one.

Some kernels go through the sorted edges once for each panel of columns. In the edges' own order,
each number would cost a whole sector of memory on every pass. The sorted copy is `[heads, E]`, so
that a panel reads only the numbers of its own heads.
"""

from __future__ import annotations

import math
from typing import Any

import triton.language as tl
from torch import Tensor

from ..._runtime import Run, allocator
from ..._runtime.launch import Launch, kernel
from ..._symbolic import Outline, contiguous_strides
from ..primitives.layout import narrow
from ..primitives.matrix import at_columns, at_rows
from ..primitives.payload import sum_dtype, widened
from ..primitives.rows import lanes_up_to, matrix_tiles
from .operands import rows_of
from .tuning import SortedWeights


def prepare_sort_weights(weights: Tensor) -> tuple[Any, Run[[Tensor, Tensor], Tensor]]:
    """Return a stand-in for the sorted weights, and `run(sizes, weights, pairs)` to make them.

    They have the dtype of a sum, which is at least 32 bits wide.
    """
    (n, *row), dtype = weights.shape, sum_dtype(weights.dtype)
    permute = bind_permute(weights, sorts=True)
    new_sorted = allocator(weights, (math.prod(row), n), dtype)
    strides = 1, *(n * step for step in contiguous_strides(row))

    def run(sizes: Any, weights: Tensor, pairs: Tensor) -> Tensor:
        permute(sizes, weights, pairs, in_order := new_sorted(sizes))
        return in_order

    return Outline(tuple(weights.shape), strides, dtype, weights.device), run


def bind_permute(by_edge: Tensor, sorts: bool) -> Launch:
    """Return `launch(sizes, by_edge, pairs, in_order)`.

    If it `sorts`, it copies `by_edge` to `in_order`. Otherwise it copies the other way.
    """
    n, heads, matrix = by_edge.shape[0], math.prod(by_edge.shape[1:]), rows_of(by_edge)
    head_lanes = lanes_up_to(SortedWeights.TILE, heads)
    edges = SortedWeights.TILE // head_lanes
    return _permute.bind(
        matrix_tiles(n, heads, edges, head_lanes),
        n=n,
        heads=heads,
        edge_rows=matrix.row_layout,
        edge_columns=matrix.column_layout,
        FACTOR=matrix.factor,
        SORTS=sorts,
        EDGES=edges,
        HEADS=head_lanes,
    )


@kernel(pointers=3, unspecialized="n heads")
def _permute(
    by_edge_ptr: tl.tensor,
    pairs_ptr: tl.tensor,
    in_order_ptr: tl.tensor,
    n: tl.tensor,
    heads: tl.tensor,
    edge_rows: tl.tuple,
    edge_columns: tl.tuple,
    FACTOR: tl.constexpr,
    SORTS: tl.constexpr,
    EDGES: tl.constexpr,
    HEADS: tl.constexpr,
) -> None:
    across = tl.cdiv(heads, HEADS)
    position = (tl.program_id(0) // across).to(tl.int64) * EDGES + tl.arange(0, EDGES)
    head = narrow(tl.program_id(0) % across, heads) * HEADS + tl.arange(0, HEADS)
    edge = tl.load(pairs_ptr + 2 * tl.minimum(position, n - 1) + 1)
    by_edge_ptr, is_head = at_columns(by_edge_ptr, head, heads, edge_columns, FACTOR)
    by_edge_ptr += at_rows(edge, edge_rows, FACTOR)
    in_order_ptr += head.to(tl.int64)[:, None] * n + position[None, :]
    exists = is_head & (position < n)[None, :]
    if SORTS:
        tl.store(in_order_ptr, widened(tl.load(by_edge_ptr, exists)), exists)
    else:
        tl.store(by_edge_ptr, tl.load(in_order_ptr, exists), exists)
