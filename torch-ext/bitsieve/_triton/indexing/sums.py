"""What every way to sum by an index is asked to do."""

from __future__ import annotations

from typing import Any, NamedTuple, Optional

import torch
from torch import Tensor

from ..._checks.values import Scalar
from ..._runtime import Run, allocator
from ..primitives.layout import Dims
from ..primitives.payload import fill_bits, sum_dtype

# It takes the base, the values and the index.
Add = Run[[Optional[Tensor], Tensor, Tensor], Tensor]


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

    def starter(self, like: Tensor, is_overwritten: bool = False) -> Run[[Any], Tensor]:
        """`start(sizes, base)` gives the result as it is before any value is added."""
        if self.in_place:
            return lambda sizes, base: base
        new = allocator(like, self.shape, like.dtype)
        if is_overwritten:
            return lambda sizes, base: new(sizes)
        return lambda sizes, base: new(sizes).zero_() if base is None else new(sizes).copy_(base)
