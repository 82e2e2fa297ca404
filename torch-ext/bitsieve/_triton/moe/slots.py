"""The products of a few slots, as in decoding. They need no plan: each slot keeps its own row."""

from __future__ import annotations

from typing import Any

import triton.language as tl
from torch import Tensor

from ..._checks.sizes import known
from ..._runtime import Run, Sizes, allocator
from ..._runtime.launch import into, kernel
from ..primitives.layout import layout_of
from ..primitives.payload import rounded, widened
from ..primitives.rows import tile_origin, tiles
from .plan import load_ids, to_expert
from .product import bind_product, shape_of
from .swiglu import has_range_for_scales
from .tuning import Product

_SUM_TILE = tl.constexpr(Product.SUM_TILE)


def needs_no_plan(slots: int) -> bool:
    """Whether there are few enough slots for the launchers in this file."""
    return known(slots <= Product.FEW_SLOTS)


def prepare_project_slots(
    x: Tensor,
    matrices: Tensor,
    bias: Tensor | None,
    ids: Tensor,
    weights: Tensor | None,
    transpose: bool,
    is_gated: bool,
) -> Run[[Tensor, Tensor, Tensor | None, Tensor, Tensor | None], Tensor]:
    """The result has a row for each slot or, with `weights`, each token's weighted sum of these."""
    project = bind_product(x, matrices, bias, ids, ids.numel(), transpose, is_gated)
    experts, _, width, _ = shape_of(matrices, transpose, is_gated)
    add_up = None if weights is None else _bind_sum(x, ids, experts, width)

    def run(sizes: Sizes, x: Tensor, matrices: Tensor, bias: Any, ids: Tensor, weights: Any) -> Any:
        rows = project(sizes, x, matrices, bias, ids, None, None, None)
        return add_up(sizes, rows, ids, weights) if add_up else rows

    return run


def prepare_swiglu_slots(
    x: Tensor,
    ids: Tensor,
    weights: Tensor,
    up: Tensor,
    up_bias: Tensor | None,
    down: Tensor,
    transpose: bool,
) -> Run[[Tensor, Tensor, Tensor, Tensor, Tensor | None, Tensor], Tensor]:
    """Prepare a whole layer: the product with SwiGLU, the second product, and each token's sum.

    The gate applies the router's weights if the dtype has the range for that, and otherwise the
    sum does. The layer with a plan follows the same rule, so both give the same bits.
    """
    slots, inner = ids.numel(), shape_of(up, transpose, True).width
    experts, _, width, _ = shape_of(down, transpose, False)
    first = bind_product(x, up, up_bias, ids, slots, transpose, True)
    second = bind_product(x.new_empty((slots, inner)), down, None, ids, slots, transpose, False)
    add_up, gate_weighs = _bind_sum(x, ids, experts, width), has_range_for_scales(x.dtype)

    def run(sizes: Sizes, x: Tensor, ids: Tensor, weights: Tensor, *parameters: Any) -> Tensor:
        up, up_bias, down = parameters
        rows = first(sizes, x, up, up_bias, ids, None, weights if gate_weighs else None, None)
        rows = second(sizes, rows, down, None, ids, None, None, None)
        return add_up(sizes, rows, ids, None if gate_weighs else weights)

    return run


def _bind_sum(like: Tensor, ids: Tensor, experts: int, width: int) -> Run[..., Tensor]:
    tokens, k = ids.shape
    new_sums = allocator(like, (tokens, width), like.dtype)
    if not (tokens and k and width):
        return lambda sizes, *_: new_sums(sizes).zero_()
    launch = _sum_slots.bind(
        tokens * tiles(width, Product.SUM_TILE),
        ids_layout=layout_of(ids),
        slots=tokens * k,
        EXPERTS=experts,
        K=k,
        WIDTH=width,
    )
    return into(launch, new_sums)


@kernel(pointers=4, unspecialized="slots")
def _sum_slots(
    rows_ptr: tl.tensor,
    ids_ptr: tl.tensor,
    weights_ptr: tl.tensor,
    out_ptr: tl.tensor,
    ids_layout: tl.tuple,
    slots: tl.tensor,
    EXPERTS: tl.constexpr,
    K: tl.constexpr,
    WIDTH: tl.constexpr,
) -> None:
    """Sum a stretch of columns over one token's consecutive rows. It rounds as `combine` does."""
    token, first = tile_origin(WIDTH, _SUM_TILE, _SUM_TILE)
    column, total = first + tl.arange(0, _SUM_TILE), tl.zeros((_SUM_TILE,), tl.float32)
    for choice in tl.range(K, loop_unroll_factor=min(K, 16)):
        slot = token * K + choice
        row = widened(tl.load(rows_ptr + slot * WIDTH + column, column < WIDTH, 0))
        if weights_ptr is None:
            total += row
        else:
            is_kept = to_expert(load_ids(ids_ptr, ids_layout, slot, slots), EXPERTS) < EXPERTS
            weighted = tl.fma(row, tl.load(weights_ptr + slot).to(tl.float32), total)
            total = tl.where(is_kept, weighted, total)
    tl.store(out_ptr + token * WIDTH + column, rounded(total, out_ptr), column < WIDTH)
