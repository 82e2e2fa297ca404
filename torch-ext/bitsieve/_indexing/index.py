"""Selection by an index that is used many times."""

from __future__ import annotations

from typing import Optional

import torch
from torch import Tensor

from .. import reference
from .._checks import indexing as checks
from .._checks.devices import moved
from .._checks.indexing import IndexOp, Winner
from .._checks.values import Scalar
from .._runtime import Run, Track, entry
from .._runtime.selector import Selector
from .._views import entry_shape, targets_of
from ..reference._sums import index_in_range as reference_in_range
from . import sorted_operators as ops
from .sharded import sharded_index

_ByLists = Run[[Tensor, Optional[Tensor], Tensor, Tensor], Tensor]


class SortedIndex:
    """The form that an `Index` takes on a GPU: the three lists that `sorted_operators` describes.

    Saved files name this module, the class and its attribute.
    """

    def __init__(self, index: Tensor | None, pairs: Tensor, starts: Tensor) -> None:
        self._lists = index, pairs, starts

    @property
    def counts(self) -> Tensor:
        return ops.counts(self._lists[2])

    def take(self, x: Tensor, *, fill_value: Scalar) -> Tensor:
        return _take((x, *self._lists), (fill_value,))

    def reduce(self, source: Tensor, op: IndexOp) -> Tensor:
        return _reduce((source, *self._lists), (op,))

    def softmax(self, scores: Tensor) -> Tensor:
        return _softmax((scores, *self._lists), ())

    def _first_extremes(self, source: Tensor, op: Winner, missing: int) -> tuple[Tensor, Tensor]:
        return _extremes((source, *self._lists), (op, missing))

    def _tensors(self) -> tuple[Tensor, ...]:
        return tuple(x for x in self._lists if x is not None)

    def _source_on(self, device: torch.device) -> tuple[Tensor, int]:
        index, pairs, starts = self._lists
        if index is None:
            return targets_of(moved(starts[:-1], device), pairs.shape[0]), starts.shape[0] - 2
        return moved(index, device), starts.shape[0] - 2


def _prepare_sort(track: Track, index: Tensor, size: int) -> Run[[Tensor], SortedIndex]:
    sort = ops.sort_index.bind(track, index, checks.groups(index, size), False)
    return lambda sizes, index: SortedIndex(
        index.clone(memory_format=torch.contiguous_format), *sort(sizes, index)
    )


def _prepare_in_range(track: Track, index: Tensor, size: int) -> Run[[Tensor], SortedIndex]:
    sort = ops.sort_index.bind(track, index, checks.groups(index, size), True)
    return lambda sizes, index: SortedIndex(index, *sort(sizes, index))


def _prepare_offsets(track: Track, offsets: Tensor, entries: int) -> Run[[Tensor], SortedIndex]:
    read = ops.read_offsets.bind(track, offsets, checks.offsets(offsets, entries))
    return lambda sizes, offsets: SortedIndex(None, *read(sizes, offsets))


def _prepare_take(
    track: Track, x: Tensor, index: Tensor | None, pairs: Tensor, starts: Tensor, fill: Scalar
) -> _ByLists:
    fill = checks.take(x, starts, starts.shape[0] - 2, fill)
    return ops.take_rows.bind(track, x, index, pairs, starts, fill)


def _prepare_reduce(
    track: Track, source: Tensor, index: Tensor | None, pairs: Tensor, starts: Tensor, op: IndexOp
) -> _ByLists:
    checks.reduce(source, starts, entry_shape(index, pairs), op)
    return ops.reduce_rows.bind(track, source, index, pairs, starts, op)


def _prepare_softmax(
    track: Track, scores: Tensor, index: Tensor | None, pairs: Tensor, starts: Tensor
) -> _ByLists:
    checks.softmax(scores, starts, entry_shape(index, pairs))
    return ops.softmax_rows.bind(track, scores, index, pairs, starts)


def _prepare_extremes(
    track: Track,
    source: Tensor,
    index: Tensor | None,
    pairs: Tensor,
    starts: Tensor,
    op: Winner,
    missing: int,
) -> Run[[Tensor, Tensor | None, Tensor, Tensor], tuple[Tensor, Tensor]]:
    checks.first_extremes(source, starts, entry_shape(index, pairs), op)
    return ops.extreme_rows.bind(track, source, index, pairs, starts, op, missing)


_sort = entry(_prepare_sort, reference.Index, sizes="size", sharded=sharded_index)
_sort_in_range = entry(_prepare_in_range, reference_in_range, sizes="size", sharded=sharded_index)
_read_offsets = entry(
    _prepare_offsets, reference.Index.from_offsets, sizes="entries", sharded=sharded_index
)
_take, _reduce, _softmax = entry(_prepare_take), entry(_prepare_reduce), entry(_prepare_softmax)
_extremes = entry(_prepare_extremes, sizes="missing")


class Index(Selector):
    """An index that is sorted once, to gather and reduce the rows of any number of tensors.

    Each element of the index is an entry, and names one of `size` targets. `take` copies each
    target's row to its entries, and `reduce` combines the rows of each target's entries. An entry
    outside `[0, size)` is dropped, so -1 can serve as padding.

    The methods take tensors on the index's device. Nothing waits for the GPU, and results and
    gradients have the same bits every time.

    Args:
        index: an int32 or int64 tensor of any shape. It is copied, so changing it afterwards has no
            effect.
        size: the number of targets.
    """

    _stored_as = "_index"
    _kernels_form, _reference_form = SortedIndex, reference.Index

    def __init__(self, index: Tensor, size: int) -> None:
        super().__init__(_sort((index,), (size,)))

    @classmethod
    def from_offsets(cls, offsets: Tensor, entries: int) -> Index:
        """Make an `Index` in which target t has the entries `offsets[t]:offsets[t + 1]`.

        Nothing is sorted, and the call does not wait for the GPU. Entries before the first offset,
        or from the last one on, are dropped.

        Args:
            offsets: int32 or int64 `[size + 1]`, such as a CSR pointer. Offsets that decrease or
                leave `[0, entries]` are a RuntimeError on the CPU, and a device-side assertion on a
                GPU.
            entries: the number of entries, which is the number of rows that a source must have.

        Returns:
            An `Index` of `size` targets, whose index has the shape `[entries]`.
        """
        return cls._around(_read_offsets((offsets,), (entries,)))

    @property
    def counts(self) -> Tensor:
        """How many entries each target has: int64 `[size]`. Dropped entries are not counted."""
        return self._at_home().counts

    def take(self, x: Tensor, *, fill_value: Scalar = 0) -> Tensor:
        """Give each entry the row of its target, as `x[index]` does.

        Args:
            x: `[size, ...]`, a row for each target, of any dtype.
            fill_value: the number that fills the rows of dropped entries.

        Returns:
            `[*index.shape, ...]`, in the dtype of `x`.
        """
        return self._at_home().take(x, fill_value=fill_value)

    def reduce(self, source: Tensor, op: IndexOp = "sum") -> Tensor:
        """Combine the rows of each target's entries into one row.

        Sums are taken in at least 32 bits and rounded once. "amax" and "amin" pass NaN on, and
        share the gradient evenly among tied entries.

        Args:
            source: `[*index.shape, ...]`, a row for each entry. Those of dropped entries are
                ignored.
            op: "sum", "mean", "amax", "amin" or "logsumexp". "mean" and "logsumexp" need real
                floating-point data, and only "sum" takes complex data.

        Returns:
            `[size, ...]`, in the dtype of `source`. A target with no entries gets 0, or -inf from
                "logsumexp".
        """
        return self._at_home().reduce(source, op)

    def argmax(self, source: Tensor) -> Tensor:
        """Find the entry that holds each target's largest element, in each column of the rows.

        Of equal elements the first is chosen, and NaN counts as the largest.

        Args:
            source: `[*index.shape, ...]`, a row for each entry. It cannot be complex.

        Returns:
            int64 `[size, ...]`: positions in the flattened index. A target with no entries gets -1.
        """
        return first_extremes(self, source, "amax", missing=-1)[1]

    def argmin(self, source: Tensor) -> Tensor:
        """Find the entry that holds each target's smallest element, in each column of the rows.

        Of equal elements the first is chosen, and NaN counts as the smallest.

        Args:
            source: `[*index.shape, ...]`, a row for each entry. It cannot be complex.

        Returns:
            int64 `[size, ...]`: positions in the flattened index. A target with no entries gets -1.
        """
        return first_extremes(self, source, "amin", missing=-1)[1]

    def softmax(self, scores: Tensor) -> Tensor:
        """Take a softmax over the entries of each target, in each column of the rows.

        Args:
            scores: floating-point `[*index.shape, ...]`, a row for each entry.

        Returns:
            Each entry's share, with the shape and dtype of `scores`. A dropped entry gets 0 and no
                gradient. So do the entries of a target whose scores are all -inf.
        """
        return self._at_home().softmax(scores)


def index_in_range(index: Tensor, size: int) -> Index:
    """An `Index` for a single call. It copies nothing, and an entry out of range is an error."""
    return Index._around(_sort_in_range((index,), (size,)))


def first_extremes(
    groups: Index, source: Tensor, op: Winner, missing: int
) -> tuple[Tensor, Tensor]:
    """Return each target's extreme, and the first entry that holds it.

    Only that entry gets the gradient. A target with no entries gets the extreme 0 and the entry
    `missing`, which must be -1 or the number of entries.
    """
    return groups._at_home()._first_extremes(source, op, missing)
