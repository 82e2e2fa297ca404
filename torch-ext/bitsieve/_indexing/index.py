"""Selection by an index that is used many times."""

from __future__ import annotations

import torch
from torch import Tensor

from .. import reference
from .._checks import indexing as checks
from .._checks.devices import moved
from .._checks.indexing import Op
from .._checks.values import Scalar
from .._runtime import Route, Run, entry
from .._runtime.selector import Selector
from . import sorted_operators as ops
from .sharded import ShardedIndex


class SortedIndex:
    """What an `Index` is on a GPU: a copy of the index, and the results of sorting it."""

    def __init__(self, index: Tensor, pairs: Tensor, starts: Tensor) -> None:
        self._lists = index, pairs, starts

    @property
    def counts(self) -> Tensor:
        return ops.counts(self._lists[2])

    def take(self, x: Tensor, *, fill_value: Scalar) -> Tensor:
        return _take((x, *self._lists), (fill_value,))

    def reduce(self, source: Tensor, op: Op) -> Tensor:
        return _reduce((source, *self._lists), (op,))

    def _tensors(self) -> tuple[Tensor, ...]:
        return self._lists

    def _source_on(self, device: torch.device) -> tuple[Tensor, int]:
        index, _, starts = self._lists
        return moved(index, device), starts.shape[0] - 2


def _prepare_sort(route: Route, index: Tensor, size: int) -> Run[[Tensor], SortedIndex]:
    sort = ops.sort_index.bind(route, index, checks.groups(index, size))
    return lambda sizes, index: SortedIndex(
        index.clone(memory_format=torch.contiguous_format), *sort(sizes, index)
    )


def _prepare_take(
    route: Route, x: Tensor, index: Tensor, pairs: Tensor, starts: Tensor, fill: Scalar
) -> Run[[Tensor, Tensor, Tensor, Tensor], Tensor]:
    fill = checks.take(x, index, starts.shape[0] - 2, fill)
    return ops.take_rows.bind(route, x, index, pairs, starts, fill)


def _prepare_reduce(
    route: Route, source: Tensor, index: Tensor, pairs: Tensor, starts: Tensor, op: Op
) -> Run[[Tensor, Tensor, Tensor, Tensor], Tensor]:
    checks.reduce(source, index, op)
    return ops.reduce_rows.bind(route, source, index, pairs, starts, op)


_sort = entry(_prepare_sort, reference.Index, sizes="size", sharded=ShardedIndex)
_take, _reduce = entry(_prepare_take), entry(_prepare_reduce)


class Index(Selector):
    """An int32 or int64 index of `size` targets, sorted once and ready for any number of tensors.

    Changing the index afterwards has no effect. An entry outside `[0, size)` is dropped. Nothing
    waits for the GPU, and results and gradients have the same bits every time.
    """

    _stored_as, _read = "_index", _sort
    _kernels_form, _reference_form = SortedIndex, reference.Index

    def __init__(self, index: Tensor, size: int) -> None:
        super().__init__(index, size)

    @property
    def counts(self) -> Tensor:
        """How often each target occurs: int64 `[size]`."""
        return self._at_home().counts

    def take(self, x: Tensor, *, fill_value: Scalar = 0) -> Tensor:
        """Return `x[index]`, with `fill_value` in the rows of dropped entries."""
        return self._at_home().take(x, fill_value=fill_value)

    def reduce(self, source: Tensor, op: Op = "sum") -> Tensor:
        """Reduce each target's rows by "sum", "mean", "amax" or "amin". With no rows, it gets 0.

        `source` has a row for each entry: `[*index.shape, ...]` gives `[size, ...]`.
        """
        return self._at_home().reduce(source, op)
