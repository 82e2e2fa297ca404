"""A tensor may have lost its memory, as FSDP's parameters do between their uses."""

from __future__ import annotations

from collections.abc import Iterable
from typing import Any

from torch import Tensor

# Such a tensor's address is only its offset, and no storage is so long that an offset gets here.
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
