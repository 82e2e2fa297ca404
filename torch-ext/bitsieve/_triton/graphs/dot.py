"""For each edge, products of its two ends' rows, summed over some of their dims.

The dims that are kept are the heads, and those that are summed are each head's channels. Edges come
in order of receiver, so that L1 serves all but the first read of a receiver's row.
"""

from __future__ import annotations

import math
from typing import Any

import torch
import triton.language as tl
from torch import Tensor

from ..._runtime import Run, Sizes, allocator, with_copies
from ..._runtime.devices import caches
from ..._runtime.launch import into, kernel
from ..._symbolic import contiguous_strides
from ..indexing.runs import store_rows
from ..primitives.layout import Dims, dividing_all, known_multiple, narrow, offsets
from ..primitives.matrix import Matrix, at_rows
from ..primitives.payload import in_float32, is_summed_as_copy, rounded, widened
from ..primitives.rows import lanes_up_to, matrix_tiles, row_sums
from .ends import edges_at
from .operands import is_transposed
from .tuning import Aggregation, Dots
from .weights import bind_permute


def prepare_dot(
    a: Tensor,
    b: Tensor,
    ties: Tensor | None,
    neighbours: Tensor,
    pairs: Tensor,
    starts: Tensor,
    back_neighbours: Tensor | None,
    back_pairs: Tensor | None,
    back_starts: Tensor | None,
    kept: Dims,
    is_wide: bool,
) -> Run[..., Tensor]:
    """The result is `[E, *kept]`, a shape that weights can have.

    A row is summed over each dim that is 1 in `kept`, or is past its end. If the result `is_wide`,
    it is float32 although the rows have 16 bits. The three `back_` lists are only for derivatives.
    """
    arguments = a, b, ties, neighbours, pairs, starts, None, None, None, kept, is_wide
    (n,) = neighbours.shape
    new_out = allocator(a, (n, *kept), torch.float32 if is_wide else a.dtype)
    if 0 in (n, *a.shape, *b.shape):
        return lambda sizes, *_: new_out(sizes).zero_()
    if is_summed_as_copy(a.dtype):
        return in_float32(prepare_dot, *arguments)
    for place, rows in enumerate((a, b)):
        if is_transposed(rows):
            return with_copies(prepare_dot, [place], arguments)

    head_dims = [dim for dim, size in enumerate(kept, start=1) if size > 1]
    channel_dims = [dim for dim in range(1, a.ndim) if dim not in head_dims]
    heads, channels = (math.prod(a.shape[d] for d in dims) for dims in (head_dims, channel_dims))
    a_matrix, b_matrix, bits = (
        Matrix.of(a.shape, strides, [0], head_dims + channel_dims)
        for strides in (a.stride(), b.stride(), contiguous_strides(a.shape))
    )
    channel_lanes = lanes_up_to(Dots.MOST_CHANNELS, channels)
    head_lanes = lanes_up_to(Dots.MOST_COLUMNS // channel_lanes, heads)
    if by_panels := _needs_panels(a, heads, channels):
        head_lanes = 2 if channels * a.itemsize < Aggregation.PANEL_BYTES else 1
    edges, has_gaps = Dots.TILE // (head_lanes * channel_lanes), channels != channel_lanes
    factor = min(a_matrix.factor, b_matrix.factor)
    launch = _dot.bind(
        matrix_tiles(n, heads, edges, head_lanes),
        n=n,
        size=b.shape[0],
        heads=heads,
        channels=channels,
        width=heads * channels,
        a_rows=a_matrix.row_layout,
        a_columns=a_matrix.column_layout,
        b_rows=b_matrix.row_layout,
        b_columns=b_matrix.column_layout,
        bit_columns=None if ties is None else bits.column_layout,
        FACTOR=dividing_all(factor, channels) if has_gaps else factor,
        OUT_FACTOR=dividing_all(8, heads),
        BY_PANELS=by_panels,
        EDGES=edges,
        HEADS=head_lanes,
        CHANNELS=channel_lanes,
    )
    multiply = into(launch, new_out)
    if not by_panels:
        return lambda sizes, *tensors: multiply(sizes, *tensors[:5])
    unsort = bind_permute(a.new_empty((n, heads)), sorts=False)

    def run(sizes: Sizes, *tensors: Any) -> Tensor:
        in_order, pairs = multiply(sizes, *tensors[:5]), tensors[4]
        unsort(sizes, out := new_out(sizes), pairs, in_order)
        return out

    return run


def _needs_panels(a: Tensor, heads: int, channels: int) -> bool:
    """Whether rows overflow L2, and can be cut into several panels of one or two heads each."""
    head_bytes, panel = channels * a.itemsize, Aggregation.PANEL_BYTES
    is_large = a.shape[0] * heads * head_bytes > caches(a).of_l2(Dots.RESIDENT_L2)
    return is_large and heads > 1 and 2 * head_bytes >= panel and heads * head_bytes >= 2 * panel


@kernel(pointers=6, unspecialized="n size heads channels width")
def _dot(
    a_ptr: tl.tensor,
    b_ptr: tl.tensor,
    ties_ptr: tl.tensor,
    neighbours_ptr: tl.tensor,
    pairs_ptr: tl.tensor,
    out_ptr: tl.tensor,
    n: tl.tensor,
    size: tl.tensor,
    heads: tl.tensor,
    channels: tl.tensor,
    width: tl.tensor,
    a_rows: tl.tuple,
    a_columns: tl.tuple,
    b_rows: tl.tuple,
    b_columns: tl.tuple,
    bit_columns: tl.tuple,
    FACTOR: tl.constexpr,
    OUT_FACTOR: tl.constexpr,
    BY_PANELS: tl.constexpr,
    EDGES: tl.constexpr,
    HEADS: tl.constexpr,
    CHANNELS: tl.constexpr,
) -> None:
    """Compute `HEADS` heads of `EDGES` edges, adding `CHANNELS` channels at a time.

    A vector is `FACTOR` neighbouring columns. It may span several heads only if each head has
    exactly `CHANNELS` channels. With `BY_PANELS`, programs go through all edges before the next
    heads, and the result is `[heads, E]` in sorted order.
    """
    if BY_PANELS:
        down = tl.cdiv(n, EDGES)
        top, left = tl.program_id(0) % down, tl.program_id(0) // down
    else:
        across = tl.cdiv(heads, HEADS)
        top, left = tl.program_id(0) // across, tl.program_id(0) % across
    position = top.to(tl.int64) * EDGES + tl.arange(0, EDGES)
    edge, sender, receiver = edges_at(neighbours_ptr, pairs_ptr, position, n)
    is_kept, lane = (receiver < size)[None, :], tl.arange(0, HEADS * CHANNELS)
    vector, in_vector = known_multiple(lane, FACTOR), (lane % FACTOR)[:, None]
    first_head = narrow(left, width) * HEADS
    head = first_head + vector // CHANNELS
    a_ptr += in_vector + at_rows(sender, a_rows, FACTOR)
    b_ptr += in_vector + at_rows(receiver, b_rows, FACTOR)

    total, done = widened(tl.zeros(a_ptr.shape, a_ptr.dtype.element_ty)), 0
    while done < channels:
        channel = done + vector % CHANNELS
        column = head * channels + channel
        wanted = ((head < heads) & (channel < channels))[:, None] & is_kept
        a = tl.load(a_ptr + known_multiple(offsets(column, a_columns), FACTOR)[:, None], wanted, 0)
        b = tl.load(b_ptr + known_multiple(offsets(column, b_columns), FACTOR)[:, None], wanted, 0)
        a, b = widened(a), widened(b)
        if ties_ptr is not None:
            bit = offsets(column + lane % FACTOR, bit_columns)[:, None]
            words = tl.cdiv(width, 32)
            word = tl.load(ties_ptr + bit // 32 + at_rows(edge, (words,), 1), wanted, 0)
            is_tied = word >> (bit % 32).to(tl.int32) & 1 != 0
            a, b = tl.where(is_tied, a, 0), tl.where(is_tied, b, 0)
        total = tl.fma(a, b, total) if total.dtype.is_floating() else total + a * b
        done += CHANNELS

    sums = row_sums(total.trans().reshape(EDGES * HEADS, CHANNELS)).reshape(EDGES, HEADS).trans()
    head, sums = first_head + tl.arange(0, HEADS), rounded(sums, out_ptr)
    if BY_PANELS:
        out_ptr += head.to(tl.int64)[:, None] * n + position[None, :]
        tl.store(out_ptr, sums, (head < heads)[:, None] & (position < n)[None, :])
    else:
        store_rows(out_ptr, sums, edge, position < n, head, heads, (heads,), (1,), OUT_FACTOR)
