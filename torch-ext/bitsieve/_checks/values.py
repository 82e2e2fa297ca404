"""Checks on one argument at a time. All are plain Python, so torch.compile traces them away."""

from __future__ import annotations

import math
import operator
from typing import Any, Union, cast

import torch
from torch import Tensor

Scalar = Union[bool, int, float, complex]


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
    if type(value) is int or isinstance(value, torch.SymInt):
        return cast(int, value)  # operator.index would pin a symbolic size to its present value
    if isinstance(value, bool) or not hasattr(value, "__index__"):
        raise TypeError(f"{name} must be an int, got {type(value).__name__}")
    return operator.index(value)


def size(value: Any) -> int:
    value = integer("size", value)
    if torch.compiler.is_compiling():
        torch._check(value >= 0)  # the value may depend on data, and allow no branch
    elif value < 0:
        raise RuntimeError(f"size must be a non-negative integer, got {value}")
    return value


def fill(name: str, value: Any, dtype: torch.dtype) -> Scalar:
    """Return `value` as a Python number that `dtype` can hold. As in torch, unsigned -1 wraps."""
    if type(value) is int and -1 <= value <= 1:
        return value
    if not isinstance(value, (int, float, complex)):
        if isinstance(value, Tensor) or getattr(value, "ndim", None) != 0:
            raise TypeError(f"{name} must be a number, got {type(value).__name__}")
        value = value.item()  # a NumPy scalar
    if not _holds(dtype, value):
        raise RuntimeError(f"{name} must be a value that {dtype} can hold, got {value}")
    return value


def _holds(dtype: torch.dtype, value: Scalar) -> bool:
    if isinstance(value, complex):
        return dtype.is_complex and _holds(dtype, value.real) and _holds(dtype, value.imag)
    if dtype.is_floating_point or dtype.is_complex:
        if abs(value) == math.inf:
            return dtype.itemsize > 1 or dtype == torch.float8_e5m2
        return not abs(value) > torch.finfo(dtype).max  # true of NaN
    if dtype == torch.bool:
        return True
    return torch.iinfo(dtype).min <= value <= torch.iinfo(dtype).max and value % 1 == 0
