"""What each function accepts. The kernels' wrappers and the references share these rules."""

from __future__ import annotations

from typing import Any

import torch
from torch import Tensor

from . import out as _out
from . import values as _checks
from .values import Scalar

_WORD_DTYPES = (torch.int32, torch.uint32, torch.int64)


def compaction(
    yv: Tensor, yi: Tensor, bitmask: Any, sentinel: int, fill_value: Scalar | None
) -> tuple[Tensor, int, Scalar]:
    """Return the bitmask with one row or at least `B`, the sentinel, and the values' fill."""
    _checks.tensor("yv", yv)
    _checks.tensor("yi", yi, yv)
    shape = yv.shape
    if len(shape) != 2 or yi.shape != shape:
        raise ValueError(
            f"yv and yi must share one shape [B, K], got {list(shape)} and {list(yi.shape)}"
        )
    if yi.dtype not in (torch.int32, torch.int64, torch.int16):
        raise TypeError(f"yi must be int16, int32 or int64, got {yi.dtype}")

    if not isinstance(bitmask, Tensor):
        bitmask = getattr(getattr(bitmask, "storage", None), "data", bitmask)
    _checks.tensor("bitmask", bitmask, yv)
    dtype, ndim = bitmask.dtype, bitmask.ndim
    if dtype not in _WORD_DTYPES and dtype != torch.bool:
        raise TypeError(f"bitmask must be int32, uint32, int64 or bool, got {dtype}")
    if ndim != 2 and (ndim != 1 or dtype == torch.bool):
        raise ValueError(
            f"bitmask must be words [B, W] or [B], or bool flags [B, n], "
            f"got {dtype} {list(bitmask.shape)}"
        )
    rows = bitmask.shape[0]
    if rows < shape[0] and (rows != 1 or ndim == 1):
        raise ValueError(
            f"bitmask has too few rows: got {rows}, but needs {shape[0]} like yv, "
            "or a 2-D shape with one row that all share"
        )

    if ndim == 1:
        bitmask = bitmask[:, None]
    if fill_value is None and type(sentinel) is int and sentinel == -1:
        return bitmask, -1, -1  # the defaults suit every dtype
    sentinel = _checks.integer("sentinel", sentinel)
    _checks.fill("sentinel", sentinel, yi.dtype)
    if fill_value is None:
        return bitmask, sentinel, _checks.fill("sentinel, with no fill_value,", sentinel, yv.dtype)
    return bitmask, sentinel, _checks.fill("fill_value", fill_value, yv.dtype)


def pack_bits(mask: Tensor) -> None:
    _checks.mask(mask)
    if mask.ndim == 0:
        raise ValueError("mask must have shape [..., n], got a 0-dim tensor")


def unpack_bits(words: Tensor, n: int) -> int:
    _checks.tensor("words", words)
    if words.dtype not in _WORD_DTYPES:
        raise TypeError(f"words must be int32, uint32 or int64, got {words.dtype}")
    if words.ndim == 0:
        raise ValueError("words must have shape [..., W], got a 0-dim tensor")
    n = _checks.integer("n", n)
    if not 0 <= n <= 32 * words.shape[-1]:
        raise ValueError(f"n must be from 0 to {32 * words.shape[-1]}, the flags in words, got {n}")
    return n


def masked(input: Tensor, mask: Tensor, out: Tensor | None = None) -> tuple[Tensor, Tensor]:
    """Return `input` and `mask` as views of one broadcast shape."""
    _checks.tensor("input", input)
    _checks.mask(mask, input)
    if out is not None:
        _out.check(out, input, mask)
    if input.shape == mask.shape:
        return input, mask
    for a, b in zip(reversed(input.shape), reversed(mask.shape)):
        if a != b and a != 1 and b != 1:
            raise RuntimeError(
                f"mask must broadcast with input {list(input.shape)}, got {list(mask.shape)}"
            )
    return torch.broadcast_tensors(input, mask)


def source(source: Tensor, input: Tensor) -> None:
    _checks.tensor("source", source, input)
    _checks.same_dtype("source", source, input)


def index_fill(fill_value: int) -> int:
    fill_value = _checks.integer("fill_value", fill_value)
    _checks.fill("fill_value", fill_value, torch.int64)
    return fill_value


def covered(x: Tensor, mask_shape: torch.Size, count: Tensor) -> torch.Size:
    """Return the shape of a row: the dims of `x` that the mask leaves uncovered."""
    _checks.tensor("x", x, count)
    if x.shape[: len(mask_shape)] != mask_shape:
        raise IndexError(
            f"x must start with the mask's shape {list(mask_shape)}, got {list(x.shape)}"
        )
    return x.shape[len(mask_shape) :]


def source_rows(rows: Tensor, x: Tensor, row_shape: torch.Size) -> None:
    source(rows, x)
    if rows.ndim == 0 or rows.shape[1:] != row_shape:
        raise RuntimeError(
            f"source must be a stack of rows of shape {list(row_shape)}, got {list(rows.shape)}"
        )


def gather(
    input: Tensor, dim: int, index: Tensor, out: Tensor | None, fill_value: Scalar | None
) -> tuple[int, Scalar | None]:
    """Return `dim` counted from the front, and the fill value."""
    _checks.tensor("input", input)
    _checks.tensor("index", index, input)
    dim = _checks.integer("dim", dim)
    shape, index_shape = input.shape or (1,), index.shape or (1,)
    ndim = len(shape)
    if not -ndim <= dim < ndim:
        raise IndexError(f"dim must be in the range [{-ndim}, {ndim - 1}], got {dim}")
    dim %= ndim
    if out is not None:
        _out.check(out, input)
        _out.check_resize(out, index, input)
    if fill_value is not None:
        fill_value = _checks.fill("fill_value", fill_value, input.dtype)
    if index.numel() == 0:  # torch asks nothing more of an empty index
        return dim, fill_value

    if index.dtype not in (torch.int64, torch.int32):
        raise RuntimeError(f"index must be int32 or int64, got {index.dtype}")
    if len(index_shape) != ndim:
        raise RuntimeError(
            f"index must have the same number of dimensions as input, {input.ndim}, "
            f"got {index.ndim}"
        )
    for other in range(ndim):
        if other != dim and index_shape[other] > shape[other]:
            raise RuntimeError(
                f"index must be no larger than input {list(shape)} apart from dimension {dim}, "
                f"got {list(index_shape)}"
            )
    if shape[dim] == 0 and fill_value is None:
        raise RuntimeError(f"every index is out of bounds for dimension {dim} with size 0")
    return dim, fill_value
