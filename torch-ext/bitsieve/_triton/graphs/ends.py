"""From the two vectors of nodes to the sorted lists that the other kernels read.

Edges are sorted by one end, the "near" one, as an index is. That is the receiver, or for a gradient
the sender. `neighbours` holds the other, "far" end of the edge at each sorted position, so that
finding its row takes one look-up and not two.
"""

from __future__ import annotations

import triton
import triton.language as tl
from torch import Tensor

from ..._runtime import Run, Sizes, allocator
from ..._runtime.launch import into, kernel
from ..indexing import position_dtype, prepare_sort_index
from ..indexing.walk import load_index
from ..primitives.layout import first_position
from ..primitives.rows import tiles
from .tuning import Ends


def prepare_keep_edges(
    senders: Tensor, receivers: Tensor, size: tuple[int, int]
) -> Run[[Tensor, Tensor], tuple[Tensor, Tensor]]:
    """The `run` copies both ends. An edge with either end out of range gets -1 in both."""
    (n,) = senders.shape
    new_senders, new_receivers = (allocator(senders, (n,), position_dtype(0, s)) for s in size)
    if n == 0:
        return lambda sizes, *_: (new_senders(sizes), new_receivers(sizes))
    keep = _keep_edges.bind(
        tiles(n, Ends.TILE),
        n=n,
        senders_size=size[0],
        receivers_size=size[1],
        senders_stride=senders.stride(0),
        receivers_stride=receivers.stride(0),
        TILE=Ends.TILE,
    )

    def run(sizes: Sizes, senders: Tensor, receivers: Tensor) -> tuple[Tensor, Tensor]:
        ends = new_senders(sizes), new_receivers(sizes)
        keep(sizes, senders, receivers, *ends)
        return ends

    return run


def prepare_sort_edges(
    near: Tensor, far: Tensor, size: int
) -> Run[[Tensor, Tensor], tuple[Tensor, Tensor, Tensor]]:
    """The `run` gives the neighbours, the pairs and the starts. `size` counts the near nodes."""
    (n,) = near.shape
    sort = prepare_sort_index(near, size)
    new_neighbours = allocator(far, (n,), far.dtype)
    if n == 0:
        return lambda sizes, near, far: (new_neighbours(sizes), *sort(sizes, near))
    list_neighbours = into(
        _list_neighbours.bind(tiles(n, Ends.TILE), n=n, TILE=Ends.TILE), new_neighbours
    )

    def run(sizes: Sizes, near: Tensor, far: Tensor) -> tuple[Tensor, Tensor, Tensor]:
        pairs, starts = sort(sizes, near)
        return list_neighbours(sizes, far, pairs), pairs, starts

    return run


@kernel(pointers=4, unspecialized="n senders_size receivers_size")
def _keep_edges(
    senders_ptr: tl.tensor,
    receivers_ptr: tl.tensor,
    kept_senders_ptr: tl.tensor,
    kept_receivers_ptr: tl.tensor,
    n: tl.tensor,
    senders_size: tl.tensor,
    receivers_size: tl.tensor,
    senders_stride: tl.tensor,
    receivers_stride: tl.tensor,
    TILE: tl.constexpr,
) -> None:
    edge = first_position(TILE) + tl.arange(0, TILE)
    exists = edge < n
    sender, is_sent = load_index(senders_ptr + edge * senders_stride, exists, senders_size)
    receiver, arrives = load_index(receivers_ptr + edge * receivers_stride, exists, receivers_size)
    tl.store(kept_senders_ptr + edge, tl.where(is_sent & arrives, sender, -1), exists)
    tl.store(kept_receivers_ptr + edge, tl.where(is_sent & arrives, receiver, -1), exists)


@kernel(pointers=3, unspecialized="n")
def _list_neighbours(
    far_ptr: tl.tensor,
    pairs_ptr: tl.tensor,
    neighbours_ptr: tl.tensor,
    n: tl.tensor,
    TILE: tl.constexpr,
) -> None:
    position = first_position(TILE) + tl.arange(0, TILE)
    edge = tl.load(pairs_ptr + 2 * position + 1, position < n, 0)
    tl.store(neighbours_ptr + position, tl.load(far_ptr + edge), position < n)


@triton.jit
def edges_at(
    neighbours_ptr: tl.tensor, pairs_ptr: tl.tensor, position: tl.tensor, n: tl.tensor
) -> tl.tuple:
    """Return the edge at each sorted position, its far end and its near end.

    A position past the end gives the last edge again, so the loads need no mask.
    """
    position = tl.minimum(position, n - 1)
    edge, near = tl.load(pairs_ptr + 2 * position + 1), tl.load(pairs_ptr + 2 * position)
    return edge, tl.load(neighbours_ptr + position), near
