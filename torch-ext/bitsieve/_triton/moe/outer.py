"""The gradient of the experts' matrices: for each expert, the sum of its rows' outer products.

A program owns a tile of one matrix, and adds that expert's rows in order. So it needs no atomics.
"""

from __future__ import annotations

from collections.abc import Iterator
from itertools import count, takewhile
from typing import Any

import triton
import triton.language as tl
from torch import Tensor

from ..._runtime import INTERPRETED, Run, Sizes, allocator
from ..._runtime.launch import into, kernel
from ..primitives.flags import as_mask
from ..primitives.payload import rounded
from ..primitives.rows import tiles
from .dot import finished, fitted, for_rows, in_torchs_precision, plus_product
from .schedule import block_and_tile
from .tuning import TF32_ACROSS, Outer


def prepare_outer(
    x: Tensor,
    rows: Tensor,
    offsets: Tensor,
    row_to_slot: Tensor | None,
    slot_to_row: Tensor | None,
    transpose: bool,
) -> Run[[Tensor, Tensor, Tensor, Tensor | None, Tensor | None], Tensor]:
    """Prepare each expert's sum of `x[r]^T @ rows[r]`, or with `transpose` of `rows[r]^T @ x[r]`.

    If the maps are given, `x` has a row for each token. Both operands must be contiguous.
    """
    left, right = (rows, x) if transpose else (x, rows)
    experts, height, width = offsets.shape[0], left.shape[1], right.shape[1]
    new_out = allocator(x, (experts, height, width), x.dtype)
    if not (left.numel() and right.numel()):
        return lambda sizes, *_: new_out(sizes).zero_()

    def bind(method: str) -> Run[..., Tensor]:
        tile = for_rows(Outer.TILES[x.itemsize], rows.shape[0] / experts)
        tile = fitted(TF32_ACROSS if method == "tf32" else tile, left, right)
        launch = _outer.bind(
            experts * tiles(height, tile.rows * tile.turns) * tiles(width, tile.columns),
            tile.warps,
            tile.registers,
            HEIGHT=height,
            WIDTH=width,
            K=1 if slot_to_row is None else slot_to_row.shape[1],
            TOKENS=None if row_to_slot is None else "right" if transpose else "left",
            TILE=tile,
            METHOD=method,
        )
        return into(launch, new_out)

    add_up = in_torchs_precision(x, Outer.FLOAT32_METHOD, bind)

    def run(sizes: Sizes, x: Tensor, rows: Tensor, offsets: Tensor, *maps: Any) -> Tensor:
        return add_up(sizes, *((rows, x) if transpose else (x, rows)), offsets, maps[0])

    return run


def _interpreted_range(start: int, end: Any, num_stages: int) -> Iterator[int]:
    """Only a `for` loop is pipelined, but the interpreter's `range` takes no run-time bounds."""
    return takewhile(lambda step: step < end, count(start))


_range = _interpreted_range if INTERPRETED else tl.range


@kernel(pointers=5)
def _outer(
    left_ptr: tl.tensor,
    right_ptr: tl.tensor,
    ends_ptr: tl.tensor,
    row_to_slot_ptr: tl.tensor,
    out_ptr: tl.tensor,
    HEIGHT: tl.constexpr,
    WIDTH: tl.constexpr,
    K: tl.constexpr,
    TOKENS: tl.constexpr,
    TILE: tl.constexpr,
    METHOD: tl.constexpr,
) -> None:
    """Sum a tile of one matrix. `TOKENS` names the operand, if any, with a row for each token.

    If `TILE.turns` is above 1, the program goes on to the tiles below its first. It does so in the
    same loop, so that the next tile's loads are in flight while it stores the last.
    """
    ROWS: tl.constexpr = TILE.rows
    COLUMNS: tl.constexpr = TILE.columns
    BAND: tl.constexpr = ROWS * TILE.turns
    BANDS: tl.constexpr = (HEIGHT + BAND - 1) // BAND
    STRETCHES: tl.constexpr = (WIDTH + COLUMNS - 1) // COLUMNS
    expert = tl.program_id(0) // (BANDS * STRETCHES)
    program = tl.program_id(0) % (BANDS * STRETCHES)
    band, stretch = block_and_tile(program, BANDS, STRETCHES, TILE.group)
    top, j = band * BAND, stretch * COLUMNS + tl.arange(0, COLUMNS)
    is_j = (j < WIDTH) | (WIDTH % COLUMNS == 0)
    out_ptr += expert.to(tl.int64) * HEIGHT * WIDTH

    start, end = tl.load(ends_ptr + expert - 1, expert > 0, 0), tl.load(ends_ptr + expert)
    steps = tl.maximum(tl.cdiv(end - start, TILE.step), 1)
    first, slot = start, _slots(row_to_slot_ptr, start, end, TILE.step)
    total = tl.zeros((ROWS, COLUMNS), tl.float32)
    for _ in _range(0, steps * TILE.turns, num_stages=TILE.stages):
        following, token = first + TILE.step, slot // K
        if TILE.turns > 1:
            is_done = following >= end
            following = tl.where(is_done, start, following)
        # Slots are read a step early, and before the operands, so that nothing waits for them. If
        # Triton pipelined this load itself, it would spend half of its stages on it.
        slot = _slots(row_to_slot_ptr, following, end, TILE.step)

        top, i = tl.multiple_of(top, ROWS), tl.arange(0, ROWS)
        is_i = (i < HEIGHT - top) | (HEIGHT % BAND == 0)
        left = _load(left_ptr + top, first, end, token, i, is_i, HEIGHT, TOKENS == "left")
        right = _load(right_ptr, first, end, token, j, is_j, WIDTH, TOKENS == "right")
        total, first = plus_product(total, left.T, right, METHOD), following
        if TILE.turns > 1:
            if is_done:
                _store(out_ptr, finished(total, METHOD), top, j, is_j, HEIGHT, WIDTH)
                total = tl.zeros_like(total)
            top += tl.where(is_done, ROWS, 0)
    if TILE.turns == 1:
        _store(out_ptr, finished(total, METHOD), top, j, is_j, HEIGHT, WIDTH)


@triton.jit
def _store(
    out_ptr: tl.tensor,
    total: tl.tensor,
    top: tl.tensor,
    j: tl.tensor,
    is_j: tl.tensor,
    HEIGHT: tl.constexpr,
    WIDTH: tl.constexpr,
) -> None:
    i = tl.arange(0, total.shape[0])[:, None]
    out_ptr += top.to(tl.int64) * WIDTH + (i.to(tl.int64) * WIDTH + j[None, :])
    tl.store(out_ptr, rounded(total, out_ptr), as_mask(i < HEIGHT - top) & is_j[None, :])


@triton.jit
def _slots(
    row_to_slot_ptr: tl.tensor, first: tl.tensor, end: tl.tensor, STEP: tl.constexpr
) -> tl.tensor:
    """Return the slots of one step's rows. They are unsigned, so that dividing them is cheap."""
    level = tl.arange(0, STEP)
    slot = level
    if row_to_slot_ptr is not None:
        slot = tl.load(row_to_slot_ptr + first + level, as_mask(level < end - first))
    return slot.to(tl.uint32)


@triton.jit
def _load(
    ptr: tl.tensor,
    first: tl.tensor,
    end: tl.tensor,
    token: tl.tensor,
    column: tl.tensor,
    is_column: tl.tensor,
    WIDTH: tl.constexpr,
    HAS_TOKENS: tl.constexpr,
) -> tl.tensor:
    """Load one step's rows of an operand.

    The tensor cores idle while addresses are computed. So the width is a constant and, if the rows
    are consecutive, only one scalar changes from step to step.
    """
    level = tl.arange(0, token.shape[0])[:, None]
    if HAS_TOKENS:
        ptr = ptr + column[None, :] + token.to(tl.int64)[:, None] * WIDTH
    else:
        ptr = ptr + first.to(tl.int64) * WIDTH + (level.to(tl.int64) * WIDTH + column[None, :])
    return tl.load(ptr, as_mask(level < end - first) & is_column[None, :], 0)
