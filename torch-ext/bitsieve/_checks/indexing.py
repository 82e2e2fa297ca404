"""What the functions that select by an index accept."""

from __future__ import annotations

import torch
from torch import Tensor

from . import out as outs
from . import values
from .sizes import holds, surely
from .values import Scalar


def gather_out(out: Tensor, input: Tensor, index: Tensor) -> None:
    outs.check(out, input)
    values.tensor("index", index, input)
    outs.check_resize(out, index, input, index)


def gather_rows_pass(input: Tensor, index: Tensor, dim: int, *_: object) -> bool:
    """Whether a call with elements passes, given that it has passed with other leading sizes."""
    rows, index_rows = input.shape[0], index.shape[0]
    return 0 < index_rows <= rows or (dim % input.ndim == 0 and index_rows > rows > 0)


def gather(
    input: Tensor, dim: int, index: Tensor, fill_value: Scalar | None
) -> tuple[int, Scalar | None]:
    """Return `dim` counted from the front, and the fill value."""
    values.tensor("input", input)
    values.tensor("index", index, input)
    dim = values.integer("dim", dim)
    shape, index_shape = input.shape or (1,), index.shape or (1,)
    ndim = len(shape)
    if not -ndim <= dim < ndim:
        raise IndexError(f"dim must be in the range [{-ndim}, {ndim - 1}], got {dim}")
    dim %= ndim
    if fill_value is not None:
        fill_value = values.fill("fill_value", fill_value, input.dtype)
    if surely(index.numel() == 0):  # torch asks nothing more of an empty index
        return dim, fill_value

    if index.dtype not in (torch.int64, torch.int32):
        raise RuntimeError(f"index must be int32 or int64, got {index.dtype}")
    if len(index_shape) != ndim:
        raise RuntimeError(
            f"index must have the same number of dimensions as input, {input.ndim}, "
            f"got {index.ndim}"
        )
    for other in range(ndim):
        if other != dim and not holds(index_shape[other] <= shape[other]):
            raise RuntimeError(
                f"index must be no larger than input {list(shape)} apart from dimension {dim}, "
                f"got {list(index_shape)}"
            )
    if fill_value is None and surely(shape[dim] == 0) and not holds(index.numel() == 0):
        raise RuntimeError(f"every index is out of bounds for dimension {dim} with size 0")
    return dim, fill_value
