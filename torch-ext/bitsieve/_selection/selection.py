"""Selection by a mask that is used many times."""

from __future__ import annotations

from typing import Any

import torch
from torch import Tensor

from .._checks.selection import crosses_to_gpu
from .._checks.values import Scalar
from .ranked_mask import rank


class Selection:
    """A bool mask, read once and ready to apply to any number of tensors.

    The mask covers the dims of each tensor from `dim` on: `x[mask]` is 0, and `x[:, mask]` is 1. A
    row of the mask runs along its last dim. Changing the mask afterwards has no effect.

    Only `take` and `indices` without a `size` wait for the GPU: the first such call fetches the
    count, and later calls reuse it. A CPU mask may select from GPU tensors.
    """

    def __init__(self, mask: Tensor) -> None:
        self._mask = rank((mask,), ())
        self._cpu_mask = mask.clone() if mask.is_cpu else None
        self._on_gpus: dict[torch.device, Any] = {}

    @property
    def count(self) -> Tensor:
        """The number of true flags: 0-dim int64, on the mask's device."""
        return self._mask.count

    @property
    def counts(self) -> Tensor:
        """The number of true flags in each row: int64, of shape `mask.shape[:-1]`."""
        return self._mask.counts

    @property
    def offsets(self) -> Tensor:
        """0, then the running sum of `counts`: int32 `[rows + 1]`, as `cu_seqlens`."""
        return self._mask.offsets

    def take(
        self, x: Tensor, *, size: int | None = None, fill_value: Scalar = 0, dim: int = 0
    ) -> Tensor:
        """Return `x[mask]`, cut or padded to `size` rows if that is given."""
        return self._beside(x).take(x, size=size, fill_value=fill_value, dim=dim)

    def compact(
        self, x: Tensor, *, size: int | None = None, fill_value: Scalar = 0, side: str = "left"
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
        return self._mask.indices(size=size, fill_value=fill_value)

    def _beside(self, x: Tensor) -> Any:
        """The mask to apply to `x`. One from the CPU is sent to each GPU once."""
        if self._cpu_mask is None or not crosses_to_gpu(self._cpu_mask, x):
            return self._mask
        if x.device not in self._on_gpus:
            mask = self._cpu_mask.to(x.device, non_blocking=True)
            self._on_gpus[x.device] = rank((mask,), ())
        return self._on_gpus[x.device]
