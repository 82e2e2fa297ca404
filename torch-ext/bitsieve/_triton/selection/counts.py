"""How many flags are true in each row of a mask, and before it."""

from __future__ import annotations

import math

import torch
import triton.language as tl
from torch import Tensor

from ..._runtime import Allocate, Run, allocator
from ..._runtime.launch import into, kernel
from ..primitives.layout import Dims, first_position
from ..primitives.rows import tiles
from .ranked import groups_for, selected_before
from .tuning import Counts


def prepare_counts(bits: Tensor, width: int, shape: Dims) -> Run[[Tensor], Tensor]:
    new_out = allocator(bits, shape[:-1], torch.int64)
    return _bind(width, shape, math.prod(shape[:-1]), new_out, each=True)


def prepare_offsets(bits: Tensor, width: int, shape: Dims) -> Run[[Tensor], Tensor]:
    n = math.prod(shape[:-1]) + 1
    return _bind(width, shape, n, allocator(bits, (n,), torch.int32), each=False)


def _bind(width: int, shape: Dims, n: int, new_out: Allocate, each: bool) -> Run[[Tensor], Tensor]:
    if n == 0:
        return lambda sizes, bits: new_out(sizes)
    groups, tile = groups_for(math.prod(shape) // width), Counts.TILE
    count = _count_rows.bind(
        tiles(n, tile), groups=groups, width=width, length=shape[-1], n=n, EACH=each, TILE=tile
    )
    return into(count, new_out)


@kernel(pointers=2, unspecialized="groups length n")
def _count_rows(
    bits_ptr: tl.tensor,
    out_ptr: tl.tensor,
    groups: tl.tensor,
    width: tl.tensor,
    length: tl.tensor,
    n: tl.tensor,
    EACH: tl.constexpr,
    TILE: tl.constexpr,
) -> None:
    """Store the number of true flags before each of `n` rows, or with EACH, the number in it."""
    row = first_position(TILE) + tl.arange(0, TILE)
    first = tl.minimum(row, n - 1) * length
    count = selected_before(bits_ptr, groups, width, first)
    if EACH:
        count = selected_before(bits_ptr, groups, width, first + length) - count
    tl.store(out_ptr + row, count, row < n)
