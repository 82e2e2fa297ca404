"""Selection by rank, in plain torch."""

from __future__ import annotations

import math
from typing import Any

import torch
from torch import Tensor
from torch.nn.functional import pad

from .._checks import ranking as checks
from .._checks.compaction import bitmask_tensor
from ._compaction import flags_of
from ._dtypes import move_exactly, scalar_like


def topk(
    input: Tensor,
    k: int,
    dim: int = -1,
    largest: bool = True,
    sorted: bool = True,
    *,
    bitmask: Any = None,
) -> torch.return_types.topk:
    """Return the `k` best elements of `input` along `dim`, and their indices, by a stable sort.

    `largest` says whether the best are the largest, `sorted` whether they come best first, and
    `bitmask` which elements may be chosen. It is the plain-torch twin of `bitsieve.topk`.
    """
    bitmask = bitmask_tensor(bitmask)
    k, dim = checks.topk(input, bitmask, k, dim, largest, sorted)
    numbers = input.detach()
    if input.is_floating_point():  # On a GPU, the sort would tell one NaN from another.
        numbers = numbers.where(~numbers.isnan(), math.nan)
    order = numbers.sort(dim=dim, descending=largest, stable=True).indices

    if bitmask is not None:
        rows, length = input.shape
        allowed = pad(flags_of(bitmask, rows), (0, length)).gather(1, order)
        allowed, to_front = torch.where(allowed, True, False).sort(descending=True, stable=True)
        order = order.gather(1, to_front).where(allowed, -1)
    indices = order.narrow(dim, 0, k) if input.ndim else order
    if not sorted:  # As the kernels do, order by index and keep the padding at the back.
        indices = indices.gather(dim, indices.where(indices >= 0, 2**62).argsort(dim))
    indices = indices.clone(memory_format=torch.contiguous_format)

    def take(x: Tensor, padding: Tensor) -> Tensor:
        return x.gather(dim, indices.clamp(min=0)).where(indices >= 0, padding).contiguous()

    values = move_exactly(take, input, scalar_like(input, checks.worst(input.dtype, largest)))
    return torch.return_types.topk((values, indices))
