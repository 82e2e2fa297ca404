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

_CPU = torch.device("cpu")  # comparing with it is faster than reading a device's `type`


class Selection(Selector):
    """A bool mask, read once and ready to apply to any number of tensors.

    The mask covers the dims of each tensor from `dim` on: `x[mask]` is 0, and `x[:, mask]` is 1. A
    row of the mask runs along its last dim. Changing the mask afterwards has no effect.

    Only `take` and `indices` without a `size` wait for the GPU: the first such call fetches the
    count, and later calls reuse it. A CPU mask may select from GPU tensors.
    """

    _stored_as = "_mask"
    _kernels_form, _reference_form = RankedMask, reference.Selection

    def __init__(self, mask: Tensor) -> None:
        super().__init__(rank((mask,), ()))

    @property
    def count(self) -> Tensor:
        """The number of true flags: 0-dim int64, on the mask's device."""
        return self._at_home().count

    @property
    def counts(self) -> Tensor:
        """The number of true flags in each row: int64, of shape `mask.shape[:-1]`."""
        return self._at_home().counts

    @property
    def offsets(self) -> Tensor:
        """0, then the running sum of `counts`: int32 `[rows + 1]`, as `cu_seqlens`."""
        return self._at_home().offsets

    def take(
        self, x: Tensor, *, size: int | None = None, fill_value: Scalar = 0, dim: int = 0
    ) -> Tensor:
        """Return `x[mask]`, cut or padded to `size` rows if that is given."""
        return self._beside(x).take(x, size=size, fill_value=fill_value, dim=dim)

    def compact(
        self, x: Tensor, *, size: int | None = None, fill_value: Scalar = 0, side: Side = "left"
    ) -> Tensor:
        """Move each row's kept entries to one `side`, in order, and pad the rest.

        For a mask `[..., S]`, `x` is `[..., S, *rest]` and the result `[..., size, *rest]` (None:
        S). A row with more than `size` keeps its first ones ("left") or its last ones ("right").
        """
        return self._beside(x).compact(x, size=size, fill_value=fill_value, side=side)

    def put(self, x: Tensor, source: Tensor, *, dim: int = 0) -> Tensor:
        """Return a copy of `x` with `x[mask] = source[:count]`.

        Too short a `source` is a RuntimeError on the CPU, and a device-side assertion on a GPU.
        """
        return self._beside(x).put(x, source, dim=dim)

    def put_(self, x: Tensor, source: Tensor, *, dim: int = 0) -> Tensor:
        """`put`, written to `x`, which it returns."""
        return self._beside(x).put_(x, source, dim=dim)

    def indices(self, *, size: int | None = None, fill_value: int = -1) -> Tensor:
        """Return the int64 positions of the true flags in the flattened mask."""
        return self._at_home().indices(size=size, fill_value=fill_value)

    def _beside(self, x: Tensor) -> Any:
        """The mask to apply to `x`. One on the CPU is copied once for each stream of a GPU."""
        if isinstance(x, Tensor) and x.is_cuda and self._device == _CPU:
            return self._copy_on(x.device)
        return self._at_home()
