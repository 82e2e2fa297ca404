"""A mask as the kernels keep it: what a `Selection` is on a GPU."""

from __future__ import annotations

import math
from typing import Any, Callable

import torch
from torch import Size, Tensor

from .. import reference
from .._checks import out as outs
from .._checks import selection as checks
from .._checks import values
from .._checks.devices import moved
from .._checks.selection import Side
from .._checks.values import Scalar
from .._compaction import unpack_bits
from .._internals import dispatch_modes
from .._runtime import Run, Track, entry, later, mailbox
from . import operators as ops
from .sharded import ShardedMask


class RankedMask:
    """A mask's ranked bits and its count, with the methods of `reference.Selection`.

    A `ticket`, if there is one, holds the cell of pinned memory that the GPU writes the count to.
    """

    def __init__(self, shape: Size, width: int, bits: Tensor, count: Tensor, ticket: Any) -> None:
        self._shape, self._width, self._bits = shape, width, bits
        self._count, self._ticket = count, ticket
        self._fetched: int | None = None

    @property
    def count(self) -> Tensor:
        return self._count.clone()  # A caller's `count += ...` must not resize later results.

    @property
    def counts(self) -> Tensor:
        checks.has_rows("counts", self._shape)
        return ops.counts(self._bits, self._width, self._shape)

    @property
    def offsets(self) -> Tensor:
        checks.offsets(self._shape)
        return ops.offsets(self._bits, self._width, self._shape)

    def take(self, x: Tensor, *, size: int | None, fill_value: Scalar, dim: int) -> Tensor:
        return _take((x, self._bits), (self._shape, self._width, size, fill_value, dim), self)

    def compact(self, x: Tensor, *, size: int | None, fill_value: Scalar, side: Side) -> Tensor:
        return _compact((x, self._bits), (self._shape, self._width, size, fill_value, side))

    def put(self, x: Tensor, source: Tensor, *, dim: int) -> Tensor:
        return _put((x, source, self._bits), (self._shape, self._width, dim))

    def put_(self, x: Tensor, source: Tensor, *, dim: int) -> Tensor:
        if outs.check_in_place(x, source, name="x"):
            source = outs.set_apart(source)
        return _put_in_place((x, source, self._bits), (self._shape, self._width, dim))

    def indices(self, *, size: int | None, fill_value: int) -> Tensor:
        return _indices((self._bits,), (self._shape, self._width, size, fill_value), self)[:, 0]

    def fetch_count(self) -> int:
        """The count as an int. The first call waits for the GPU, and later ones reuse it."""
        # Selective checkpointing matches the operators of its two passes one by one. So under a
        # dispatch mode, every call must read the count.
        if not torch.compiler.is_compiling() and dispatch_modes():
            return mailbox.fetch(self._count)
        if self._fetched is None:
            self._fetched, self._ticket = mailbox.fetch(self._count, self._ticket), None
        return self._fetched

    def _tensors(self) -> tuple[Tensor, ...]:
        return self._bits, self._count

    def _source_on(self, device: torch.device) -> tuple[Tensor]:
        """Rebuild the bool mask. The bits begin with its words, as `pack_bits` would give them."""
        flags = math.prod(self._shape) // self._width
        words = moved(self._bits, device).view(torch.int32)
        return (unpack_bits(words, flags)[:, None].expand(-1, self._width).view(self._shape),)


def _prepare_rank(track: Track, mask: Tensor) -> Run[[Tensor], RankedMask]:
    values.mask(mask)
    dims, width = ops.flag_dims(mask)
    rank, width_of = ops.bind_rank_and_post(track, mask, dims, width), later(width)
    return lambda sizes, mask: RankedMask(mask.shape, width_of(sizes), *rank(sizes, mask))


def _prepare_take(
    track: Track, x: Tensor, bits: Tensor, shape: Size, width: int, size: Any, fill: Any, dim: int
) -> Run[[Tensor, Tensor, RankedMask], Tensor]:
    planes, row = checks.covered(x, shape, bits, dim)
    fill = values.fill("fill_value", fill, x.dtype)
    if size is None:
        take = ops.take.bind(track, x, bits, width, None, None, row, planes, None)
        return lambda sizes, x, bits, mask: take(sizes, x, bits, mask.fetch_count())
    take = ops.take.bind(track, x, bits, width, values.size(size), fill, row, planes, None)
    return lambda sizes, x, bits, mask: take(sizes, x, bits)


def _prepare_compact(
    track: Track, x: Tensor, bits: Tensor, shape: Size, width: int, size: Any, fill: Any, side: Side
) -> Run[[Tensor, Tensor], Tensor]:
    row, size, fill = checks.compact(x, shape, bits, size, fill, side)
    return ops.take.bind(track, x, bits, width, size, fill, row, tuple(shape[:-1]), side)


def _put_entry(bind: Callable[..., Run[..., Tensor]]) -> Callable[..., Tensor]:
    def prepare(
        track: Track, x: Tensor, source: Tensor, bits: Tensor, shape: Size, width: int, dim: int
    ) -> Run[[Tensor, Tensor, Tensor], Tensor]:
        planes, row = checks.covered(x, shape, bits, dim)
        checks.source_rows(source, x, planes, row)
        return bind(track, x, source, bits, width * math.prod(row), x.shape, True, planes, None)

    return entry(prepare, sizes=_SIZES)


def _prepare_indices(
    track: Track, bits: Tensor, shape: Size, width: int, size: Any, fill: int
) -> Run[[Tensor, RankedMask], Tensor]:
    flat_shape, fill = (math.prod(shape),), checks.index_fill(fill)
    if size is None:
        indices = ops.indices.bind(track, bits, width, flat_shape, None, None)
        return lambda sizes, bits, mask: indices(sizes, bits, mask.fetch_count())
    indices = ops.indices.bind(track, bits, width, flat_shape, values.size(size), fill)
    return lambda sizes, bits, mask: indices(sizes, bits)


_SIZES = "shape width size"

rank = entry(_prepare_rank, reference.Selection, sharded=ShardedMask)
_take = entry(_prepare_take, sizes=_SIZES)
_compact = entry(_prepare_compact, sizes=_SIZES)
_indices = entry(_prepare_indices, sizes=_SIZES)
_put, _put_in_place = _put_entry(ops.put.bind), _put_entry(ops.bind_put_in_place)
