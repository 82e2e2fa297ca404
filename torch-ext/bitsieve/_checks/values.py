"""Checks on one argument at a time. All are plain Python, so torch.compile traces them away."""

from __future__ import annotations

import math
import operator
from typing import Any, Union, cast

import torch
from torch import Tensor

from .sizes import holds, surely

Scalar = Union[bool, int, float, complex]

_WIDEST_INTEGERS = torch.int64, torch.uint64


def tensor(name: str, value: Any, beside: Tensor | None = None) -> None:
    """`value` is an ordinary dense tensor, on the same device as `beside`."""
    if not isinstance(value, Tensor):
        raise TypeError(f"{name} must be a Tensor, got {type(value).__name__}")
    if value.layout is not torch.strided or value.is_nested or value.is_quantized:
        raise NotImplementedError(f"{name} must be dense, got a sparse, nested or quantized tensor")
    if beside is not None and value.device != beside.device:
        raise RuntimeError(
            f"{name} must be on the same device as the other tensors, {beside.device}, "
            f"got {value.device}"
        )


def mask(value: Any, beside: Tensor | None = None) -> None:
    tensor("mask", value, beside)
    if value.dtype != torch.bool:
        raise RuntimeError(f"mask must have dtype torch.bool, got {value.dtype}")


def same_dtype(name: str, value: Tensor, data: Tensor) -> None:
    if value.dtype != data.dtype:
        raise RuntimeError(f"{name} must have the data's dtype, {data.dtype}, got {value.dtype}")


def integer(name: str, value: Any) -> int:
    if type(value) is int:
        return value
    number = _from_numpy(value)
    if type(number) is int or isinstance(number, torch.SymInt):
        return cast(int, number)  # operator.index would pin a symbolic size to its present value
    if isinstance(number, bool) or not hasattr(number, "__index__"):
        raise TypeError(f"{name} must be an int, got {type(value).__name__}")
    return operator.index(number)


def size(value: Any) -> int:
    value = integer("size", value)
    if not holds(value >= 0):
        raise RuntimeError(f"size must be a non-negative integer, got {value}")
    return value


def fill(name: str, value: Any, dtype: torch.dtype) -> Scalar:
    """Return `value` as a Python number that `dtype` can hold. As in torch, unsigned -1 wraps."""
    number = value if type(value) is int else _from_numpy(value)
    if not isinstance(number, (int, float, complex, torch.SymInt, torch.SymFloat)):
        raise TypeError(f"{name} must be a number, got {type(value).__name__}")
    if isinstance(number, int) and surely(number == 0):  # zero bits pad every dtype
        return number
    if not _can_hold(dtype, number):
        raise RuntimeError(f"{name} must be a value that {dtype} can hold, got {number}")
    if isinstance(number, int) and surely(abs(number) >= 2**63) and dtype not in _WIDEST_INTEGERS:
        return True if dtype == torch.bool else float(number)  # torch takes no wider integer
    if isinstance(number, float) and not (dtype.is_floating_point or dtype.is_complex):
        return number if dtype == torch.bool else int(number)
    return cast(Scalar, number)


def _from_numpy(value: Any) -> Any:
    if isinstance(value, (Tensor, int, float)) or getattr(value, "ndim", None) != 0:
        return value
    # Dynamo keeps it as a tensor, and cannot trace `item` on one that was made in the graph.
    return (torch.as_tensor(value) if torch.compiler.is_dynamo_compiling() else value).item()


def _can_hold(dtype: torch.dtype, value: Any) -> bool:
    if isinstance(value, complex):
        return dtype.is_complex and _can_hold(dtype, value.real) and _can_hold(dtype, value.imag)
    if dtype == torch.bool:
        return True
    if dtype.is_floating_point or dtype.is_complex:
        if isinstance(value, float) and surely(value != value):
            return True
        if isinstance(value, float) and surely(abs(value) == math.inf):
            return dtype.itemsize > 1 or dtype == torch.float8_e5m2
        highest = torch.finfo(dtype).max
        lowest = 0 if dtype == torch.float8_e8m0fnu else -highest  # it has no sign
        return holds(value >= lowest) and holds(value <= highest)
    lowest, highest = torch.iinfo(dtype).min or -1, torch.iinfo(dtype).max
    return holds(value >= lowest) and holds(value <= highest) and holds(value % 1 == 0)
