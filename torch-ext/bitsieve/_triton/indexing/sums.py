"""The description of a sum by an index, which every kernel that can compute it is given."""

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
    """Return `alpha` as a kernel argument. For 1 it is None, which compiles the product away."""
    return None if alpha == 1 else fill_bits(alpha, sum_dtype(dtype))


class Sum(NamedTuple):
    """Describes `result = base + alpha * sums`, where a base of None means zeros.

    Attributes:
        shape: the result's shape.
        index_strides: the strides of the index, which has the shape of the values.
        in_place: whether the result is the base itself.
        repeats: whether it must have the same bits every time, even outside deterministic mode.
    """

    shape: Dims
    dim: int
    index_strides: Dims
    alpha: Scalar = 1
    in_place: bool = False
    repeats: bool = False

    def starter(self, like: Tensor, is_overwritten: bool = False) -> Run[[Any], Tensor]:
        """Return `start(sizes, base)`, which gives the result as it is before any value is added.

        If the kernel writes every element, the result `is_overwritten`, and is left uninitialised.
        """
        if self.in_place:
            return lambda sizes, base: base
        new = allocator(like, self.shape, like.dtype)
        if is_overwritten:
            return lambda sizes, base: new(sizes)
        return lambda sizes, base: new(sizes).zero_() if base is None else new(sizes).copy_(base)
