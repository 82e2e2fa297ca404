"""How the kernels on edges see the nodes' rows and the edges' weights."""

from __future__ import annotations

from torch import Tensor

from ..._views import by_row
from ..primitives.matrix import Matrix


def is_transposed(x: Tensor) -> bool:
    """Whether the nodes' dim has the smallest stride, so that a row's elements lie far apart.

    Each element then takes a fetch of its own. A contiguous copy costs little beside doing that for
    every edge.
    """
    columns = [stride for size, stride in zip(x.shape[1:], x.stride()[1:]) if size > 1 and stride]
    return x.shape[0] > 1 and bool(columns) and all(0 < x.stride(0) < step for step in columns)


def rows_of(x: Tensor) -> Matrix:
    return Matrix.cut(x.shape, x.stride(), 1)


def weights_for(x: Tensor, weights: Tensor | None) -> Matrix:
    """The weights as if expanded to a whole row for each edge."""
    if weights is None:
        return Matrix((0,), (0,), 1)
    return rows_of(by_row(weights, x.ndim).expand((weights.shape[0], *x.shape[1:])))
