"""How many flags are true in each row of a mask, and before it."""

from __future__ import annotations

import math

import torch
import triton.language as tl
from torch import Tensor

from ..._runtime import Run, allocator
from ..._runtime.launch import kernel
from ..primitives.layout import Dims, first_position
from ..primitives.rows import tiles
from ..tuning import Counts
from .ranked import groups_for, selected_before


def prepare_counts(bits: Tensor, width: int, shape: Dims) -> Run:
    new_out = allocator(bits, shape[:-1], torch.int64)
    return _bind(width, shape, math.prod(shape[:-1]), new_out, each=True)


def prepare_offsets(bits: Tensor, width: int, shape: Dims) -> Run:
    n = math.prod(shape[:-1]) + 1
    return _bind(width, shape, n, allocator(bits, (n,), torch.int32), each=False)


def _bind(width: int, shape: Dims, n: int, new_out: Run, each: bool) -> Run:
    if n == 0:
        return lambda _: new_out()
    scalars = groups_for(math.prod(shape) // width), width, shape[-1], n
    return _count_rows.bind(tiles(n, Counts.TILE), scalars, (each, Counts.TILE)).into(new_out)


@kernel(unspecialized="groups length n")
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
    """Store the true flags before each of `n` rows, or with EACH, those in it."""
    row = first_position(TILE) + tl.arange(0, TILE)
    first = tl.minimum(row, n - 1) * length
    count = selected_before(bits_ptr, groups, width, first)
    if EACH:
        count = selected_before(bits_ptr, groups, width, first + length) - count
    tl.store(out_ptr + row, count, row < n)
