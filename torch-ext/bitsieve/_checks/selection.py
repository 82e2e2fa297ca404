"""What the functions that select by a mask accept."""

from __future__ import annotations

import math
from typing import Literal

import torch
from torch import Tensor

from . import values
from .sizes import holds, match, surely
from .values import Scalar

Shape = tuple[int, ...]
Side = Literal["left", "right"]


def must_broadcast(input: Tensor, mask: Tensor) -> bool:
    """Check that the two can be broadcast to one shape, and return whether their shapes differ."""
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


def mask_in_place(input: Tensor, mask: Tensor) -> bool:
    """Check that the mask broadcasts to `input`, and return whether their shapes differ."""
    differ = must_broadcast(input, mask)
    sizes = zip(input.shape[::-1], mask.shape[::-1])
    if mask.ndim > input.ndim or any(surely(a == 1) and not holds(b == 1) for a, b in sizes):
        raise RuntimeError(
            f"mask must broadcast to input {list(input.shape)}, got {list(mask.shape)}"
        )
    return differ


def crosses_to_gpu(mask: Tensor, x: object) -> bool:
    """As in torch's `x[mask]`, a CPU mask may select from a GPU tensor."""
    return mask.is_cpu and isinstance(x, Tensor) and x.is_cuda


def covered(x: Tensor, mask_shape: torch.Size, beside: Tensor, dim: int = 0) -> tuple[Shape, Shape]:
    """Check that `x` has the mask's shape from `dim` on, and is on the device of `beside`.

    Return the sizes of `x` before the mask's dims (the planes), and those after them (a row).
    """
    values.tensor("x", x, beside)
    dim, ndim = values.integer("dim", dim), x.ndim
    if not -ndim <= dim <= ndim:
        raise IndexError(f"dim must be in the range [{-ndim}, {ndim - len(mask_shape)}], got {dim}")
    first = dim + ndim if dim < 0 else dim
    shape, stop = tuple(x.shape), first + len(mask_shape)
    if not match(shape[first:stop], mask_shape):
        where = f"have, from dim {dim} on," if dim else "start with"
        raise IndexError(f"x must {where} the mask's shape {list(mask_shape)}, got {list(shape)}")
    return shape[:first], shape[stop:]


def source_rows(rows: Tensor, x: Tensor, plane_shape: Shape, row_shape: Shape) -> None:
    """Check that `rows` is shaped as `x[mask]`, with any number of rows."""
    source(rows, x)
    dim = len(plane_shape)
    if rows.ndim <= dim or not match(rows.shape[dim + 1 :], row_shape):
        raise RuntimeError(
            f"source must be a stack of rows of shape {list(row_shape)}"
            f"{f' along dim {dim}' if dim else ''}, got {list(rows.shape)}"
        )
    if not match(rows.shape[:dim], plane_shape):
        raise RuntimeError(
            f"source must start with {list(plane_shape)}, as x does, got {list(rows.shape)}"
        )


def has_rows(name: str, mask_shape: torch.Size) -> None:
    if not mask_shape:
        raise IndexError(f"{name} needs a mask with at least one dim, whose last runs along a row")


def offsets(mask_shape: torch.Size) -> None:
    has_rows("offsets", mask_shape)
    if not holds((flags := math.prod(mask_shape)) < 2**31):
        raise RuntimeError(
            f"offsets are int32, so the mask must have fewer than 2^31 flags, got {flags}: "
            "use counts.flatten().cumsum(0)"
        )


def compact(
    x: Tensor, mask_shape: torch.Size, beside: Tensor, size: int | None, fill: Scalar, side: str
) -> tuple[Shape, int, Scalar]:
    """Check the arguments of `compact`. Return an entry's shape, the size and the fill value."""
    has_rows("compact", mask_shape)
    _, entry_shape = covered(x, mask_shape, beside)
    if side not in ("left", "right"):
        raise ValueError(f'side must be "left" or "right", got {side!r}')
    size = mask_shape[-1] if size is None else values.size(size)
    return entry_shape, size, values.fill("fill_value", fill, x.dtype)
