"""What `compaction`, `pack_bits` and `unpack_bits` accept."""

from __future__ import annotations

from typing import Any

import torch
from torch import Tensor

from . import values
from .sizes import holds, match, surely
from .values import Scalar

_WORD_DTYPES = (torch.int32, torch.uint32, torch.int64)


def bitmask_tensor(bitmask: Any) -> Any:
    """Unwrap a triton_kernels `Bitmatrix`, which keeps its words in `.storage.data`."""
    if isinstance(bitmask, Tensor):
        return bitmask
    return getattr(getattr(bitmask, "storage", None), "data", bitmask)


def compaction(
    yv: Tensor, yi: Tensor, bitmask: Tensor, sentinel: int, fill_value: Scalar | None
) -> tuple[int, Scalar]:
    """Check the arguments. Return the sentinel, and the number that pads the values."""
    values.tensor("yv", yv)
    values.tensor("yi", yi, yv)
    shape = yv.shape
    if len(shape) != 2 or not match(yi.shape, shape):
        raise ValueError(
            f"yv and yi must share one shape [B, K], got {list(shape)} and {list(yi.shape)}"
        )
    if yi.dtype not in (torch.int32, torch.int64, torch.int16):
        raise TypeError(f"yi must be int16, int32 or int64, got {yi.dtype}")

    bitmask_for("yv", yv, bitmask)

    sentinel = values.integer("sentinel", sentinel)
    values.fill("sentinel", sentinel, yi.dtype)
    if fill_value is None:
        return sentinel, values.fill("sentinel, with no fill_value,", sentinel, yv.dtype)
    return sentinel, values.fill("fill_value", fill_value, yv.dtype)


def bitmask_for(name: str, data: Tensor, bitmask: Tensor) -> None:
    """Check that `bitmask` has a known form, and flags for each row of the 2-D `data`."""
    values.tensor("bitmask", bitmask, data)
    dtype, ndim = bitmask.dtype, bitmask.ndim
    if dtype not in _WORD_DTYPES and dtype != torch.bool:
        raise TypeError(f"bitmask must be int32, uint32, int64 or bool, got {dtype}")
    if ndim != 2 and (ndim != 1 or dtype == torch.bool):
        raise ValueError(
            f"bitmask must be words [B, W] or [B], or bool flags [B, n], "
            f"got {dtype} {list(bitmask.shape)}"
        )
    rows = bitmask.shape[0]
    if not (ndim == 2 and surely(rows == 1)) and not holds(rows >= data.shape[0]):
        raise ValueError(
            f"bitmask has too few rows: got {rows}, but needs {data.shape[0]} like {name}, "
            "or a 2-D shape with one row that all share"
        )


def pack_bits(mask: Tensor) -> None:
    values.mask(mask)
    if mask.ndim == 0:
        raise ValueError("mask must have shape [..., n], got a 0-dim tensor")


def unpack_bits(words: Tensor, n: int) -> int:
    values.tensor("words", words)
    if words.dtype not in _WORD_DTYPES:
        raise TypeError(f"words must be int32, uint32 or int64, got {words.dtype}")
    if words.ndim == 0:
        raise ValueError("words must have shape [..., W], got a 0-dim tensor")
    n = values.integer("n", n)
    if not (holds(n >= 0) and holds(n <= 32 * words.shape[-1])):
        raise ValueError(f"n must be from 0 to {32 * words.shape[-1]}, the flags in words, got {n}")
    return n
