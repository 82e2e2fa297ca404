"""How selection by index works on DTensors.

The first four functions are rules for `carrying`. Each lists the ways in which a call can stay
sharded. A way gives the sharded dim of each operand and then of the result, with None for an
operand that every rank needs whole.
"""

from __future__ import annotations

from typing import Any, Callable

import torch
from torch import Tensor

from .._checks import indexing as checks
from .._checks import values
from .._checks.indexing import IndexOp
from .._runtime.sharding import Carried, on_shards


def gather(input: Tensor, index: Tensor, dim: int, *_: Any) -> list[Carried]:
    """The index may also be sharded along `dim` itself, if each rank has all of the input."""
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


def sharded_index(read: Callable[..., Any], tensors: tuple[Any, ...], size: Any) -> ShardedIndex:
    """Gather a DTensor index, or DTensor offsets, and `read` the whole of it on each rank."""
    (given,) = tensors
    whole = read((given.full_tensor(),), size)
    return ShardedIndex(whole, type(given), given.device_mesh, given.ndim)


class ShardedIndex:
    """The form that an `Index` takes for a DTensor.

    Each rank sorts the whole index, and works on its own columns of the rows. `kind` is the DTensor
    class, and `ndim` is the index's number of dims.
    """

    def __init__(self, whole: Any, kind: Any, mesh: Any, ndim: int) -> None:
        self._whole, self._kind, self._mesh, self._ndim = whole, kind, mesh, ndim

    @property
    def counts(self) -> Tensor:
        return self._kind.from_local(self._whole.counts, self._mesh)

    def take(self, x: Tensor, **options: Any) -> Tensor:
        values.tensor("x", x)
        columns = [(dim, dim - 1 + self._ndim) for dim in range(1, x.ndim)]
        return on_shards(lambda x: self._whole.take(x, **options), (x,), columns)

    def reduce(self, source: Tensor, op: IndexOp) -> Tensor:
        return self._by_target(lambda source: self._whole.reduce(source, op), source)

    def softmax(self, scores: Tensor) -> Tensor:
        values.tensor("scores", scores)
        columns = [(dim, dim) for dim in range(self._ndim, scores.ndim)]
        return on_shards(self._whole.softmax, (scores,), columns)

    def _first_extremes(self, source: Tensor, *options: Any) -> tuple[Tensor, Tensor]:
        return self._by_target(lambda source: self._whole._first_extremes(source, *options), source)

    def _by_target(self, function: Callable[[Tensor], Any], source: Tensor) -> Any:
        values.tensor("source", source)
        columns = [(dim, dim + 1 - self._ndim) for dim in range(self._ndim, source.ndim)]
        return on_shards(function, (source,), columns)

    def _tensors(self) -> tuple[Tensor, ...]:
        return self._whole._tensors()

    def _source_on(self, device: torch.device) -> tuple[Tensor, int]:
        index, size = self._whole._source_on(self._tensors()[0].device)
        return self._kind.from_local(index, self._mesh).to(device), size
