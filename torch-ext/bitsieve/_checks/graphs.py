"""What an `Edges` and its methods accept."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Union

import torch
from torch import Tensor

from . import indexing, values
from .sizes import holds, match, surely

# One number of nodes, or the senders' and the receivers'.
Size = Union[int, Sequence[int]]


def node_counts(size: Size) -> tuple[int, int]:
    if not isinstance(size, (tuple, list)):
        return values.size(size), values.size(size)
    if len(size) != 2:
        raise ValueError(f"size must be one number or two, got {len(size)}")
    return values.size(size[0]), values.size(size[1])


def ends(senders: Tensor, receivers: Tensor) -> None:
    values.tensor("senders", senders)
    values.tensor("receivers", receivers, senders)
    indexing.integers(senders, "senders")
    indexing.integers(receivers, "receivers")
    if senders.ndim != 1 or not match(receivers.shape, senders.shape):
        raise RuntimeError(
            f"senders and receivers must be vectors of one length, "
            f"got shapes {list(senders.shape)} and {list(receivers.shape)}"
        )


def aggregate(x: Tensor, weights: Tensor | None, end: Tensor, senders: int, op: str) -> None:
    """`end` is any vector with an element for each edge, here and below."""
    indexing.row_for_each("x", x, end, senders, "senders")
    indexing.reduction(x.dtype, op, indexing.OPS)
    if weights is None:
        return
    values.tensor("weights", weights, end)
    if not (weights.dtype is torch.float32 and x.dtype in (torch.float16, torch.bfloat16)):
        values.same_dtype("weights", weights, x)
    full, dims = (end.shape[0], *x.shape[1:]), zip(weights.shape[1:], x.shape[1:])
    if not (
        weights.ndim <= x.ndim
        and match(weights.shape[:1], full[:1])
        and all(surely(given == 1) or holds(given == wanted) for given, wanted in dims)
    ):
        raise RuntimeError(
            f"weights must have the first dims of {list(full)}, of which any but the edges' "
            f"may be 1, got {list(weights.shape)}"
        )


def dot(a: Tensor, b: Tensor, end: Tensor, senders: int, receivers: int) -> None:
    indexing.row_for_each("a", a, end, senders, "senders")
    indexing.row_for_each("b", b, end, receivers, "receivers")
    values.same_dtype("b", b, a)
    indexing.summable(a.dtype)
    if a.ndim < 2 or not match(b.shape[1:], a.shape[1:]):
        raise RuntimeError(
            f"a and b must have rows of one shape, with at least one dim, "
            f"got {list(a.shape)} and {list(b.shape)}"
        )
