"""Checks on one argument at a time. All are plain Python, so torch.compile traces them away."""

from __future__ import annotations

import math
import operator
from typing import Any, Union, cast

import torch
from torch import Tensor

from .._symbolic import Outline, Symbol
from .sizes import holds, surely

Scalar = Union[bool, int, float, complex]

INTEGER_OF_SIZE = {1: torch.int8, 2: torch.int16, 4: torch.int32, 8: torch.int64}
_WIDEST_INTEGERS = torch.int64, torch.uint64

_FLOAT4 = torch.float4_e2m1fn_x2
_FLOAT4_MAGNITUDES = 0.0, 0.5, 1.0, 1.5, 2.0, 3.0, 4.0, 6.0  # in the order of their bit codes
# torch gives the bits of these dtypes no numeric meaning, so they can only be filled with zero.
_OPAQUE = (
    *(torch.bits1x8, torch.bits2x4, torch.bits4x2, torch.bits8, torch.bits16),
    *(getattr(torch, f"{kind}{bits}") for kind in ("int", "uint") for bits in range(1, 8)),
)


def tensor(name: str, value: Any, beside: Tensor | None = None) -> None:
    """Raise unless `value` is an ordinary dense tensor, on the same device as `beside`."""
    if not isinstance(value, (Tensor, Outline)):
        raise TypeError(f"{name} must be a Tensor, got {type(value).__name__}")
    if value.layout is not torch.strided or value.is_nested or value.is_quantized:
        raise NotImplementedError(f"{name} must be dense, got a sparse, nested or quantized tensor")
    if beside is not None and value.device != beside.device:
        raise RuntimeError(
            f"{name} must be on the same device as the other tensors, {beside.device}, "
            f"got {value.device}"
        )


def is_sharded(value: Any) -> bool:
    """Whether `value` is a DTensor. This avoids importing that class, which takes a second."""
    return type(value) is not Tensor and isinstance(value, Tensor) and hasattr(value, "placements")


def mask(value: Any, beside: Tensor | None = None) -> None:
    tensor("mask", value, beside)
    if value.dtype != torch.bool:
        raise RuntimeError(f"mask must have dtype torch.bool, got {value.dtype}{_to_bool(value)}")


def _to_bool(mask: Tensor) -> str:
    """Advice for the error message. Integers may hold one flag each, or be packed words."""
    if mask.dtype in (torch.int32, torch.uint32):
        return ": pass unpack_bits(mask, n) for packed words, or mask != 0 for a flag in each"
    if mask.dtype is torch.int64:
        return ": pass mask.bool() for a flag in each, or unpack_bits(mask, n) for packed words"
    return "" if mask.is_floating_point() or mask.is_complex() else ": pass mask.bool()"


def same_dtype(name: str, value: Tensor, data: Tensor) -> None:
    if value.dtype != data.dtype:
        raise RuntimeError(f"{name} must have the data's dtype, {data.dtype}, got {value.dtype}")


def integer(name: str, value: Any) -> int:
    if type(value) is int:
        return value
    number = _from_numpy(value)
    if type(number) is int or isinstance(number, (torch.SymInt, Symbol)):
        return cast(int, number)  # `operator.index` would fix a symbolic size at its value.
    if isinstance(number, bool) or not hasattr(number, "__index__"):
        raise TypeError(f"{name} must be an int, got {type(value).__name__}")
    return operator.index(number)


def size(value: Any, name: str = "size") -> int:
    value = integer(name, value)
    if not holds(value >= 0):
        raise RuntimeError(f"{name} must be a non-negative integer, got {value}")
    return value


def fill(name: str, value: Any, dtype: torch.dtype) -> Scalar:
    """Return `value` as a Python number that `dtype` can hold. As in torch, unsigned -1 wraps."""
    number = value if type(value) is int else _from_numpy(value)
    if not isinstance(number, (int, float, complex, torch.SymInt, torch.SymFloat)):
        raise TypeError(f"{name} must be a number, got {type(value).__name__}")
    if isinstance(number, int) and surely(number == 0):  # Every dtype can be filled with zero.
        return number
    if not _can_hold(dtype, number):
        raise RuntimeError(f"{name} must be a value that {dtype} can hold, got {number}")
    if isinstance(number, int) and surely(abs(number) >= 2**63) and dtype not in _WIDEST_INTEGERS:
        return True if dtype == torch.bool else float(number)  # torch refuses so large an int.
    if isinstance(number, float) and not (dtype.is_floating_point or dtype.is_complex):
        return number if dtype == torch.bool else int(number)
    return cast(Scalar, number)


def scalar_tensor(value: Scalar, dtype: torch.dtype, device: torch.device | str) -> Tensor:
    """A value from `fill` as a 0-dim tensor, also in the dtypes that torch cannot fill."""
    if dtype == _FLOAT4:
        both_halves = _float4_code(cast(float, value)) * 0x11
        return torch.full((), both_halves, dtype=torch.uint8, device=device).view(dtype)
    if dtype in _OPAQUE:
        return torch.zeros((), dtype=INTEGER_OF_SIZE[dtype.itemsize], device=device).view(dtype)
    return torch.full((), value, dtype=dtype, device=device)


def _float4_code(value: float) -> int:
    """The 4-bit code of the float4 that is nearest to `value`. A tie goes to the even code."""
    code = 0
    for upper in range(1, len(_FLOAT4_MAGNITUDES)):
        middle = (_FLOAT4_MAGNITUDES[upper - 1] + _FLOAT4_MAGNITUDES[upper]) / 2
        if abs(value) > middle or (abs(value) == middle and upper % 2 == 0):
            code = upper
    return code + 8 * (math.copysign(1, value) < 0)


def _from_numpy(value: Any) -> Any:
    """Turn a NumPy scalar or 0-dim array into a Python number, and leave anything else alone."""
    if isinstance(value, (Tensor, int, float)) or getattr(value, "ndim", None) != 0:
        return value
    # Dynamo keeps it as a tensor, and cannot trace `item` on one that was made in the graph.
    return (torch.as_tensor(value) if torch.compiler.is_dynamo_compiling() else value).item()


def _can_hold(dtype: torch.dtype, value: Any) -> bool:
    if isinstance(value, complex):
        return dtype.is_complex and _can_hold(dtype, value.real) and _can_hold(dtype, value.imag)
    if dtype == torch.bool:
        return True
    if dtype in _OPAQUE:
        return holds(value == 0)
    if dtype == _FLOAT4:
        return holds(abs(value) <= _FLOAT4_MAGNITUDES[-1])
    if dtype.is_floating_point or dtype.is_complex:
        if isinstance(value, float) and surely(value != value):
            return True
        if isinstance(value, float) and surely(abs(value) == math.inf):
            return dtype.itemsize > 1 or dtype == torch.float8_e5m2
        highest = torch.finfo(dtype).max
        lowest = 0 if dtype == torch.float8_e8m0fnu else -highest  # e8m0 has no sign.
        return holds(value >= lowest) and holds(value <= highest)
    limits = torch.iinfo(dtype)
    lowest, highest = min(limits.min, -1), limits.max  # An unsigned dtype takes -1, which wraps.
    return holds(value >= lowest) and holds(value <= highest) and holds(value % 1 == 0)
