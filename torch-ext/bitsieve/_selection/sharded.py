"""What a `Selection` is when its mask is a DTensor."""

from __future__ import annotations

from typing import Any, Callable

import torch
from torch import Tensor

from .._checks import out as outs
from .._checks import selection as checks
from .._checks import values
from .._runtime.sharding import Carried, on_shards, overwrite
from .._runtime.streams import PerStream


class ShardedMask:
    """A DTensor mask, with the methods of `reference.Selection`.

    `counts` and `compact` work on each process's own rows of the mask. The other methods need the
    whole mask, which is gathered and ranked once for each stream.
    """

    def __init__(self, rank: Callable[..., Any], tensors: tuple[Any], _: tuple[()]) -> None:
        values.mask(mask := tensors[0])
        self._mask = mask.clone()
        self._whole: PerStream[Any] = PerStream()
        self._rank = lambda mask: rank((mask,), ())

    @property
    def count(self) -> Tensor:
        return self._replicated(self._ranked().count)

    @property
    def counts(self) -> Tensor:
        rows = [(dim, dim) for dim in range(self._mask.ndim - 1)]
        return on_shards(lambda mask: self._rank(mask).counts, (self._mask,), rows)

    @property
    def offsets(self) -> Tensor:
        return self._replicated(self._ranked().offsets)

    def indices(self, **options: Any) -> Tensor:
        return self._replicated(self._ranked().indices(**options))

    def take(self, x: Tensor, *, dim: int, **options: Any) -> Tensor:
        carried = self._uncovered(x, dim)
        return on_shards(lambda x: self._ranked().take(x, dim=dim, **options), (x,), carried)

    def put(self, x: Tensor, source: Tensor, *, dim: int) -> Tensor:
        carried = [(in_x, in_source, in_x) for in_x, in_source in self._uncovered(x, dim)]
        return on_shards(lambda *shards: self._ranked().put(*shards, dim=dim), (x, source), carried)

    def put_(self, x: Tensor, source: Tensor, *, dim: int) -> Tensor:
        outs.check_in_place(x, name="x")
        return overwrite(x, self.put(x, source, dim=dim))

    def compact(self, x: Tensor, **options: Any) -> Tensor:
        checks.covered(x, self._mask.shape, self._mask)
        along = self._mask.ndim - 1
        carried = [(d, d if d < along else None, d) for d in range(x.ndim) if d != along]
        return on_shards(
            lambda x, mask: self._rank(mask).compact(x, **options), (x, self._mask), carried
        )

    def _uncovered(self, x: Tensor, dim: int) -> list[Carried]:
        """For each dim of `x` that the mask does not cover, its number in `x` and in `x[mask]`."""
        planes, row = map(len, checks.covered(x, self._mask.shape, self._mask, dim))
        after = [(x.ndim - row + d, planes + 1 + d) for d in range(row)]
        return [*((d, d) for d in range(planes)), *after]

    def _ranked(self) -> Any:
        return self._whole.get(self._mask.device, lambda: self._rank(self._mask.full_tensor()))

    def _tensors(self) -> tuple[Tensor, ...]:
        return (self._mask.to_local(),)

    def _source_on(self, device: torch.device) -> tuple[Tensor]:
        return (self._mask.to(device),)

    def _replicated(self, x: Tensor) -> Tensor:
        return type(self._mask).from_local(x, self._mask.device_mesh)
