"""The experts of a transformers model."""

from __future__ import annotations

import torch
from torch import Tensor, nn

from .. import reference
from .._experts import layer as _experts_layer
from .._runtime.operator import is_plain, runs_kernels
from .._triton import tuning
from .._triton.moe import few, move
from ._move import _combine, _dispatch
from ._plan import _plan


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
    arguments = module, hidden_states, top_k_index, top_k_weights
    if not runs_kernels(hidden_states):
        return reference.moe.experts_forward(*arguments)
    if _is_decoding(*arguments):
        return _experts_layer.forward(*arguments, few.sort_tokens, move.combine)
    return _experts_layer.forward(*arguments, _sort_tokens, _combine)


def _is_decoding(module: nn.Module, x: Tensor, ids: Tensor, weights: Tensor) -> bool:
    """Whether the slots are few, and nothing is traced or differentiated."""
    return (
        not torch.is_grad_enabled()
        and is_plain(x, ids, weights, *module._parameters.values())
        and isinstance(ids, Tensor)
        and 0 < ids.numel() <= tuning.FEW_SLOTS
        and x.numel() > 0
    )


def _sort_tokens(x: Tensor, ids: Tensor, experts: int) -> tuple[Tensor, ...]:
    slots = ids.numel()
    _, offsets, row_to_slot, slot_to_row = _plan(ids, experts, 1, slots, slots)
    return _dispatch(x, None, slot_to_row, row_to_slot), offsets, slot_to_row, row_to_slot
