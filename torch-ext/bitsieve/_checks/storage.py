"""Refusing a tensor whose storage was freed, as FSDP does to parameters between their uses."""

from __future__ import annotations

from collections.abc import Iterable
from typing import Any

from torch import Tensor

# A freed tensor's address is just its offset into the storage, and no offset is this large. So a
# tensor with a higher address needs no further check.
FREED_BELOW = 1 << 40


def is_freed(x: Tensor) -> bool:
    return x.numel() > 0 and not x.untyped_storage().nbytes()


def refuse_freed(tensors: Iterable[Any]) -> None:
    for x in tensors:
        if isinstance(x, Tensor) and is_freed(x):
            raise RuntimeError(
                f"a tensor of shape {list(x.shape)} has elements, but its data is not allocated: "
                "its storage was freed, as FSDP does to a parameter between its uses"
            )
