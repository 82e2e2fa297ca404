"""Selection by a mask that is used many times."""

from __future__ import annotations

import math

from torch import Tensor

from .. import reference
from .._checks import arguments as _arguments
from .._checks import values as _checks
from .._checks.values import Scalar
from .._runtime.operator import runs_kernels
from . import operators as ops


class Selection:
    """A bool mask, read once and ready to apply to any number of tensors.

    The mask covers the leading dims of each tensor, as in `x[mask]`. Changing the mask afterwards
    has no effect. Methods given a `size` pad or truncate to it and never wait for the GPU; the
    first call without one fetches the count, and later calls reuse it.
    """

    def __init__(self, mask: Tensor) -> None:
        self._reference = None if runs_kernels(mask) else reference.Selection(mask)
        if self._reference is None:
            _checks.mask(mask)
            self._shape = mask.shape
            self._plan, self._width, self._count = ops.make(mask)
            self._fetched_count: int | None = None

    @property
    def count(self) -> Tensor:
        """The number of true flags: 0-dim int64, on the mask's device."""
        if self._reference is not None:
            return self._reference.count
        return self._count.clone()  # a caller's `count += ...` must not resize later results

    def take(self, x: Tensor, *, size: int | None = None, fill_value: Scalar = 0) -> Tensor:
        """Return `x[mask]`, cut or padded to `size` rows if that is given."""
        if self._reference is not None:
            return self._reference.take(x, size=size, fill_value=fill_value)
        row_shape = _arguments.covered(x, self._shape, self._count)
        fill_value = _checks.fill("fill_value", fill_value, x.dtype)
        rows, row_size = self._rows(size), math.prod(row_shape)
        fill = None if size is None else fill_value
        taken = ops.take(x, self._plan, self._width * row_size, rows * row_size, fill)
        return taken.view(rows, *row_shape)

    def put(self, x: Tensor, source: Tensor) -> Tensor:
        """Return a copy of `x` with `x[mask] = source[:count]`.

        Too short a `source` is a RuntimeError on the CPU, and a device-side assertion on a GPU.
        """
        if self._reference is not None:
            return self._reference.put(x, source)
        row_shape = _arguments.covered(x, self._shape, self._count)
        _arguments.source_rows(source, x, row_shape)
        return ops.put(x, source, self._plan, self._width * math.prod(row_shape), x.shape, True)

    def indices(self, *, size: int | None = None, fill_value: int = -1) -> Tensor:
        """Return the int64 positions of the true flags in the flattened mask."""
        if self._reference is not None:
            return self._reference.indices(size=size, fill_value=fill_value)
        fill_value = _arguments.index_fill(fill_value)
        fill = None if size is None else fill_value
        flat_shape = (math.prod(self._shape),)
        return ops.indices(self._plan, self._width, flat_shape, self._rows(size), fill)[:, 0]

    def _rows(self, size: int | None) -> int:
        if size is not None:
            return _checks.size(size)
        if self._fetched_count is None:
            self._fetched_count = ops.fetch(self._count)
        return self._fetched_count
