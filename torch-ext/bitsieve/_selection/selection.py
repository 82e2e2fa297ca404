"""Selection by a mask that is used many times."""

from __future__ import annotations

from typing import Any

import torch
from torch import Tensor

from .. import reference
from .._checks.selection import Side
from .._checks.values import Scalar
from .._runtime.selector import Selector
from .ranked_mask import RankedMask, rank

_CPU = torch.device("cpu")  # Comparing with it is faster than reading a device's `type`.


class Selection(Selector):
    """A bool mask that is read once, and can then be applied to any number of tensors.

    `take`, `put` and `put_` match the mask to a tensor's dims from `dim` on. `counts`, `offsets`
    and `compact` work on each row of the mask, which lies along its last dim.

    Only `take` and `indices` without a `size` wait for the GPU. The first such call fetches the
    count, and later calls reuse it, except under a dispatch mode.

    Args:
        mask: a bool tensor of any shape. Changing it afterwards has no effect. As in torch, a CPU
            mask may select from GPU tensors.
    """

    _stored_as = "_mask"
    _kernels_form, _reference_form = RankedMask, reference.Selection

    def __init__(self, mask: Tensor) -> None:
        super().__init__(rank((mask,), ()))

    @property
    def count(self) -> Tensor:
        """The number of true flags, as a 0-dim int64 tensor on the mask's device."""
        return self._at_home().count

    @property
    def counts(self) -> Tensor:
        """The number of true flags in each row of the mask: int64, of shape `mask.shape[:-1]`.

        A row lies along the mask's last dim, so a 0-dim mask is an IndexError.
        """
        return self._at_home().counts

    @property
    def offsets(self) -> Tensor:
        """The number of true flags before each row of the mask, then the total: int32 `[rows + 1]`.

        A row lies along the mask's last dim. This is flash-attention's `cu_seqlens`. A 0-dim mask
        is an IndexError, and one of 2^31 flags or more is a RuntimeError.
        """
        return self._at_home().offsets

    def take(
        self, x: Tensor, *, size: int | None = None, fill_value: Scalar = 0, dim: int = 0
    ) -> Tensor:
        """Return the entries of `x` where the mask is true, as `x[mask]` does.

        Args:
            x: a tensor `[*before, *mask.shape, *after]` of any dtype.
            size: how many entries to return. Later ones are cut off, and missing ones are padded.
                None returns exactly the selected ones, and may wait for the GPU to count them.
            fill_value: the number that pads the result. `x`'s dtype must be able to hold it.
            dim: the first dim of `x` that the mask covers: 0 for `x[mask]`, and 1 for
                `x[:, mask]`. A negative one counts from the end of `x`.

        Returns:
            A tensor `[*before, size, *after]` in `x`'s dtype, in the mask's row-major order.
        """
        return self._beside(x).take(x, size=size, fill_value=fill_value, dim=dim)

    def compact(
        self, x: Tensor, *, size: int | None = None, fill_value: Scalar = 0, side: Side = "left"
    ) -> Tensor:
        """In each row of the mask, move the selected entries of `x` to one side, and pad the rest.

        The entries keep their order. It never waits for the GPU.

        Args:
            x: a tensor `[..., S, *rest]` of any dtype, for a mask `[..., S]`.
            size: the length of a row in the result. None is S.
            fill_value: the number that pads each row. `x`'s dtype must be able to hold it.
            side: "left" puts the entries at the front of their row, and "right" at the back. A row
                with more than `size` keeps its first ones for "left", and its last for "right".

        Returns:
            A tensor `[..., size, *rest]` in `x`'s dtype.
        """
        return self._beside(x).compact(x, size=size, fill_value=fill_value, side=side)

    def put(self, x: Tensor, source: Tensor, *, dim: int = 0) -> Tensor:
        """Return a copy of `x` with `x[mask] = source[:count]`. It never waits for the GPU.

        Args:
            x: a tensor `[*before, *mask.shape, *after]` of any dtype.
            source: the new entries, `[*before, n, *after]` in `x`'s dtype. `n` must be at least the
                number of true flags. Less is a RuntimeError on the CPU, and a device-side
                assertion on a GPU.
            dim: the first dim of `x` that the mask covers: 0 for `x[mask]`, and 1 for
                `x[:, mask]`. A negative one counts from the end of `x`.

        Returns:
            A new tensor of `x`'s shape and dtype.
        """
        return self._beside(x).put(x, source, dim=dim)

    def put_(self, x: Tensor, source: Tensor, *, dim: int = 0) -> Tensor:
        """Do `x[mask] = source[:count]` in place, and return `x`. It never waits for the GPU.

        Args:
            x: the tensor to change, `[*before, *mask.shape, *after]`. It must not be expanded, or
                overlap `source`.
            source: the new entries, `[*before, n, *after]` in `x`'s dtype. `n` must be at least the
                number of true flags. Less is a RuntimeError on the CPU, and a device-side
                assertion on a GPU.
            dim: the first dim of `x` that the mask covers: 0 for `x[mask]`, and 1 for
                `x[:, mask]`. A negative one counts from the end of `x`.
        """
        return self._beside(x).put_(x, source, dim=dim)

    def indices(self, *, size: int | None = None, fill_value: int = -1) -> Tensor:
        """Return the positions of the true flags in the flattened mask, in rising order.

        Args:
            size: how many positions to return. Later ones are cut off, and missing ones are padded.
                None returns exactly the true ones, and may wait for the GPU to count them.
            fill_value: the integer that pads the result.

        Returns:
            An int64 tensor `[size]` on the mask's device.
        """
        return self._at_home().indices(size=size, fill_value=fill_value)

    def _beside(self, x: Tensor) -> Any:
        """The mask to apply to `x`. One on the CPU is copied once for each stream of a GPU."""
        if isinstance(x, Tensor) and x.is_cuda and self._device == _CPU:
            return self._copy_on(x.device)
        return self._at_home()
