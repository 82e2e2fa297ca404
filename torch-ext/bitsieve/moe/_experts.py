"""The experts of a transformers model."""

from __future__ import annotations

from torch import Tensor, nn

from .._experts import layer
from .._runtime import Route, Run, entry, shortcut
from .._triton import moe as kernels
from ..reference import moe as reference
from ._move import combine_by_links, to_rows
from ._plan import sort_slots


def experts_forward(
    module: nn.Module, hidden_states: Tensor, top_k_index: Tensor, top_k_weights: Tensor
) -> Tensor:
    """Run each token through its experts, and sum their weighted outputs.

    For transformers: `ALL_EXPERTS_FUNCTIONS.register("bitsieve", experts_forward)`.

    Args:
        module: an experts module, with transformers' weights, flags and activation.
        hidden_states: `[T, H]`.
        top_k_index: `[T, k]`. An id that names none of the module's experts adds nothing.
        top_k_weights: `[T, k]`.
    """
    return layer.forward(module, hidden_states, top_k_index, top_k_weights, _sort_tokens, _combine)


def _sort_tokens(x: Tensor, ids: Tensor, experts: int) -> tuple[Tensor, ...]:
    return _sorted_tokens((x, ids), (experts,))


def _combine(*tensors: Tensor) -> Tensor:
    return combine_by_links(tensors, ())


def _prepare_sort_tokens(route: Route, x: Tensor, ids: Tensor, experts: int) -> Run:
    return _bind_sort_tokens(route, x, ids, experts)


@shortcut(kernels.prepare_sort_tokens, loses_gradients=True)
def _bind_sort_tokens(route: Route, x: Tensor, ids: Tensor, experts: int) -> Run:
    plan = sort_slots.bind(route, ids, None, experts, 1, ids.numel(), ids.numel())

    def run(x: Tensor, ids: Tensor) -> tuple[Tensor, ...]:
        _, offsets, row_to_slot, slot_to_row = plan(ids, None)
        return to_rows(x, None, slot_to_row, row_to_slot), offsets, slot_to_row, row_to_slot

    return run


_sorted_tokens = entry(_prepare_sort_tokens, reference._sort_tokens)
