"""`compaction` as one would write it in torch, which has no such function.

No spelling is the fastest at every size, so a case takes its best. All trust their indices.
"""

from __future__ import annotations

import torch
from torch import Tensor

Results = tuple[Tensor, Tensor]


def _kept(yi: Tensor, words: Tensor) -> Tensor:
    return (words.gather(1, yi >> 5) >> (yi & 31) & 1).bool()


def _scattered(yv: Tensor, yi: Tensor, keep: Tensor, kept_so_far: Tensor) -> Results:
    """Dropped entries fill each row from its end, so every place is written once."""
    from_end = torch.arange(yi.shape[1] - 1, -1, -1, device=yi.device)
    place = torch.where(keep, kept_so_far - 1, from_end + kept_so_far)
    values, indices = (torch.empty_like(y).scatter_(1, place, y.where(keep, -1)) for y in (yv, yi))
    return values, indices


def by_cumsum(yv: Tensor, yi: Tensor, words: Tensor) -> Results:
    keep = _kept(yi, words)
    return _scattered(yv, yi, keep, keep.cumsum(1, dtype=torch.int32))


def by_cumsum_of_columns(yv: Tensor, yi: Tensor, words: Tensor) -> Results:
    """torch's eager scan is slow along a short last dim."""
    keep = _kept(yi, words)
    return _scattered(yv, yi, keep, keep.t().cumsum(0, dtype=torch.int32).t())


def by_sorting(yv: Tensor, yi: Tensor, words: Tensor) -> Results:
    keep, order = _kept(yi, words).sort(dim=1, descending=True, stable=True)
    return yv.gather(1, order).where(keep, -1), yi.gather(1, order).where(keep, -1)


def by_counting(yv: Tensor, yi: Tensor, words: Tensor) -> Results:
    """Each place counts the entries before its own, which a compiler can fuse with the gathers."""
    kept_so_far, k = _kept(yi, words).cumsum(1, dtype=torch.int32), yi.shape[1]
    place = torch.arange(k, dtype=torch.int32, device=yi.device)
    source = (kept_so_far[:, None, :] <= place[:, None]).sum(2)
    is_filled, source = source < k, source.clamp(max=k - 1)
    return yv.gather(1, source).where(is_filled, -1), yi.gather(1, source).where(is_filled, -1)


SPELLINGS = by_cumsum, by_cumsum_of_columns, by_sorting, by_counting
