"""Rows times their experts' matrices, for inference, where the time goes to reading the weights.

A program multiplies a block of one expert's rows by a tile of its columns. It finds the block in a
plan or, when slots are few, among the ids themselves.
"""

from __future__ import annotations

from typing import NamedTuple

import torch
import triton
import triton.language as tl
from torch import Tensor

from ..._runtime import INTERPRETED, Run, allocator
from ..._runtime.devices import shared_memory
from ..._runtime.launch import kernel
from ..primitives.flags import as_mask
from ..primitives.layout import layout_of
from ..primitives.payload import rounded
from ..primitives.rows import power_of_two, tiles
from ..tuning import Product, ProductTile
from .plan import load_ids, to_expert
from .swiglu import swiglu

_SLOTS, _PROBES = tl.constexpr(Product.FEW_SLOTS), tl.constexpr(Product.PROBES)
_MULTIPLIES_16_BITS = tl.constexpr(not INTERPRETED)


class _Shape(NamedTuple):
    """Of an expert's product. A gated matrix has `width` gates, and then as many values."""

    depth: int
    width: int
    is_gated: bool


def prepare_project_slots(
    x: Tensor,
    matrices: Tensor,
    bias: Tensor | None,
    ids: Tensor,
    scales: Tensor | None,
    transpose: bool,
    is_gated: bool,
) -> Run:
    """The result has a row for each slot, times its scale. A dropped slot's is zero."""
    run = _bind(x, matrices, bias, ids, ids.numel(), transpose, is_gated)
    return lambda x, matrices, bias, ids, scales: run(
        x, matrices, bias, ids, None if scales is None else scales.contiguous(), None, None
    )


def prepare_project_rows(
    x: Tensor,
    matrices: Tensor,
    bias: Tensor | None,
    offsets: Tensor,
    row_to_slot: Tensor | None,
    transpose: bool,
    is_gated: bool,
) -> Run:
    """The result has the rows of an unpadded plan. Those past the last offset are not written."""
    rows = len(x if row_to_slot is None else row_to_slot)
    run = _bind(x, matrices, bias, None, rows, transpose, is_gated)
    return lambda x, matrices, bias, *plan: run(x, matrices, bias, None, None, *plan)


def _bind(
    x: Tensor,
    matrices: Tensor,
    bias: Tensor | None,
    ids: Tensor | None,
    rows: int,
    transpose: bool,
    is_gated: bool,
) -> Run:
    view = matrices if transpose else matrices.mT
    experts, columns, depth = view.shape
    shape = _Shape(depth, columns // (1 + is_gated), is_gated)
    new_out = allocator(x, (rows, shape.width), x.dtype)
    if not (rows and columns):
        return lambda *_: new_out()

    tile = _tile(rows / experts, depth, x, matrices)
    blocks = rows // tile.rows + experts if ids is None else rows
    scalars = (
        *(x.stride(), view.stride(), None if bias is None else bias.stride()),
        *(None if ids is None else layout_of(ids), rows, rows // len(x), blocks),
    )
    programs = blocks * tiles(columns, tile.columns)

    def bind(precision: str) -> Run:
        constants = experts, *shape, *tile[:-1], precision
        return _product.bind(programs, scalars, constants, tile.warps).into(new_out)

    exact = bind("ieee")
    if x.dtype is not torch.float32 or torch.version.hip:
        return exact
    rough, matmul = bind("tf32"), torch.backends.cuda.matmul
    return lambda *tensors: (rough if matmul.fp32_precision == "tf32" else exact)(*tensors)


def _tile(rows_per_expert: float, depth: int, x: Tensor, matrices: Tensor) -> ProductTile:
    """The measured tile for so many rows, shrunk until its stages fit in shared memory."""
    tile = next(tile for most, tile in Product.TILES[x.itemsize] if rows_per_expert <= most)
    tile = tile._replace(step=min(tile.step, max(power_of_two(depth), 16)))
    while True:
        stage = (tile.rows * x.itemsize + tile.columns * matrices.itemsize) * tile.step
        if stage * tile.stages <= shared_memory(x):
            return tile
        if tile.stages > 3:
            tile = tile._replace(stages=3)
        elif tile.step > 32:
            tile = tile._replace(step=tile.step // 2)
        else:
            tile = tile._replace(columns=tile.columns // 2)


@triton.jit
def _block_and_tile(blocks: tl.tensor, TILES: tl.constexpr, GROUP: tl.constexpr) -> tl.tuple:
    """A group of blocks goes through the tiles together, so that both operands stay in L2."""
    first, place = tl.program_id(0) // (GROUP * TILES) * GROUP, tl.program_id(0) % (GROUP * TILES)
    size = tl.minimum(blocks - first, GROUP)
    return first + place % size, place // size


@triton.jit
def _block_of_slots(
    ids_ptr: tl.tensor,
    ids_layout: tl.tuple,
    n: tl.tensor,
    this: tl.tensor,
    EXPERTS: tl.constexpr,
    ROWS: tl.constexpr,
) -> tl.tuple:
    """Every `ROWS`-th slot of an expert leads a block. Return the expert, slots and their count."""
    slot = tl.arange(0, _SLOTS)
    expert = to_expert(load_ids(ids_ptr, ids_layout, this, n), EXPERTS)
    is_same = (to_expert(load_ids(ids_ptr, ids_layout, slot, n), EXPERTS) == expert) & (slot < n)
    rank, so_far = tl.sum((is_same & (slot < this)).to(tl.int32)), tl.cumsum(is_same.to(tl.int32))
    # The slot of a rank is the number of places at which the running count has not passed it.
    slots = tl.sum((so_far[None, :] <= rank + tl.arange(0, ROWS)[:, None]).to(tl.int32), 1)
    return expert, slots, tl.where(rank % ROWS == 0, tl.max(so_far) - rank, 0)


@triton.jit
def _block_of_rows(
    ends_ptr: tl.tensor, block: tl.tensor, EXPERTS: tl.constexpr, ROWS: tl.constexpr
) -> tl.tuple:
    """Return the block's expert, its rows, and how many of the expert's rows start there.

    Expert e's blocks begin at `start // ROWS + e`. That leaves a few idle, but needs no scan.
    """
    expert = 0
    if EXPERTS > _PROBES:
        expert = _last_to_begin(ends_ptr, block, 0, tl.cdiv(EXPERTS, _PROBES), EXPERTS, ROWS)
    expert = _last_to_begin(ends_ptr, block, expert, 1, EXPERTS, ROWS)
    start, end = tl.load(ends_ptr + expert - 1, expert > 0, 0), tl.load(ends_ptr + expert)
    first = start + (block - expert - start // ROWS) * ROWS
    return expert, first + tl.arange(0, ROWS), end - first


@triton.jit
def _last_to_begin(
    ends_ptr: tl.tensor,
    block: tl.tensor,
    first: tl.tensor,
    step: tl.tensor,
    EXPERTS: tl.constexpr,
    ROWS: tl.constexpr,
) -> tl.tensor:
    """Of the experts `first`, `first + step`, ..., the last that begins at or before the block."""
    expert = first + (tl.arange(0, _PROBES) + 1) * step
    start = tl.load(ends_ptr + expert - 1, expert < EXPERTS, 0)
    has_begun = (expert < EXPERTS) & (start // ROWS + expert <= block)
    return first + tl.sum(has_begun.to(tl.int32)) * step


@kernel(unspecialized="rows rows_per_source blocks")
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
    block, tile = _block_and_tile(blocks, (WIDTH + RESULTS - 1) // RESULTS, GROUP)
    if ids_ptr is None:
        expert, row, count = _block_of_rows(ends_ptr, block, EXPERTS, ROWS)
    else:
        expert, row, count = _block_of_slots(ids_ptr, ids_layout, rows, block, EXPERTS, ROWS)
    if count <= 0:
        return

    is_row = as_mask(tl.arange(0, ROWS) < count)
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
        total = tl.dot(x, matrix, total, input_precision=PRECISION)

    if bias_ptr is not None:
        bias_ptr += expert.to(tl.int64) * bias_strides[0] + column * bias_strides[1]
        total += tl.load(bias_ptr, is_column, 0).to(tl.float32)
    if IS_GATED:
        gate, value = total.reshape(ROWS, 2, RESULTS).permute(0, 2, 1).split()
        total = swiglu(gate, value)
    if scales_ptr is not None:
        total *= tl.load(scales_ptr + row, is_row, 0).to(tl.float32)[:, None]
    tl.store(out_ptr, rounded(total, out_ptr), is_stored)
