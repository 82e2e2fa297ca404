"""torch_scatter's helper for broadcasting an index.

Libraries import it as `torch_scatter.utils`, where an import from a parent package would fail.
"""

from torch import Tensor


def broadcast(src: Tensor, other: Tensor, dim: int) -> Tensor:
    """Expand an index to the shape of the data that it indexes.

    Args:
        src: the index. A vector is laid along `dim`. Any other is matched with the first dims of
            `other`.
        other: the data, of which only the shape is read.
        dim: the dim of `other` that a vector is laid along.

    Returns:
        A view of `src` with the shape of `other`.
    """
    before = (dim + other.ndim if dim < 0 else dim) if src.ndim == 1 else 0
    after = other.ndim - before - src.ndim
    return src[(None,) * before + (...,) + (None,) * after].expand(other.shape)
