"""Rows times their experts' matrices, for inference, where the time goes to reading the weights.

A program multiplies a block of one expert's rows by a tile of its columns. It finds the block in a
plan or, when slots are few, among the ids themselves.
"""

from __future__ import annotations

from typing import Any, NamedTuple, Optional

import torch
import triton.language as tl
from torch import Tensor

from ..._checks.sizes import known
from ..._runtime import INTERPRETED, Run, Sizes, allocator, pinned
from ..._runtime.devices import caches
from ..._runtime.launch import into, kernel
from ..primitives.flags import as_mask
from ..primitives.layout import layout_of
from ..primitives.payload import rounded
from ..primitives.rows import power_of_two, tile_origin, tiles
from .schedule import block_and_tile, block_of_rows, rank_of_slot, slots_from_rank
from .swiglu import swiglu
from .tuning import Product, ProductTile
from .unused_rows import bind_clear_unused

_SUM_TILE = tl.constexpr(Product.SUM_TILE)
_MULTIPLIES_16_BITS = tl.constexpr(not INTERPRETED)

# It takes `x`, the matrices, any bias, and two tensors that say which rows go to which expert.
Project = Run[[Tensor, Tensor, Optional[Tensor], Tensor, Optional[Tensor]], Tensor]


class _Shape(NamedTuple):
    """Of an expert's product. A gated matrix has `width` gates, and then as many values."""

    depth: int
    width: int
    is_gated: bool


def needs_no_plan(slots: int) -> bool:
    """Whether `prepare_project_slots` can take so many."""
    return known(slots <= Product.FEW_SLOTS)


def loses_to_grouped_mm(slots: int, experts: int, width: int) -> bool:
    """Whether the products are so large that torch's kernel is faster, where it has one."""
    return known(slots >= Product.NATIVE_ROWS * experts) and known(width >= Product.NATIVE_WIDTH)


def prepare_project_slots(
    x: Tensor,
    matrices: Tensor,
    bias: Tensor | None,
    ids: Tensor,
    scales: Tensor | None,
    transpose: bool,
    is_gated: bool,
) -> Project:
    """The result has a row for each slot or, with `scales`, each token's weighted sum of these."""
    project = _bind(x, matrices, bias, ids, ids.numel(), transpose, is_gated)
    if scales is None:
        return lambda sizes, *tensors: project(sizes, *tensors, None, None)

    (tokens, k), width = ids.shape, _shape(matrices, transpose, is_gated).width
    new_sums = allocator(x, (tokens, width), x.dtype)
    if not (tokens and k and width):
        return lambda sizes, *_: new_sums(sizes).zero_()
    add_up = _sum_slots.bind(tokens * tiles(width, Product.SUM_TILE), K=k, WIDTH=width)

    def run(
        sizes: Sizes, x: Tensor, matrices: Tensor, bias: Tensor | None, ids: Tensor, scales: Any
    ) -> Tensor:
        rows = project(sizes, x, matrices, bias, ids, scales.contiguous(), None, None)
        add_up(sizes, rows, sums := new_sums(sizes))
        return sums

    return run


def prepare_project_rows(
    x: Tensor,
    matrices: Tensor,
    bias: Tensor | None,
    offsets: Tensor,
    row_to_slot: Tensor | None,
    transpose: bool,
    is_gated: bool,
    clears: bool = True,
) -> Project:
    """The result has an unpadded plan's rows. If it `clears`, the unused ones are zero."""
    rows = (x if row_to_slot is None else row_to_slot).shape[0]
    width = _shape(matrices, transpose, is_gated).width
    project = _bind(x, matrices, bias, None, rows, transpose, is_gated)
    clear = bind_clear_unused(rows, width, offsets.shape[0]) if clears and rows * width else None

    def run(
        sizes: Sizes, x: Tensor, matrices: Tensor, bias: Any, offsets: Tensor, row_to_slot: Any
    ) -> Tensor:
        out = project(sizes, x, matrices, bias, None, None, offsets, row_to_slot)
        if clear:
            clear(sizes, out, offsets)
        return out

    return run


def _shape(matrices: Tensor, transpose: bool, is_gated: bool) -> _Shape:
    _, columns, depth = pinned(tuple((matrices if transpose else matrices.mT).shape))
    return _Shape(depth, columns // 2 if is_gated else columns, is_gated)


def _bind(
    x: Tensor,
    matrices: Tensor,
    bias: Tensor | None,
    ids: Tensor | None,
    rows: int,
    transpose: bool,
    is_gated: bool,
) -> Run[..., Tensor]:
    view, shape = matrices if transpose else matrices.mT, _shape(matrices, transpose, is_gated)
    experts, new_out = pinned(matrices.shape[0]), allocator(x, (rows, shape.width), x.dtype)
    if not (rows and shape.width):
        return lambda sizes, *_: new_out(sizes)

    tile = _tile(rows / experts, shape.depth, x, matrices)
    blocks = rows // tile.rows + experts
    if ids is not None:
        # Later slots mostly lead no block. Mixed with the others, they leave no gap in the loads.
        blocks, tile = rows, tile._replace(group=Product.FEW_SLOTS)

    def bind(precision: str) -> Run[..., Tensor]:
        launch = _product.bind(
            blocks * tiles(view.shape[1], tile.columns),
            tile.warps,
            x_strides=x.stride(),
            matrix_strides=view.stride(),
            bias_strides=None if bias is None else bias.stride(),
            ids_layout=None if ids is None else layout_of(ids),
            rows=rows,
            rows_per_source=rows // x.shape[0],
            blocks=blocks,
            EXPERTS=experts,
            DEPTH=shape.depth,
            WIDTH=shape.width,
            IS_GATED=is_gated,
            ROWS=tile.rows,
            COLUMNS=tile.columns,
            STEP=tile.step,
            STAGES=tile.stages,
            GROUP=tile.group,
            PRECISION=precision,
        )
        return into(launch, new_out)

    if x.dtype is not torch.float32 or torch.version.hip:
        return bind("ieee")
    # Three TF32 products are as exact as one in float32, and four times as fast.
    exact, rough, matmul = bind("tf32x3"), bind("tf32"), torch.backends.cuda.matmul
    return lambda *operands: (rough if matmul.fp32_precision == "tf32" else exact)(*operands)


def _tile(rows_per_expert: float, depth: int, x: Tensor, matrices: Tensor) -> ProductTile:
    """The measured tile for so many rows, shrunk until its stages fit in shared memory."""
    choices = Product.TILES[x.itemsize].items()
    tile = next(tile for most, tile in choices if rows_per_expert <= most)
    if tile.rows == 16 and depth > Product.DEEP:
        tile = tile._replace(stages=Product.DEEP_STAGES)
    tile = tile._replace(step=min(tile.step, max(power_of_two(depth), 16)))
    while True:
        stage = (tile.rows * x.itemsize + tile.columns * matrices.itemsize) * tile.step
        if stage * tile.stages <= caches(x).shared:
            return tile
        if tile.stages > 3:
            tile = tile._replace(stages=3)
        elif tile.step > 32:
            tile = tile._replace(step=tile.step // 2)
        else:
            tile = tile._replace(columns=tile.columns // 2)


@kernel(pointers=8, unspecialized="rows rows_per_source blocks")
def _product(
    x_ptr: tl.tensor,
    matrices_ptr: tl.tensor,
    bias_ptr: tl.tensor,
    ids_ptr: tl.tensor,
    scales_ptr: tl.tensor,
    ends_ptr: tl.tensor,
    row_to_slot_ptr: tl.tensor,
    out_ptr: tl.tensor,
    x_strides: tl.tuple,
    matrix_strides: tl.tuple,
    bias_strides: tl.tuple,
    ids_layout: tl.tuple,
    rows: tl.tensor,
    rows_per_source: tl.tensor,
    blocks: tl.tensor,
    EXPERTS: tl.constexpr,
    DEPTH: tl.constexpr,
    WIDTH: tl.constexpr,
    IS_GATED: tl.constexpr,
    ROWS: tl.constexpr,
    COLUMNS: tl.constexpr,
    STEP: tl.constexpr,
    STAGES: tl.constexpr,
    GROUP: tl.constexpr,
    PRECISION: tl.constexpr,
) -> None:
    """One tile of the result. A gated one takes half of its columns from each half of a matrix."""
    RESULTS: tl.constexpr = COLUMNS // 2 if IS_GATED else COLUMNS
    block, tile = block_and_tile(blocks, (WIDTH + RESULTS - 1) // RESULTS, GROUP)
    if ids_ptr is None:
        expert, row, count = block_of_rows(ends_ptr, block, EXPERTS, ROWS)
        if count <= 0:
            return
        is_row = as_mask(tl.arange(0, ROWS) < count)
    else:
        expert, is_same, rank = rank_of_slot(ids_ptr, ids_layout, rows, block, EXPERTS)
        if rank % ROWS != 0:  # an earlier slot leads its block
            return
        row = slots_from_rank(is_same, rank, ROWS)
        is_row = row < rows

    result = tile * RESULTS + tl.arange(0, RESULTS)[None, :]
    out_ptr += row.to(tl.int64)[:, None] * WIDTH + result
    is_stored = is_row[:, None] & (result < WIDTH)
    if ids_ptr is not None:  # noqa: SIM102
        if expert == EXPERTS:
            tl.store(out_ptr, 0, is_stored)
            return

    slot = row if row_to_slot_ptr is None else tl.load(row_to_slot_ptr + row, is_row, 0)
    lane, level = tl.arange(0, COLUMNS)[None, :], tl.arange(0, STEP)
    column = (lane // RESULTS * WIDTH + tile * RESULTS + lane % RESULTS).to(tl.int64)
    is_column = (tile * RESULTS + lane % RESULTS < WIDTH) | (WIDTH % RESULTS == 0)
    x_ptr += (slot // rows_per_source).to(tl.int64)[:, None] * x_strides[0]
    matrices_ptr += expert.to(tl.int64) * matrix_strides[0] + column * matrix_strides[1]

    total = tl.zeros((ROWS, COLUMNS), tl.float32)
    for first in tl.range(0, DEPTH, STEP, num_stages=STAGES):
        depth = (first + level).to(tl.int64)
        inside = (first + level < DEPTH) | (DEPTH % STEP == 0)
        x = tl.load(x_ptr + depth[None, :] * x_strides[1], is_row[:, None] & inside[None, :], 0)
        matrix_ptr = matrices_ptr + depth[:, None] * matrix_strides[2]
        matrix = tl.load(matrix_ptr, inside[:, None] & is_column, 0)
        if matrix.dtype != x.dtype:  # under autocast
            matrix = rounded(matrix.to(tl.float32), x_ptr)
        if not _MULTIPLIES_16_BITS:
            x, matrix = x.to(tl.float32), matrix.to(tl.float32)
        if PRECISION == "tf32x3":  # it rounds to TF32, which takes the largest floats to infinity
            x, matrix = x * 0.5, matrix * 0.5
        total = tl.dot(x, matrix, total, input_precision=PRECISION)
    if PRECISION == "tf32x3":
        total *= 4

    if bias_ptr is not None:
        bias_ptr += expert.to(tl.int64) * bias_strides[0] + column * bias_strides[1]
        total += tl.load(bias_ptr, is_column, 0).to(tl.float32)
    if IS_GATED:
        gate, value = total.reshape(ROWS, 2, RESULTS).permute(0, 2, 1).split()
        total = swiglu(gate, value)
    if scales_ptr is not None:
        total *= tl.load(scales_ptr + row, is_row, 0).to(tl.float32)[:, None]
    tl.store(out_ptr, rounded(total, out_ptr), is_stored)


@kernel(pointers=2)
def _sum_slots(
    rows_ptr: tl.tensor, out_ptr: tl.tensor, K: tl.constexpr, WIDTH: tl.constexpr
) -> None:
    """Add up a stretch of one token's rows, which lie together."""
    token, first = tile_origin(WIDTH, _SUM_TILE, _SUM_TILE)
    column, total = first + tl.arange(0, _SUM_TILE), tl.zeros((_SUM_TILE,), tl.float32)
    for choice in tl.range(K, loop_unroll_factor=min(K, 16)):
        row = tl.load(rows_ptr + (token * K + choice) * WIDTH + column, column < WIDTH, 0)
        total += row.to(tl.float32)
    tl.store(out_ptr + token * WIDTH + column, rounded(total, out_ptr), column < WIDTH)
