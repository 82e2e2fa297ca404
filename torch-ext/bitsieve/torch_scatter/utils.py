"""Libraries import this as `torch_scatter.utils`, so it reaches no higher than its package."""

from torch import Tensor


def broadcast(src: Tensor, other: Tensor, dim: int) -> Tensor:
    """Expand an index to the shape of `other`. A vector lies along `dim`, and all else in front."""
    before = (dim + other.ndim if dim < 0 else dim) if src.ndim == 1 else 0
    after = other.ndim - before - src.ndim
    return src[(None,) * before + (...,) + (None,) * after].expand(other.shape)
