"""Negative ids count from the end in some of torch's operators, but never in our functions."""

from __future__ import annotations

from typing import Any, Callable

import torch
from torch import Tensor

from .._views import expanded, unexpanded


def from_front(ids: Tensor, size: int) -> Tensor:
    """Add `size` to each negative id. An id out of range stays so, and the kernel asserts on it."""
    ids = ids if size < 2**31 else ids.long()
    return torch.add(ids, ids < 0, alpha=size)


def wrapped_if_deterministic(index: Tensor, size: int) -> Tensor:
    """Wrap negative ids if torch's sums by index would.

    They do on a GPU in deterministic mode, where torch runs them as `index_put_`.
    """
    if not torch.are_deterministic_algorithms_enabled():
        return index
    entries, dims = unexpanded(index)
    return expanded(from_front(entries, size), dims, index.shape)


def wrapping_if_deterministic(add: Callable[..., Tensor]) -> Callable[..., Tensor]:
    """Return `add`, with its index passed through `wrapped_if_deterministic`."""

    def run(x: Tensor, dim: int, index: Tensor, addends: Tensor, **options: Any) -> Tensor:
        return add(x, dim, wrapped_if_deterministic(index, x.shape[dim]), addends, **options)

    return run
