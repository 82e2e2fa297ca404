"""Which tensors the switch takes: those for which the functions are known to equal torch's."""

from __future__ import annotations

from typing import Any

import torch
from torch import Tensor

from .._internals import is_alias
from .._runtime.tracks import ORDINARY_TYPES

# torch has every covered operator in these. In others, the switch must raise where torch does.
_DTYPES = frozenset(
    (
        *(torch.bool, torch.uint8, torch.int8, torch.int16, torch.int32, torch.int64),
        *(torch.float16, torch.bfloat16, torch.float32, torch.float64),
        *(torch.complex64, torch.complex128),
    )
)


def bare(arguments: tuple[Any, ...], is_written: bool) -> list[Any] | None:
    """The arguments as autograd does not know them: torch records the call and counts its write.

    It is None where torch has rules of its own: for subclasses, empty tensors, a 0-dim input, and a
    destination that shares memory.
    """
    x = arguments[0]
    if x.dtype not in _DTYPES or not x.ndim or (is_written and not _has_own_elements(x)):
        return None
    stripped: list[Any] = []
    for argument in arguments:
        # Only the last item of a subscript's list can be a tensor that is taken.
        item = argument[-1] if type(argument) is list and argument else argument
        if isinstance(item, Tensor):
            if type(item) not in ORDINARY_TYPES or not item.numel():
                return None
            if is_written and stripped and is_alias(x, item):
                return None
            if item is argument and (item.requires_grad or is_written):
                argument = item.data
        stripped.append(argument)
    return stripped


def _has_own_elements(x: Tensor) -> bool:
    """Windows that overlap get atomics from torch, and would race here."""
    if x.is_contiguous():
        return True
    reach = 0
    for stride, size in sorted(zip(x.stride(), x.shape)):
        if size > 1 and stride <= reach:
            return False
        reach += (size - 1) * stride
    return True
