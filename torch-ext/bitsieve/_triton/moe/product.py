"""Rows times their experts' matrices: the one kernel of the forward pass and the rows' gradient.

A program multiplies a block of one expert's rows by a tile of that expert's columns. It finds its
block from a plan's offsets or, when slots are few, from the ids themselves. The depth is the dim
that the product sums over.

A row's bits depend on neither the tile nor the other rows. Every tile adds along the depth in the
same order, and each result is rounded to the rows' dtype before anything else is done with it.
"""

from __future__ import annotations

from typing import NamedTuple

import triton
import triton.language as tl
from torch import Tensor

from ..._runtime import Run, allocator, pinned
from ..._runtime.launch import into, kernel
from ..primitives.layout import layout_of
from ..primitives.payload import rounded
from ..primitives.rows import power_of_two, tiles
from .dot import finished, fitted, for_rows, in_torchs_precision, plus_product
from .schedule import block_and_tile, block_of_rows, rank_of_slot, rows_from, slots_from_rank
from .swiglu import swiglu
from .tuning import TF32_ACROSS, Product, ProductTile


class Shape(NamedTuple):
    """The sizes of the matrices. A gated one has `width` gates, and then as many values."""

    experts: int
    depth: int
    width: int
    is_gated: bool


def shape_of(matrices: Tensor, transpose: bool, is_gated: bool) -> Shape:
    experts, columns, depth = pinned(tuple((matrices if transpose else matrices.mT).shape))
    return Shape(experts, depth, columns // 2 if is_gated else columns, is_gated)


def bind_product(
    x: Tensor,
    matrices: Tensor,
    bias: Tensor | None,
    ids: Tensor | None,
    rows: int,
    transpose: bool,
    is_gated: bool,
    clears: bool = True,
) -> Run[..., Tensor]:
    """Return `run(sizes, x, matrices, bias, selector, row_to_slot, scales, gates) -> rows`.

    If `ids` is given, the selector is the ids, and the result has a row for each slot. Otherwise
    the selector is an unpadded plan's offsets. `x` has a row for each row of the result, or for
    each token. With `clears`, the rows that belong to no expert are zero.

    A gated product applies SwiGLU, and multiplies each row by its slot's entry in any `scales`. It
    stores the rows as they were before SwiGLU in any `gates`.
    """
    view, shape = matrices if transpose else matrices.mT, shape_of(matrices, transpose, is_gated)
    new_out = allocator(x, (rows, shape.width), x.dtype)
    if not (rows and shape.width):
        return lambda sizes, *_: new_out(sizes)

    def bind(method: str) -> Run[..., Tensor]:
        tile = _measured_tile(rows / shape.experts, shape.depth, x.itemsize)
        if method == "tf32" and not transpose and tile.rows >= TF32_ACROSS.rows:
            tile = TF32_ACROSS
        tile = fitted(tile, x, matrices)
        blocks = rows // tile.rows + shape.experts + clears
        if ids is not None:
            # Only a block's first slot does any work, so most programs of later slots are idle.
            # One group for all slots mixes those with the busy ones, so that loads never pause.
            blocks, tile = rows, tile._replace(group=Product.FEW_SLOTS, halves=False)
        launch = _product.bind(
            blocks * tiles(view.shape[1], tile.columns),
            tile.warps,
            tile.registers,
            x_strides=x.stride(),
            matrix_strides=view.stride(),
            bias_strides=None if bias is None else bias.stride(),
            ids_layout=None if ids is None else layout_of(ids),
            rows=rows,
            rows_per_source=rows // x.shape[0],
            blocks=blocks,
            clears=int(clears),
            SHAPE=shape,
            TILE=tile,
            METHOD=method,
        )
        return into(launch, new_out)

    return in_torchs_precision(x, Product.FLOAT32_METHODS[transpose], bind)


def _measured_tile(rows_per_expert: float, depth: int, itemsize: int) -> ProductTile:
    """Return the tile that was tuned for this case, before it is fitted to the GPU."""
    tile = for_rows(Product.TILES[itemsize], rows_per_expert)
    if tile.rows == 16 and tile.unroll == 1 and depth > Product.DEEP:
        tile = tile._replace(stages=Product.DEEP_STAGES)
    return tile._replace(step=min(tile.step, max(power_of_two(depth), 16)))


@kernel(pointers=8, unspecialized="rows rows_per_source blocks clears")
def _product(
    x_ptr: tl.tensor,
    matrices_ptr: tl.tensor,
    bias_ptr: tl.tensor,
    selector_ptr: tl.tensor,
    row_to_slot_ptr: tl.tensor,
    scales_ptr: tl.tensor,
    gates_ptr: tl.tensor,
    out_ptr: tl.tensor,
    x_strides: tl.tuple,
    matrix_strides: tl.tuple,
    bias_strides: tl.tuple,
    ids_layout: tl.tuple,
    rows: tl.tensor,
    rows_per_source: tl.tensor,
    blocks: tl.tensor,
    clears: tl.tensor,
    SHAPE: tl.constexpr,
    TILE: tl.constexpr,
    METHOD: tl.constexpr,
) -> None:
    ROWS: tl.constexpr = TILE.rows
    RESULTS: tl.constexpr = TILE.columns // 2 if SHAPE.is_gated else TILE.columns
    TILES: tl.constexpr = (SHAPE.width + RESULTS - 1) // RESULTS
    block, tile = block_and_tile(tl.program_id(0), blocks, TILES, TILE.group)
    if ids_layout is None:
        expert, first, count = block_of_rows(
            selector_ptr, block, rows * clears, SHAPE.experts, ROWS
        )
        if count <= 0:
            return
        band = rows_from(first, count, ROWS)
    else:
        expert, is_same, rank = rank_of_slot(selector_ptr, ids_layout, rows, block, SHAPE.experts)
        if rank % ROWS != 0:  # The programs of the block's first slot compute this row.
            return
        band = slots_from_rank(is_same, rank, rows, ROWS)

    if expert == SHAPE.experts:  # These rows belong to no expert.
        zeros = tl.zeros((ROWS, RESULTS), out_ptr.dtype.element_ty)
        _store(out_ptr, zeros, band, tile, SHAPE.width, SHAPE.width)
        _store_gates(gates_ptr, zeros, zeros, band, tile, SHAPE.width)
        return

    pointers = x_ptr, matrices_ptr, bias_ptr, row_to_slot_ptr, scales_ptr, gates_ptr, out_ptr
    place = expert.to(tl.int64), tile, rows_per_source
    if TILE.halves:  # noqa: SIM102
        if count <= ROWS // 2:
            half = rows_from(first, count, ROWS // 2)
            _fill(
                pointers, x_strides, matrix_strides, bias_strides, place, half, SHAPE, TILE, METHOD
            )
            return
    _fill(pointers, x_strides, matrix_strides, bias_strides, place, band, SHAPE, TILE, METHOD)


@triton.jit
def _fill(
    pointers: tl.tuple,
    x_strides: tl.tuple,
    matrix_strides: tl.tuple,
    bias_strides: tl.tuple,
    place: tl.tuple,
    band: tl.tuple,
    SHAPE: tl.constexpr,
    TILE: tl.constexpr,
    METHOD: tl.constexpr,
) -> None:
    """Compute and store one tile of the result, for the rows and their mask in `band`.

    A gated tile takes half of its columns from the matrix's gates, and half from its values.
    """
    x_ptr, matrices_ptr, bias_ptr, row_to_slot_ptr, scales_ptr, gates_ptr, out_ptr = pointers
    expert, tile, rows_per_source = place
    row, is_row = band
    DEPTH: tl.constexpr = SHAPE.depth
    WIDTH: tl.constexpr = SHAPE.width
    COLUMNS: tl.constexpr = TILE.columns
    RESULTS: tl.constexpr = COLUMNS // 2 if SHAPE.is_gated else COLUMNS

    slot = row if row_to_slot_ptr is None else tl.load(row_to_slot_ptr + row, is_row, 0)
    if scales_ptr is not None:
        scale = tl.load(scales_ptr + slot, is_row, 0).to(tl.float32)[:, None]
    lane, level = tl.arange(0, COLUMNS)[None, :], tl.arange(0, TILE.step)
    column = (lane // RESULTS * WIDTH + tile * RESULTS + lane % RESULTS).to(tl.int64)
    is_column = (tile * RESULTS + lane % RESULTS < WIDTH) | (WIDTH % RESULTS == 0)
    x_ptr += (slot // rows_per_source).to(tl.int64)[:, None] * x_strides[0]
    matrices_ptr += expert * matrix_strides[0] + column * matrix_strides[1]

    total = tl.zeros((row.shape[0], COLUMNS), tl.float32)
    for first in tl.range(
        0, DEPTH, TILE.step, num_stages=TILE.stages, loop_unroll_factor=TILE.unroll
    ):
        depth = (first + level).to(tl.int64)
        inside = (first + level < DEPTH) | (DEPTH % TILE.step == 0)
        x = tl.load(x_ptr + depth[None, :] * x_strides[1], is_row[:, None] & inside[None, :], 0)
        matrix_ptr = matrices_ptr + depth[:, None] * matrix_strides[2]
        matrix = tl.load(matrix_ptr, inside[:, None] & is_column, 0)
        if matrix.dtype != x.dtype:  # Autocast has converted only `x`.
            matrix = rounded(matrix.to(tl.float32), x_ptr)
        total = plus_product(total, x, matrix, METHOD)
    total = finished(total, METHOD)

    if bias_ptr is not None:
        bias_ptr += expert * bias_strides[0] + column * bias_strides[1]
        # With a plain `+`, Triton would start a product of one step from the bias, which changes
        # the order of the additions.
        total = tl.fma(total, 1.0, tl.load(bias_ptr, is_column, 0).to(tl.float32))
    result = rounded(total, out_ptr)
    if SHAPE.is_gated:
        gate, value = result.reshape(row.shape[0], 2, RESULTS).permute(0, 2, 1).split()
        _store_gates(gates_ptr, gate, value, band, tile, WIDTH)
        activated = swiglu(gate, value)
        result = rounded(activated if scales_ptr is None else activated * scale, out_ptr)
    _store(out_ptr, result, band, tile, WIDTH, WIDTH)


@triton.jit
def _store_gates(
    gates_ptr: tl.tensor,
    gate: tl.tensor,
    value: tl.tensor,
    band: tl.tuple,
    tile: tl.tensor,
    WIDTH: tl.constexpr,
) -> None:
    if gates_ptr is not None:
        _store(gates_ptr, gate, band, tile, WIDTH, 2 * WIDTH)
        _store(gates_ptr + WIDTH, value, band, tile, WIDTH, 2 * WIDTH)


@triton.jit
def _store(
    out_ptr: tl.tensor,
    result: tl.tensor,
    band: tl.tuple,
    tile: tl.tensor,
    WIDTH: tl.constexpr,
    STRIDE: tl.constexpr,
) -> None:
    row, is_row = band
    column = tile * result.shape[1] + tl.arange(0, result.shape[1])[None, :]
    out_ptr += row.to(tl.int64)[:, None] * STRIDE + column
    tl.store(out_ptr, result, is_row[:, None] & (column < WIDTH))
