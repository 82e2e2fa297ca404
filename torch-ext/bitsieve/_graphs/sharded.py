"""The form that an `Edges` takes for DTensors."""

from __future__ import annotations

from typing import Any, Callable

import torch
from torch import Tensor

from .._checks import values
from .._checks.indexing import Op
from .._indexing.sharded import ShardedIndex
from .._runtime.sharding import Carried, check_alike, on_shards


class ShardedEdges:
    """Each rank sorts all the edges, and works on its own columns of the rows."""

    def __init__(self, sort: Callable[..., Any], ends: tuple[Any, ...], size: Any) -> None:
        check_alike(ends)
        self._whole = sort(tuple(end.full_tensor() for end in ends), size)
        self._kind, self._mesh = type(ends[0]), ends[0].device_mesh

    @property
    def senders(self) -> ShardedIndex:
        return ShardedIndex(self._whole.senders, self._kind, self._mesh, ndim=1)

    @property
    def receivers(self) -> ShardedIndex:
        return ShardedIndex(self._whole.receivers, self._kind, self._mesh, ndim=1)

    def aggregate(self, x: Tensor, weights: Tensor | None, op: Op) -> Tensor:
        values.tensor("x", x)
        if weights is not None:
            values.tensor("weights", weights)
        own = () if weights is None else weights.shape
        columns: list[Carried] = [
            (dim, dim if dim < len(own) and own[dim] != 1 else None, dim)
            for dim in range(1, x.ndim)
        ]
        return on_shards(lambda *data: self._whole.aggregate(*data, op), (x, weights), columns)

    def dot(self, a: Tensor, b: Tensor) -> Tensor:
        values.tensor("a", a)
        values.tensor("b", b)
        return on_shards(self._whole.dot, (a, b), [(dim,) * 3 for dim in range(1, a.ndim - 1)])

    def _tensors(self) -> tuple[Tensor, ...]:
        return self._whole._tensors()

    def _source_on(self, device: torch.device) -> tuple[Any, ...]:
        *ends, size = self._whole._source_on(self._tensors()[0].device)
        return *(self._kind.from_local(end, self._mesh).to(device) for end in ends), size
