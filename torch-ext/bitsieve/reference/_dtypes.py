"""Moving data exactly in any dtype.

torch's indexing refuses some dtypes. In others it may change the bits of a NaN, or of a true bool.
"""

from __future__ import annotations

from typing import Callable

import torch
from torch import Tensor

from .._checks.values import INTEGER_OF_SIZE, Scalar, scalar_tensor
from .._internals import in_forward_mode, in_func_transform

# torch moves these bit for bit.
_NATIVE = (
    *(torch.uint8, torch.int8, torch.int16, torch.int32, torch.int64),
    *(torch.float32, torch.float64, torch.complex64, torch.complex128),
)


def summable(x: Tensor) -> Tensor:
    """Return `x` in a dtype to sum in. Floats get at least 32 bits, which autocast leaves alone."""
    if x.dtype in (*_NATIVE, torch.bool):
        return x
    return x.to(torch.complex64 if x.is_complex() else torch.float32)


def computable(x: Tensor) -> Tensor:
    """Return `x` in a dtype that torch can compute with. The same elements are zero."""
    return x if x.dtype in (torch.float16, torch.bfloat16) else summable(x)


def move_exactly(
    move: Callable[..., Tensor], *data: Tensor, widen: Callable[[Tensor], Tensor] = summable
) -> Tensor:
    """Return `move(*data)` bit for bit, for a function that only rearranges elements."""
    dtype = data[0].dtype
    if dtype in _NATIVE:
        return move(*data)
    integer = INTEGER_OF_SIZE[dtype.itemsize]
    is_float = dtype.is_floating_point or dtype.is_complex
    if in_func_transform():  # vmap cannot view bits, so only the values are exact.
        return move(*(widen(x) if is_float else x.to(integer) for x in data)).to(dtype)
    bits = move(*(x.resolve_conj().resolve_neg().view(integer) for x in data))
    if not (is_float and _may_be_differentiated(data)):
        return bits.view(dtype)
    # An integer view has no gradient, so move the numbers too, and then overwrite their bits.
    result = move(*map(widen, data)).to(dtype)
    result.detach().view(integer).copy_(bits)
    return result


def _may_be_differentiated(data: tuple[Tensor, ...]) -> bool:
    if any(x.requires_grad for x in data) or in_forward_mode():
        return True
    # An exported program may get a gradient later, but torch cannot compute with float4.
    return torch.compiler.is_exporting() and data[0].dtype != torch.float4_e2m1fn_x2


def scalar_like(x: Tensor, value: Scalar) -> Tensor:
    return scalar_tensor(value, x.dtype, x.device)
