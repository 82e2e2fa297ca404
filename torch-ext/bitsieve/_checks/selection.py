"""What the functions that select by a mask accept."""

from __future__ import annotations

import torch
from torch import Tensor

from . import values
from .sizes import holds, match, surely


def must_broadcast(input: Tensor, mask: Tensor) -> bool:
    """Check that the two can be broadcast to one shape, and return whether that takes any."""
    values.tensor("input", input)
    values.mask(mask, input)
    shape, mask_shape = input.shape, mask.shape
    differ = len(shape) != len(mask_shape)
    for dim in range(-min(len(shape), len(mask_shape)), 0):
        a, b = shape[dim], mask_shape[dim]
        if surely(a == b):
            continue
        if surely(a == 1) or surely(b == 1):
            differ = True
        elif not holds(a == b):
            raise RuntimeError(
                f"mask must broadcast with input {list(shape)}, got {list(mask_shape)}"
            )
    return differ


def broadcast(input: Tensor, mask: Tensor) -> tuple[Tensor, Tensor]:
    """Return `input` and `mask` as views of one shape."""
    return torch.broadcast_tensors(input, mask) if must_broadcast(input, mask) else (input, mask)


def source(source: Tensor, input: Tensor) -> None:
    values.tensor("source", source, input)
    values.same_dtype("source", source, input)


def index_fill(fill_value: int) -> int:
    fill_value = values.integer("fill_value", fill_value)
    values.fill("fill_value", fill_value, torch.int64)
    return fill_value


def covered(x: Tensor, mask_shape: torch.Size, beside: Tensor) -> tuple[int, ...]:
    """Return the shape of a row: the dims of `x` that the mask leaves uncovered."""
    values.tensor("x", x, beside)
    if not match(x.shape[: len(mask_shape)], mask_shape):
        raise IndexError(
            f"x must start with the mask's shape {list(mask_shape)}, got {list(x.shape)}"
        )
    return tuple(x.shape[len(mask_shape) :])


def source_rows(rows: Tensor, x: Tensor, row_shape: tuple[int, ...]) -> None:
    source(rows, x)
    if rows.ndim == 0 or not match(rows.shape[1:], row_shape):
        raise RuntimeError(
            f"source must be a stack of rows of shape {list(row_shape)}, got {list(rows.shape)}"
        )
