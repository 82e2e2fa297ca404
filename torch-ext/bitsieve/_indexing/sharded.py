"""The dims that selection by index carries along, and what an `Index` is for a DTensor."""

from __future__ import annotations

from typing import Any, Callable

import torch
from torch import Tensor

from .._checks import indexing as checks
from .._checks import values
from .._checks.indexing import Op
from .._runtime.sharding import Carried, on_shards


def gather(input: Tensor, index: Tensor, dim: int, *_: Any) -> list[Carried]:
    """Along `dim` itself, the index may be split too, if each rank has all of the input."""
    dim = checks.dim_of(input, dim)
    return [(None if d == dim else d, d, d) for d in range(input.ndim)]


def index_select(input: Tensor, index: Tensor, dim: int, *_: Any) -> list[Carried]:
    dim = checks.dim_of(input, dim)
    return [(None, 0, d) if d == dim else (d, None, d) for d in range(input.ndim)]


def scatter_add(input: Tensor, src: Tensor, index: Tensor, dim: int) -> list[Carried]:
    dim = checks.dim_of(input, dim)
    return [(d, d, d, d) for d in range(input.ndim) if d != dim]


def index_add(input: Tensor, source: Tensor, index: Tensor, dim: int, _: Any) -> list[Carried]:
    dim = checks.dim_of(input, dim)
    return [(d, d, None, d) for d in range(input.ndim) if d != dim]


class ShardedIndex:
    """Each rank sorts the whole index, and moves its own columns of the rows."""

    def __init__(self, sort: Callable[..., Any], tensors: tuple[Any], size: tuple[int]) -> None:
        (index,) = tensors
        self._whole = sort((index.full_tensor(),), size)
        self._kind, self._mesh, self._ndim = type(index), index.device_mesh, index.ndim

    @property
    def counts(self) -> Tensor:
        return self._kind.from_local(self._whole.counts, self._mesh)

    def take(self, x: Tensor, **options: Any) -> Tensor:
        values.tensor("x", x)
        columns = [(dim, dim - 1 + self._ndim) for dim in range(1, x.ndim)]
        return on_shards(lambda x: self._whole.take(x, **options), (x,), columns)

    def reduce(self, source: Tensor, op: Op) -> Tensor:
        values.tensor("source", source)
        columns = [(dim, dim + 1 - self._ndim) for dim in range(self._ndim, source.ndim)]
        return on_shards(lambda source: self._whole.reduce(source, op), (source,), columns)

    def _tensors(self) -> tuple[Tensor, ...]:
        return self._whole._tensors()

    def _source_on(self, device: torch.device) -> tuple[Tensor, int]:
        index, size = self._whole._source_on(self._tensors()[0].device)
        return self._kind.from_local(index, self._mesh).to(device), size
