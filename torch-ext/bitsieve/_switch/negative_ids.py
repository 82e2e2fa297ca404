"""Ids that count from the end, which torch takes in places and the functions never do."""

from __future__ import annotations

from typing import Any, Callable

import torch
from torch import Tensor

from .._views import expanded, unexpanded


def from_front(ids: Tensor, size: int) -> Tensor:
    """With no negative ids. One out of range stays so, for the kernel to assert."""
    ids = ids if size < 2**31 else ids.long()
    return torch.add(ids, ids < 0, alpha=size)


def as_a_sum_takes(index: Tensor, size: int) -> Tensor:
    """In deterministic mode a GPU's sums by index are torch's `index_put_`, which wraps."""
    if not torch.are_deterministic_algorithms_enabled():
        return index
    entries, dims = unexpanded(index)
    return expanded(from_front(entries, size), dims, index.shape)


def wrapping_if_deterministic(add: Callable[..., Tensor]) -> Callable[..., Tensor]:
    def run(x: Tensor, dim: int, index: Tensor, addends: Tensor, **options: Any) -> Tensor:
        return add(x, dim, as_a_sum_takes(index, x.shape[dim]), addends, **options)

    return run
