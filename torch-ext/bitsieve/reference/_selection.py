from __future__ import annotations

import math

import torch
from torch import Tensor

from .._checks import out as outs
from .._checks import selection as checks
from .._checks import values
from .._checks.sizes import surely
from .._checks.values import Scalar
from ._dtypes import computable, is_transformed, move_exactly, scalar_like


def masked_select(input: Tensor, mask: Tensor, *, out: Tensor | None = None) -> Tensor:
    """The pure-torch twin of `bitsieve.masked_select`."""
    if out is not None:
        outs.check(out, input, mask)
        result = masked_select(input, mask)
        outs.check_resize(out, result, input, mask)
        return outs.deliver(result, out)
    input, mask = checks.broadcast(input, mask)
    index = mask.flatten().nonzero()[:, 0]
    return move_exactly(lambda x: x.flatten().index_select(0, index), input)


def masked_select_static(
    input: Tensor, mask: Tensor, *, size: int | None = None, fill_value: Scalar = 0
) -> tuple[Tensor, Tensor]:
    """The pure-torch twin of `bitsieve.masked_select_static`."""
    input, mask = checks.broadcast(input, mask)
    selection = Selection(mask)
    size = input.numel() if size is None else size
    return selection.take(input, size=size, fill_value=fill_value), selection.count


def masked_scatter(input: Tensor, mask: Tensor, source: Tensor) -> Tensor:
    """The pure-torch twin of `bitsieve.masked_scatter`."""
    input, mask = checks.broadcast(input, mask)
    checks.source(source, input)
    return Selection(mask).put(input, source.flatten())


def nonzero(input: Tensor, *, as_tuple: bool = False) -> Tensor | tuple[Tensor, ...]:
    """The pure-torch twin of `bitsieve.nonzero`."""
    values.tensor("input", input)
    input = computable(input)
    return input.nonzero(as_tuple=True) if as_tuple else input.nonzero()


def nonzero_static(input: Tensor, *, size: int, fill_value: int = -1) -> Tensor:
    """The pure-torch twin of `bitsieve.nonzero_static`."""
    values.tensor("input", input)
    size, fill_value = values.size(size), checks.index_fill(fill_value)
    found = torch.nonzero_static(computable(input), size=size)  # its own fill cannot be symbolic
    return found.where(found >= 0, scalar_like(found, fill_value)).contiguous()


class Selection:
    """The pure-torch twin of `bitsieve.Selection`."""

    def __init__(self, mask: Tensor) -> None:
        values.mask(mask)
        self._shape = mask.shape
        self._flags = torch.where(mask.flatten(), True, False)
        self._count = self._flags.sum()

    @property
    def count(self) -> Tensor:
        return self._count.clone()

    def take(self, x: Tensor, *, size: int | None = None, fill_value: Scalar = 0) -> Tensor:
        row_shape = checks.covered(x, self._shape, self._count)
        fill = scalar_like(x, values.fill("fill_value", fill_value, x.dtype))
        n = math.prod(self._shape)
        index = self.indices(size=size, fill_value=n)  # its padding picks the row added last

        def pick(x: Tensor, fill: Tensor) -> Tensor:
            rows = torch.cat([x.reshape(n, *row_shape), fill.expand(1, *row_shape)])
            return rows.index_select(0, index)

        return move_exactly(pick, x, fill)

    def put(self, x: Tensor, source: Tensor) -> Tensor:
        row_shape = checks.covered(x, self._shape, self._count)
        checks.source_rows(source, x, row_shape)
        is_empty = surely(x.numel() == 0)
        if not (is_empty or is_transformed()):  # vmap cannot assert, so there the indexing raises
            message = "source must have an entry for each true flag in mask, but is shorter"
            torch._assert_async(self._count <= source.shape[0], message)
        n = math.prod(self._shape)
        # Rows 0 to n - 1 are those of x, and the source's follow.
        from_source = n + self._flags.cumsum(0) - 1
        index = torch.arange(n, device=x.device)
        if not is_empty:
            index = from_source.where(self._flags, index)

        def merge(x: Tensor, source: Tensor) -> Tensor:
            rows = torch.cat([x.reshape(n, *row_shape), source])
            return rows.index_select(0, index).reshape(x.shape).contiguous()

        return move_exactly(merge, x, source)

    def indices(self, *, size: int | None = None, fill_value: int = -1) -> Tensor:
        fill_value = checks.index_fill(fill_value)
        if size is None:
            return self._flags.nonzero()[:, 0]
        return nonzero_static(self._flags, size=size, fill_value=fill_value)[:, 0]
