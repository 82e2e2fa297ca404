"""Selection by mask, in plain torch."""

from __future__ import annotations

import math

import torch
from torch import Tensor
from torch.nn.functional import pad

from .._checks import out as outs
from .._checks import selection as checks
from .._checks import values
from .._checks.devices import Movable, moved
from .._checks.selection import Shape, Side
from .._checks.sizes import surely
from .._checks.values import Scalar
from .._internals import assert_on_device, in_func_transform
from ._dtypes import computable, move_exactly, scalar_like
from ._indexing import index_select


def masked_select(input: Tensor, mask: Tensor, *, out: Tensor | None = None) -> Tensor:
    """Return the elements of `input` where `mask` is true, in `out` if that is given.

    It is the plain-torch twin of `bitsieve.masked_select`.
    """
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
    """Return the elements of `input` where `mask` is true, and the number of true flags.

    The elements are cut to `size`, or padded to it with `fill_value`. It is the plain-torch twin of
    `bitsieve.masked_select_static`.
    """
    input, mask = checks.broadcast(input, mask)
    selection = Selection(mask)
    size = input.numel() if size is None else size
    return selection.take(input, size=size, fill_value=fill_value), selection.count


def masked_scatter(input: Tensor, mask: Tensor, source: Tensor) -> Tensor:
    """Return a copy of `input` with the elements of `source`, in order, where `mask` is true.

    It is the plain-torch twin of `bitsieve.masked_scatter`.
    """
    input, mask = checks.broadcast(input, mask)
    checks.source(source, input)
    return Selection(mask).put(input, source.flatten())


def masked_scatter_(input: Tensor, mask: Tensor, source: Tensor) -> Tensor:
    """Write the elements of `source`, in order, into `input` where `mask` is true.

    It returns `input`, and is the plain-torch twin of `bitsieve.masked_scatter_`.
    """
    outs.check_in_place(input, mask, source)
    checks.mask_in_place(input, mask)
    return outs.overwrite(input, masked_scatter(input, mask, source))


def nonzero(input: Tensor, *, as_tuple: bool = False) -> Tensor | tuple[Tensor, ...]:
    """Return the coordinates of the non-zero elements of `input`, by dim if `as_tuple`.

    It is the plain-torch twin of `bitsieve.nonzero`.
    """
    values.tensor("input", input)
    input = computable(input)
    return input.nonzero(as_tuple=True) if as_tuple else input.nonzero()


def nonzero_static(input: Tensor, *, size: int, fill_value: int = -1) -> Tensor:
    """Return the coordinates of the non-zero elements of `input`, in exactly `size` rows.

    Spare rows hold `fill_value`. It is the plain-torch twin of `bitsieve.nonzero_static`.
    """
    values.tensor("input", input)
    size, fill_value = values.size(size), checks.index_fill(fill_value)
    found = torch.nonzero_static(computable(input), size=size)
    # torch's own `fill_value` cannot be symbolic, so its padding of -1 is replaced here.
    return found.where(found >= 0, scalar_like(found, fill_value)).contiguous()


class Selection(Movable):
    """A copy of the bool tensor `mask`, to apply to any number of tensors.

    It is the plain-torch twin of `bitsieve.Selection`.
    """

    def __init__(self, mask: Tensor) -> None:
        values.mask(mask)
        self._shape = mask.shape
        self._flags = torch.where(mask.flatten(), True, False)
        self._count = self._flags.sum()

    @property
    def count(self) -> Tensor:
        """The number of true flags. It is the plain-torch twin of `bitsieve.Selection.count`."""
        return self._count.clone()

    @property
    def counts(self) -> Tensor:
        """The number of true flags in each row, along the mask's last dim.

        It is the plain-torch twin of `bitsieve.Selection.counts`.
        """
        checks.has_rows("counts", self._shape)
        return self._flags.view(self._shape).sum(-1)

    @property
    def offsets(self) -> Tensor:
        """The number of true flags before each row of the mask, and then the total.

        It is the plain-torch twin of `bitsieve.Selection.offsets`.
        """
        checks.offsets(self._shape)
        return pad(self.counts.flatten().cumsum(0), (1, 0)).int()

    def take(
        self, x: Tensor, *, size: int | None = None, fill_value: Scalar = 0, dim: int = 0
    ) -> Tensor:
        """Return `x[mask]`, where the mask covers the dims of `x` from `dim` on.

        With a `size`, the result is cut to that, or padded with `fill_value`. It is the plain-torch
        twin of `bitsieve.Selection.take`.
        """
        plane_shape, row_shape = checks.covered(x, self._shape, self._beside(x), dim)
        fill = values.fill("fill_value", fill_value, x.dtype)
        index = self.indices(size=size, fill_value=math.prod(self._shape))
        return self._pick(x, plane_shape, row_shape, index, fill)

    def compact(
        self, x: Tensor, *, size: int | None = None, fill_value: Scalar = 0, side: Side = "left"
    ) -> Tensor:
        """In each row of the mask, move the selected entries of `x` to one `side`.

        Rows are cut to `size`, or padded with `fill_value`. It is the plain-torch twin of
        `bitsieve.Selection.compact`.
        """
        beside = self._beside(x)
        row_shape, size, fill = checks.compact(x, self._shape, beside, size, fill_value, side)
        counts, n = self.counts.reshape(-1, 1), math.prod(self._shape)
        stops, place = counts.cumsum(0), torch.arange(size, device=counts.device)
        # Each place gets the rank of its entry among all true flags, or `n` if it is padding.
        rank = place + stops - (counts if side == "left" else size)
        rank = rank.where((rank >= stops - counts) & (rank < stops), n)
        index = self.indices(size=n + 1, fill_value=n).gather(0, rank.flatten())
        return self._pick(x, (), row_shape, index, fill).view((*self._shape[:-1], size, *row_shape))

    def put(self, x: Tensor, source: Tensor, *, dim: int = 0) -> Tensor:
        """Return a copy of `x` with the entries of `source` where the mask is true.

        The mask covers the dims of `x` from `dim` on. It is the plain-torch twin of
        `bitsieve.Selection.put`.
        """
        plane_shape, row_shape = checks.covered(x, self._shape, self._beside(x), dim)
        checks.source_rows(source, x, plane_shape, row_shape)
        dim, is_empty = len(plane_shape), surely(x.numel() == 0)
        # An assertion cannot run under vmap. There, `index_select` raises for a short source.
        if not (is_empty or in_func_transform()):
            message = "source must have an entry for each true flag in mask, but is shorter"
            assert_on_device(self._count <= source.shape[dim], message)
        flags = self._flags.to(x.device)
        # The source's rows count from 1, after a row of padding for the false flags.
        index = flags.cumsum(0).where(flags & (not is_empty), 0)
        is_new = (index > 0).view((*self._shape, *[1] * len(row_shape)))

        def merge(x: Tensor, source: Tensor) -> Tensor:
            # Rows are picked along dim 0: Inductor cannot reshape where a stride depends on data.
            rows = pad(source.movedim(dim, 0), (0, 0) * (source.ndim - 1) + (1, 0))
            spread = rows.index_select(0, index).movedim(0, dim).reshape(x.shape)
            return spread.where(is_new, x).contiguous()

        return move_exactly(merge, x, source)

    def put_(self, x: Tensor, source: Tensor, *, dim: int = 0) -> Tensor:
        """Write the entries of `source` into `x` where the mask is true, and return `x`.

        The mask covers the dims of `x` from `dim` on. It is the plain-torch twin of
        `bitsieve.Selection.put_`.
        """
        outs.check_in_place(x, source, name="x")
        return outs.overwrite(x, self.put(x, source, dim=dim))

    def indices(self, *, size: int | None = None, fill_value: int = -1) -> Tensor:
        """Return the positions of the true flags in the flattened mask.

        With a `size`, the result is cut to that, or padded with `fill_value`. It is the plain-torch
        twin of `bitsieve.Selection.indices`.
        """
        fill_value = checks.index_fill(fill_value)
        if size is None:
            return self._flags.nonzero()[:, 0]
        return nonzero_static(self._flags, size=size, fill_value=fill_value)[:, 0]

    def _tensors(self) -> tuple[Tensor, ...]:
        return self._flags, self._count

    def _source_on(self, device: torch.device) -> tuple[Tensor]:
        return (moved(self._flags, device).view(self._shape),)

    def _beside(self, x: Tensor) -> Tensor:
        """A tensor on the device that `x` must be on: the mask's, but a CPU mask serves any GPU."""
        return x if checks.crosses_to_gpu(self._count, x) else self._count

    def _pick(
        self, x: Tensor, plane_shape: Shape, row_shape: Shape, index: Tensor, fill: Scalar
    ) -> Tensor:
        """The rows at these positions of the flattened mask. One past its end gives `fill`."""
        shape = (*plane_shape, math.prod(self._shape), *row_shape)
        rows = move_exactly(lambda x: x.reshape(shape), x)
        return index_select(rows, len(plane_shape), index.to(x.device), fill_value=fill)
