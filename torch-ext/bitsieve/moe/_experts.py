"""The experts of a transformers model."""

from __future__ import annotations

from torch import Tensor, nn

from .. import _experts
from ._move import combine, dispatch
from ._plan import plan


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
    return _experts.forward(
        module, hidden_states, top_k_index, top_k_weights, plan, dispatch, combine
    )
