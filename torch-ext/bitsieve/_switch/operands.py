"""Which tensors the switch takes: those on which our functions are known to match torch's."""

from __future__ import annotations

from typing import Any

import torch
from torch import Tensor

from .._internals import is_alias
from .._runtime.tracks import ORDINARY_TYPES

# torch supports these dtypes in every covered operator. Others are handed back, so that they raise
# wherever torch raises.
_DTYPES = frozenset(
    (
        *(torch.bool, torch.uint8, torch.int8, torch.int16, torch.int32, torch.int64),
        *(torch.float16, torch.bfloat16, torch.float32, torch.float64),
        *(torch.complex64, torch.complex128),
    )
)


def bare(arguments: tuple[Any, ...], is_written: bool) -> list[Any] | None:
    """Return the arguments with their tensors hidden from autograd, or None to hand the call back.

    torch itself records the call and bumps the version of a tensor that `is_written`, so our
    function must not do either again. The result is None where torch has special rules: for rare
    dtypes, subclasses, empty tensors, a 0-dim input, and a destination that shares memory.
    """
    x = arguments[0]
    if x.dtype not in _DTYPES or not x.ndim or (is_written and not _has_own_elements(x)):
        return None
    stripped: list[Any] = []
    for argument in arguments:
        # A subscript comes as a list, and is taken only if its one tensor is the last item.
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
    """Whether no two elements can share an address.

    torch adds into overlapping elements with atomics, but our kernels would race on them.
    """
    if x.is_contiguous():
        return True
    reach = 0
    for stride, size in sorted(zip(x.stride(), x.shape)):
        if size > 1 and stride <= reach:
            return False
        reach += (size - 1) * stride
    return True
