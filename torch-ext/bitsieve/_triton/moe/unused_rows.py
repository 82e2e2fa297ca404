"""Zeroing the rows past the last expert's, which no product writes."""

from __future__ import annotations

import triton.language as tl

from ..._runtime.launch import Launch, kernel
from ..primitives.layout import first_position
from ..primitives.payload import pad
from ..primitives.rows import tiles
from .tuning import UnusedRows

_TILE = tl.constexpr(UnusedRows.TILE)


def bind_clear_unused(rows: int, width: int, experts: int) -> Launch:
    """`launch(sizes, out, offsets)`, where both are contiguous and neither is empty."""
    programs = min(tiles(rows * width, UnusedRows.TILE), UnusedRows.MOST_PROGRAMS)
    return _clear_unused.bind(programs, n=rows * width, width=width, experts=experts)


@kernel(pointers=2, unspecialized="n width experts")
def _clear_unused(
    out_ptr: tl.tensor, offsets_ptr: tl.tensor, n: tl.tensor, width: tl.tensor, experts: tl.tensor
) -> None:
    """Only the GPU knows how many rows are unused, so a few programs take turns at their tiles."""
    used = tl.load(offsets_ptr + experts - 1).to(tl.int64) * width
    first = used // _TILE * _TILE + first_position(_TILE)
    while first < n:
        pad(out_ptr, tl.multiple_of(first, _TILE), used, n, tl.zeros((), tl.int32), _TILE)
        first += tl.num_programs(0) * _TILE
