"""Stateless layers, whose `forward` `kernels.kernelize` puts on a model's own modules."""

from torch import Tensor, nn

from .moe import experts_forward

__all__ = ["Experts"]


class Experts(nn.Module):
    """`moe.experts_forward`, for an experts module of transformers."""

    has_backward = True
    can_torch_compile = True

    def forward(self, hidden_states: Tensor, top_k_index: Tensor, top_k_weights: Tensor) -> Tensor:
        return experts_forward(self, hidden_states, top_k_index, top_k_weights)
