"""Selection by a mask that is used many times."""

from __future__ import annotations

from torch import Tensor

from .._checks.values import Scalar
from .ranked_mask import rank


class Selection:
    """A bool mask, read once and ready to apply to any number of tensors.

    The mask covers the leading dims of each tensor, as in `x[mask]`. Changing the mask afterwards
    has no effect. Methods given a `size` pad or truncate to it and never wait for the GPU; the
    first call without one fetches the count, and later calls reuse it.
    """

    def __init__(self, mask: Tensor) -> None:
        self._mask = rank((mask,), ())

    @property
    def count(self) -> Tensor:
        """The number of true flags: 0-dim int64, on the mask's device."""
        return self._mask.count

    def take(self, x: Tensor, *, size: int | None = None, fill_value: Scalar = 0) -> Tensor:
        """Return `x[mask]`, cut or padded to `size` rows if that is given."""
        return self._mask.take(x, size=size, fill_value=fill_value)

    def put(self, x: Tensor, source: Tensor) -> Tensor:
        """Return a copy of `x` with `x[mask] = source[:count]`.

        Too short a `source` is a RuntimeError on the CPU, and a device-side assertion on a GPU.
        """
        return self._mask.put(x, source)

    def indices(self, *, size: int | None = None, fill_value: int = -1) -> Tensor:
        """Return the int64 positions of the true flags in the flattened mask."""
        return self._mask.indices(size=size, fill_value=fill_value)
