"""The launchers of the products whose rows are in a plan's order."""

from __future__ import annotations

from typing import Any

from torch import Tensor

from ..._runtime import Run, Sizes, allocator
from .move import prepare_combine
from .product import bind_product, shape_of


def prepare_project_rows(
    x: Tensor,
    matrices: Tensor,
    bias: Tensor | None,
    offsets: Tensor,
    row_to_slot: Tensor | None,
    slot_to_row: Tensor | None,
    scales: Tensor | None,
    transpose: bool,
    is_gated: bool,
    clears: bool = True,
) -> Run[
    [Tensor, Tensor, Tensor | None, Tensor, Tensor | None, Tensor | None, Tensor | None], Tensor
]:
    """The result has the rows of an unpadded plan. With `clears`, the unused ones are zero."""
    rows = (x if row_to_slot is None else row_to_slot).shape[0]
    project = bind_product(x, matrices, bias, None, rows, transpose, is_gated, clears)

    def run(sizes: Sizes, *tensors: Any) -> Tensor:
        *operands, _, scales = tensors
        return project(sizes, *operands, scales, None)

    return run


def prepare_gates_and_swiglu(
    x: Tensor, matrices: Tensor, bias: Tensor | None, row_to_slot: Tensor, transpose: bool
) -> Run[[Tensor, Tensor, Tensor | None, Tensor, Tensor, Tensor | None], tuple[Tensor, Tensor]]:
    """One launch returns the product both before and after SwiGLU."""
    rows, width = row_to_slot.shape[0], shape_of(matrices, transpose, False).width
    project = bind_product(x, matrices, bias, None, rows, transpose, True)
    new_gates = allocator(x, (rows, width), x.dtype)
    return lambda sizes, *tensors: (gates := new_gates(sizes), project(sizes, *tensors, gates))


def prepare_project_tokens(
    rows: Tensor,
    matrices: Tensor,
    offsets: Tensor,
    row_to_slot: Tensor,
    slot_to_row: Tensor,
    transpose: bool,
) -> Run[[Tensor, Tensor, Tensor, Tensor, Tensor], Tensor]:
    """Multiply each row by its expert's matrix, and sum the products of each token's rows."""
    count, width = rows.shape[0], shape_of(matrices, transpose, False).width
    project = bind_product(rows, matrices, None, None, count, transpose, False, clears=False)
    add_up = prepare_combine(rows.new_empty((count, width)), None, slot_to_row, row_to_slot)

    def run(sizes: Sizes, rows: Tensor, matrices: Tensor, *plan: Tensor) -> Tensor:
        offsets, row_to_slot, slot_to_row = plan
        products = project(sizes, rows, matrices, None, offsets, None, None, None)
        return add_up(sizes, products, None, slot_to_row, row_to_slot)

    return run
