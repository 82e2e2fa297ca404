"""Testing in one C call that tensors are like some earlier ones, with Dynamo's `TensorGuards`.

It compares types, dtypes, devices, sizes, strides and `requires_grad`, and dispatch keys under this
thread's modes.
"""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any, Callable

from torch import Tensor

from .._internals import tensor_guard

# A tensor's sizes and strides, with None for each that may differ.
Pattern = Callable[[Tensor], tuple[list[Any], list[Any]]]


def free_sizes(x: Tensor) -> tuple[list[Any], list[Any]]:
    return [None] * x.ndim, [None] * x.ndim


def free_rows(x: Tensor) -> tuple[list[Any], list[Any]]:
    """A single row stays fixed: layouts leave its stride out, and it may be broadcast."""
    rows, *rest = x.shape
    return [None if rows > 1 else rows, *rest], list(x.stride())


def guard(tensors: Sequence[Any], pattern: Pattern | None = None) -> Callable[..., bool]:
    """Return `accepts(*tensors)`. It skips Nones, whose places the caller must compare."""
    present = [x for x in tensors if x is not None]
    if len(set(map(id, present))) < len(present):  # TensorGuards fails a tensor that comes twice
        singles = [guard([x], pattern) for x in tensors]
        return lambda *tensors: all(accepts(x) for accepts, x in zip(singles, tensors))
    if not present:
        return lambda *_: True
    sizes, strides = map(list, zip(*map(pattern, present))) if pattern else (None, None)
    check = tensor_guard(present, sizes, strides)
    if len(present) == len(tensors):
        return check
    if len(present) == 1 and present[0] is tensors[0]:
        return lambda x, *_: check(x)
    return lambda *tensors: check(*[x for x in tensors if x is not None])
