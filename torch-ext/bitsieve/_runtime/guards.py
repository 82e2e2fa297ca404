"""Testing in one C call that tensors are like some earlier ones, with Dynamo's `TensorGuards`.

It compares each tensor's type, dtype, device, rank and `requires_grad`, and its dispatch keys under
this thread's modes. It does not compare sizes or strides.
"""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any, Callable

from .._internals import tensor_guard


def guard(tensors: Sequence[Any]) -> Callable[..., bool]:
    """Return `accepts(*tensors)`. It skips Nones, so the caller must check where those are."""
    present = [x for x in tensors if x is not None]
    # `TensorGuards` rejects a call that passes one tensor twice, so each then gets its own guard.
    if len(set(map(id, present))) < len(present):
        singles = [guard([x]) for x in tensors]
        return lambda *tensors: all(accepts(x) for accepts, x in zip(singles, tensors))
    if not present:
        return lambda *_: True
    check = tensor_guard(present)
    if len(present) == len(tensors):
        return check
    if len(present) == 1 and present[0] is tensors[0]:
        return lambda x, *_: check(x)
    return lambda *tensors: check(*[x for x in tensors if x is not None])
