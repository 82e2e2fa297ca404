"""An index that is given by offsets. Its entries are in order already, so it needs only starts.

Its `pairs` have the shape `[entries, 0]`: they hold no data, and only carry the number of entries.
"""

from __future__ import annotations

import triton.language as tl
from torch import Tensor

from ..._checks.indexing import BAD_OFFSETS, assert_offsets
from ..._runtime import INTERPRETED, Run, Sizes, allocator
from ..._runtime.launch import into, kernel
from ..primitives.layout import first_position
from ..primitives.rows import tiles
from .runs import target_at
from .sort import position_dtype
from .tuning import Offsets

_BAD_OFFSETS = tl.constexpr(BAD_OFFSETS)


def prepare_read_offsets(offsets: Tensor, entries: int) -> Run[[Tensor], tuple[Tensor, Tensor]]:
    """The `run` gives the empty pairs and the starts."""
    size = offsets.shape[0] - 1
    dtype, stride = position_dtype(entries, size), offsets.stride(0)
    new_pairs = allocator(offsets, (entries, 0), dtype)
    launch = _read_offsets.bind(
        tiles(size + 2, Offsets.TILE), stride=stride, size=size, n=entries, TILE=Offsets.TILE
    )
    read = into(launch, allocator(offsets, (size + 2,), dtype))

    def run(sizes: Sizes, offsets: Tensor) -> tuple[Tensor, Tensor]:
        pairs = new_pairs(sizes)
        if INTERPRETED:  # The interpreter skips device assertions.
            assert_offsets(offsets, len(pairs))
        return pairs, read(sizes, offsets)

    return run


def prepare_list_pairs(pairs: Tensor, starts: Tensor) -> tuple[Tensor, Run[[Tensor], Tensor]]:
    """Prepare to compute the `[entries, 2]` pairs, for a kernel that needs each entry's target.

    Return a stand-in with their shape and dtype, and `run(sizes, starts)`, which makes them.
    """
    n, size = pairs.shape[0], starts.shape[0] - 2
    launch = _list_pairs.bind(tiles(n, Offsets.TILE), size=size, n=n, TILE=Offsets.TILE)
    return pairs.new_empty((n, 2)), into(launch, allocator(starts, (n, 2), starts.dtype))


@kernel(pointers=2, unspecialized="size n", asserts=True)
def _read_offsets(
    offsets_ptr: tl.tensor,
    starts_ptr: tl.tensor,
    stride: tl.tensor,
    size: tl.tensor,
    n: tl.tensor,
    TILE: tl.constexpr,
) -> None:
    target = first_position(TILE) + tl.arange(0, TILE)
    start = tl.where(target <= size, tl.load(offsets_ptr + target * stride, target <= size), n)
    before = tl.load(offsets_ptr + (target - 1) * stride, (target > 0) & (target <= size + 1), 0)
    tl.device_assert(before <= start, _BAD_OFFSETS)
    tl.store(starts_ptr + target, start, target <= size + 1)


@kernel(pointers=2, unspecialized="size n")
def _list_pairs(
    starts_ptr: tl.tensor, pairs_ptr: tl.tensor, size: tl.tensor, n: tl.tensor, TILE: tl.constexpr
) -> None:
    position = first_position(TILE) + tl.arange(0, TILE)
    entry, exists = position.to(starts_ptr.dtype.element_ty), position < n
    pair = tl.join(target_at(starts_ptr, entry, exists, size), entry)
    tl.store(pairs_ptr + 2 * position[:, None] + tl.arange(0, 2)[None, :], pair, exists[:, None])
