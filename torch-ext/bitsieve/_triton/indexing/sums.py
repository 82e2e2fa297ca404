"""What every way to sum by an index is asked to do."""

from __future__ import annotations

from typing import Callable, NamedTuple

import torch
from torch import Tensor

from ..._checks.values import Scalar
from ..._runtime import allocator
from ..primitives.layout import Dims
from ..primitives.payload import fill_bits, sum_dtype


def alpha_bits(alpha: Scalar, dtype: torch.dtype) -> int | None:
    """As the kernels take it for data of this dtype. None compiles the product away."""
    return None if alpha == 1 else fill_bits(alpha, sum_dtype(dtype))


class Sum(NamedTuple):
    """`result = base + alpha * sums`; no base means zeros. The index is shaped as the values.

    If it `repeats`, it has the same bits every time, as all sums do in deterministic mode.
    """

    shape: Dims
    dim: int
    index_strides: Dims
    alpha: Scalar = 1
    in_place: bool = False
    repeats: bool = False

    def starter(self, like: Tensor, is_overwritten: bool = False) -> Callable[..., Tensor]:
        """Return `start(base)`, which gives the result as it is before any value is added."""
        if self.in_place:
            return lambda base: base
        new = allocator(like, self.shape, like.dtype)
        if is_overwritten:
            return lambda _: new()
        return lambda base: new().zero_() if base is None else new().copy_(base)
