"""The experts layer of a transformers model.

The layer multiplies by `up`, applies the gate (the activation), multiplies by `down`, and sums each
token's rows times the router's weights. `fuses` says that the gate is a plain SwiGLU, which the
first product's kernel applies. `infers` says that no derivative can be asked for.

Small and large batches, and inference and training, take different kernels. All round at the same
points, so that a token's result has the same bits in each.
"""

from __future__ import annotations

from typing import Callable, TypeVar

import torch
from torch import Tensor, nn

from .._checks import experts as checks
from .._runtime import is_transformed, may_be_differentiated
from .._runtime.devices import runs_kernels
from .._transformers import Parts, is_swiglu, parts_of, select
from .._triton import moe as kernels
from ..reference import moe as reference
from ._decoding import project_slots, swiglu_slots
from ._move import combine_by_links
from ._plan import plan
from ._product import Groups, project, project_back, project_unseen_rows
from ._swiglu import gated_product

Model = TypeVar("Model", bound=nn.Module)


def use_in(model: Model) -> Model:
    """Make a transformers model run its experts on bitsieve's kernels, and return the same model.

    It registers `experts_forward` with transformers, and selects it in every config of the model.
    A checkpoint does not store this choice, and `model.set_experts_implementation("eager")` undoes
    it. Experts outside transformers' experts interface keep their own forward, with a warning.

    Args:
        model: the model, or any module that holds it. It may be sharded.

    Raises:
        TypeError: if the experts' weights are quantized or of a tensor subclass, or an experts
            module lacks an attribute of the interface. The model is then unchanged.
        ValueError: if no module is in the interface, or one has an option that bitsieve does not
            know, or a replaced forward. The model is then unchanged.
    """
    if not isinstance(model, nn.Module):
        raise TypeError(f"model must be a torch.nn.Module, got {type(model).__name__}")
    select(model, experts_forward)
    return model


def experts_forward(
    module: nn.Module, hidden_states: Tensor, top_k_index: Tensor, top_k_weights: Tensor
) -> Tensor:
    """Run each of T tokens through its k experts, and sum their weighted outputs.

    `use_in(model)` makes a transformers model call this. Neither it nor its backward waits for the
    GPU. It multiplies in the dtype of the module's weights, or under autocast in autocast's. On a
    GPU, with transformers' default SiLU gate and no norm after the experts, a token's result has
    the same bits in any batch, with gradients on or off.

    Args:
        module: a module with the attributes of transformers' experts interface, such as
            `gate_up_proj`, `down_proj` and `has_gate`. It has at most 8192 experts, and its
            weights are plain bfloat16, float16 or float32 tensors.
        hidden_states: the tokens, `[T, H]` floats.
        top_k_index: `[T, k]` integers, each token's experts. An id that names none of the
            module's experts adds nothing.
        top_k_weights: `[T, k]` floats, the router's weight for each of those experts.

    Returns:
        `[T, H]` in the dtype of `hidden_states`.
    """
    if not runs_kernels(hidden_states):
        return reference.experts_forward(module, hidden_states, top_k_index, top_k_weights)
    parts, fuses = parts_of(module, hidden_states, top_k_index, top_k_weights), is_swiglu(module)
    infers = _only_infers(parts, fuses, hidden_states, top_k_weights)
    x = _cast(hidden_states, checks.product_dtype(hidden_states, parts.up.matrices))
    if infers and parts.norm is None and kernels.needs_no_plan(top_k_index.numel()):
        out = _by_slots(parts, fuses, x, top_k_index, top_k_weights)
    else:
        out = _by_rows(parts, fuses, infers, x, top_k_index, top_k_weights)
    return _cast(out, hidden_states.dtype)


def _only_infers(parts: Parts, fuses: bool, x: Tensor, weights: Tensor) -> bool:
    """Whether no derivative of this call can be asked for."""
    if not torch.is_grad_enabled():
        return not is_transformed()
    # Any other activation, or a norm, might have parameters of its own that need gradients.
    tensors = x, weights, parts.up.matrices, parts.up.bias, parts.down.matrices, parts.down.bias
    return fuses and parts.norm is None and not may_be_differentiated(*tensors)


def _ends_linearly(parts: Parts) -> bool:
    """Whether all that follows the gate is linear, so that the router's weights may come first."""
    return parts.down.bias is None and parts.norm is None


def _by_rows(
    parts: Parts, fuses: bool, infers: bool, x: Tensor, ids: Tensor, weights: Tensor
) -> Tensor:
    """The layer on rows that a plan has sorted by expert."""
    (up, up_bias, transpose), activation, (down, down_bias, _), norm = parts
    if not infers:  # Autocast then converts the matrices once, and not in each product.
        up, down = _cast(up, x.dtype), _cast(down, x.dtype)
    _, offsets, row_to_slot, slot_to_row = plan(ids, up.shape[0])
    # The first is for an operand with a row for each token, and the second for sorted rows.
    of_tokens, of_rows = Groups(offsets, row_to_slot, slot_to_row), Groups(offsets)
    # If the gate applies the router's weights, the backward needs no rows of the second product.
    # `_by_slots` must apply them at the same step, or a token's bits would depend on its batch.
    gate_weighs = fuses and _ends_linearly(parts) and kernels.has_range_for_scales(x.dtype)
    scales = weights.contiguous() if gate_weighs else None

    if not fuses:
        rows = _activate(activation, project(x, up, of_tokens, transpose, up_bias))
    elif infers:
        rows = project_unseen_rows((x, up, up_bias, *of_tokens, scales), (transpose, True))
    else:
        rows = gated_product((x, up, up_bias, *of_tokens, scales), (transpose,))

    # Inference multiplies and sums in two calls, to free the gate's rows before the sum allocates.
    if gate_weighs and not infers:
        return project_back(rows, down, of_tokens, transpose)
    if norm is None:
        rows = project_unseen_rows((rows, down, down_bias, *of_rows, None), (transpose, False))
    else:
        rows = _normalize(norm, project(rows, down, of_rows, transpose, down_bias), offsets)
    unapplied = None if gate_weighs else weights
    return combine_by_links((rows, unapplied, slot_to_row, row_to_slot), ())


def _by_slots(parts: Parts, fuses: bool, x: Tensor, ids: Tensor, weights: Tensor) -> Tensor:
    """The layer for inference on a few tokens, with no plan and a row for each slot."""
    (up, up_bias, transpose), activation, (down, down_bias, _), _ = parts
    if fuses and _ends_linearly(parts):
        return swiglu_slots.call((x, ids, weights, up, up_bias, down), (transpose,))
    rows = project_slots(x, up, up_bias, ids, None, transpose, fuses)
    if not fuses:
        rows = _activate(activation, rows)
    return project_slots(rows, down, down_bias, ids, weights, transpose, False)


def _activate(activation: Callable[[Tensor], Tensor], rows: Tensor) -> Tensor:
    activated = activation(rows)
    checks.activated(activated, rows)
    return _cast(activated, rows.dtype)


def _normalize(norm: Callable[[Tensor, Tensor], Tensor], rows: Tensor, offsets: Tensor) -> Tensor:
    """Call the module's norm on sorted rows, with each row's expert."""
    row = torch.arange(rows.shape[0], dtype=offsets.dtype, device=rows.device)
    expert = torch.searchsorted(offsets, row, right=True)
    # `combine` gives unused rows a gradient of zero, which stays zero only if the norm is finite
    # on them. So they are set to 1, on which it is finite even with no epsilon.
    rows = rows.where(expert[:, None] < offsets.shape[0], 1)
    return norm(rows, expert.clamp(max=offsets.shape[0] - 1))


def _cast(x: Tensor, dtype: torch.dtype) -> Tensor:
    return x if x.dtype is dtype else x.to(dtype)  # Even a `to` that does nothing costs host time.
