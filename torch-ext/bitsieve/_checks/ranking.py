"""What `topk` accepts."""

from __future__ import annotations

import math

import torch
from torch import Tensor

from . import values
from .compaction import bitmask_for
from .indexing import dim_of
from .sizes import holds

_ORDERED_DTYPES = (
    *(torch.uint8, torch.int8, torch.int16, torch.int32, torch.int64),
    *(torch.float16, torch.bfloat16, torch.float32, torch.float64),
)

_MOST_SORTED = 2**31 - 1  # torch.sort's limit on a GPU


def topk(
    input: Tensor, bitmask: Tensor | None, k: int, dim: int, largest: bool, sorted: bool
) -> tuple[int, int]:
    """Check the arguments. Return `k`, and `dim` counted from the front."""
    values.tensor("input", input)
    if input.dtype not in _ORDERED_DTYPES:
        raise RuntimeError(
            f"input must be uint8, a signed integer, or a float of 16 to 64 bits, got {input.dtype}"
        )
    for name, option in (("largest", largest), ("sorted", sorted)):
        if not isinstance(option, bool):
            raise TypeError(f"{name} must be a bool, got {type(option).__name__}")
    k, dim = values.integer("k", k), dim_of(input, dim)
    length = input.shape[dim] if input.ndim else 1
    if not (holds(k >= 0) and holds(k <= length)):
        raise RuntimeError(f"selected index k out of range: it must be from 0 to {length}, got {k}")
    if sorted and not holds(k <= _MOST_SORTED):
        raise RuntimeError(f"k must be under 2^31 unless sorted=False, got {k}")
    if bitmask is not None:
        if input.ndim != 2 or dim != 1:
            raise ValueError(
                "a bitmask needs a 2-D input and its last dim, "
                f"got shape {list(input.shape)} and dim {dim}"
            )
        bitmask_for("input", input, bitmask)
    return k, dim


def chosen_shape(input: Tensor, k: int, dim: int) -> tuple[int, ...]:
    return tuple(k if d == dim else size for d, size in enumerate(input.shape))


def worst(dtype: torch.dtype, largest: bool) -> float:
    """The value that pads a row with too few allowed elements."""
    if dtype.is_floating_point:
        return -math.inf if largest else math.inf
    return torch.iinfo(dtype).min if largest else torch.iinfo(dtype).max
