"""The experts of a transformers model."""

from __future__ import annotations

import torch
from torch import Tensor, nn

from .._experts import layer
from .._experts.grouped_mm import projection
from .._experts.parts import Parts, is_swiglu, parts_of
from .._runtime import is_transformed, may_be_differentiated
from .._runtime.devices import runs_kernels
from .._triton import moe as kernels
from ..reference import moe as reference
from ._inference import infer, is_faster
from ._move import combine_by_links, to_rows
from ._plan import plan
from ._swiglu import swiglu

# Its kernel visits only the unused rows, where the reference's product passes over them all.
_project = projection("moe_grouped_project", kernels.bind_clear_unused)


def experts_forward(
    module: nn.Module, hidden_states: Tensor, top_k_index: Tensor, top_k_weights: Tensor
) -> Tensor:
    """Run each token through its experts, and sum their weighted outputs.

    `use_in(model)` makes a transformers model call this.

    Args:
        module: an experts module, with transformers' weights, flags and activation.
        hidden_states: `[T, H]`.
        top_k_index: `[T, k]`. An id that names none of the module's experts adds nothing.
        top_k_weights: `[T, k]`.
    """
    inputs = hidden_states, top_k_index, top_k_weights
    if not runs_kernels(hidden_states):
        return reference.experts_forward(module, *inputs)
    parts, fuses = parts_of(module, *inputs), is_swiglu(module)
    only_infers = _only_infers(parts, fuses, hidden_states, top_k_weights)
    if only_infers and is_faster(parts, hidden_states, top_k_index):
        return infer(parts, fuses, *inputs)
    if fuses and not torch.compiler.is_compiling():  # a compiler fuses the module's own
        parts = parts._replace(activation=swiglu)
    return layer.forward(parts, *inputs, _sort_tokens, _project, _combine)


def _only_infers(parts: Parts, fuses: bool, x: Tensor, weights: Tensor) -> bool:
    if not torch.is_grad_enabled():
        return not is_transformed()
    # Any other activation, or a norm, might learn.
    tensors = x, weights, *parts.up[:2], *parts.down[:2]
    return fuses and parts.norm is None and not may_be_differentiated(*tensors)


def _sort_tokens(x: Tensor, ids: Tensor, experts: int) -> tuple[Tensor, ...]:
    _, offsets, row_to_slot, slot_to_row = plan(ids, experts)
    return to_rows(x, None, slot_to_row, row_to_slot), offsets, slot_to_row, row_to_slot


def _combine(*tensors: Tensor) -> Tensor:
    return combine_by_links(tensors, ())
