"""Stateless layers. `kernels.kernelize` puts their `forward` on a model's own modules."""

from torch import Tensor, nn

from .moe import experts_forward

__all__ = ["Experts"]


class Experts(nn.Module):
    """A layer whose `forward` `kernels.kernelize` puts on a transformers model's experts modules.

    It has no state and takes no arguments: the weights are those of the module that gets the
    forward. It supports training and `torch.compile`. For a model that transformers has sharded by
    tensor or expert parallelism, call `moe.use_in(model)` instead.
    """

    has_backward = True
    can_torch_compile = True

    def forward(self, hidden_states: Tensor, top_k_index: Tensor, top_k_weights: Tensor) -> Tensor:
        """Run each of T tokens through its k experts, and sum their weighted outputs.

        `self` is the model's own experts module, with at most 8192 experts and plain bfloat16,
        float16 or float32 weights. The call never waits for the GPU.

        Args:
            hidden_states: the tokens, `[T, H]` floats.
            top_k_index: `[T, k]` integers, each token's experts. An id that names none of the
                module's experts adds nothing.
            top_k_weights: `[T, k]` floats, the router's weight for each of those experts.

        Returns:
            `[T, H]` in the dtype of `hidden_states`.
        """
        return experts_forward(self, hidden_states, top_k_index, top_k_weights)
