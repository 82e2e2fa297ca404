"""Bitmask compaction and the packing of its masks, in plain torch."""

from __future__ import annotations

from typing import Any

import torch
from torch import Tensor
from torch.nn.functional import pad

from .._checks import compaction as checks
from .._checks.sizes import surely
from .._checks.values import Scalar
from ._dtypes import move_exactly, scalar_like


def compaction(
    yv: Tensor, yi: Tensor, bitmask: Any, sentinel: int = -1, *, fill_value: Scalar | None = None
) -> tuple[Tensor, Tensor]:
    """In each row of `yv` and `yi`, move the entries whose `yi` is set in `bitmask` to the front.

    The indices are padded with `sentinel`, and so are the values unless `fill_value` is given. It
    is the plain-torch twin of `bitsieve.compaction`.
    """
    bitmask = checks.bitmask_tensor(bitmask)
    sentinel, fill_value = checks.compaction(yv, yi, bitmask, sentinel, fill_value)
    flags = flags_of(bitmask, yi.shape[0])
    n, index = flags.shape[1], yi.long()
    # Indices outside the mask all read one extra flag, which is false.
    index = index.where((index >= 0) & (index < n), n)
    keep = pad(flags, (0, 1)).gather(1, index)
    # Any non-zero byte is true, but a GPU's sort orders by the byte. `where` makes them all 1.
    kept, order = torch.where(keep, True, False).sort(dim=1, descending=True, stable=True)

    def compact(x: Tensor, fill: Tensor) -> Tensor:
        return x.gather(1, order).where(kept, fill).contiguous()

    values = move_exactly(compact, yv, scalar_like(yv, fill_value))
    return values, compact(yi, scalar_like(yi, sentinel))


def flags_of(bitmask: Tensor, rows: int) -> Tensor:
    """Any form of a bitmask as bool `[rows, n]`."""
    bitmask = bitmask if bitmask.ndim == 2 else bitmask[:, None]
    bitmask = bitmask.expand(rows, -1) if surely(bitmask.shape[0] == 1) else bitmask[:rows]
    return bitmask if bitmask.dtype == torch.bool else unpack_bits(bitmask, 32 * bitmask.shape[1])


def pack_bits(mask: Tensor) -> Tensor:
    """Pack the flags along the last dim of `mask` into int32 words, lowest bit first.

    It is the plain-torch twin of `bitsieve.pack_bits`.
    """
    checks.pack_bits(mask)
    words = (mask.shape[-1] + 31) // 32
    flags = pad(torch.where(mask, 1, 0), (0, 32 * words - mask.shape[-1]))
    bits = flags.unflatten(-1, (words, 32)) << torch.arange(32, device=mask.device)
    return bits.sum(-1).int().contiguous()


def unpack_bits(words: Tensor, n: int) -> Tensor:
    """Return the first `n` flags in each row of `words`, lowest bit first, as bool.

    It is the plain-torch twin of `bitsieve.unpack_bits`.
    """
    n = checks.unpack_bits(words, n)
    flag = torch.arange(n, device=words.device)
    return ((words.long()[..., flag // 32] >> flag % 32) & 1).bool().contiguous()
