"""What a layer needs of an experts module, read once for each call."""

from __future__ import annotations

import sys
from typing import Any, Callable, NamedTuple

import torch
from torch import Tensor, nn

from .._checks import moe as checks
from .._checks.experts import INTERFACE, alike, runnable


class Linear(NamedTuple):
    """Each expert's matrix and bias. With `transpose`, a matrix is `[out, in]`."""

    matrices: Tensor
    bias: Tensor | None
    transpose: bool


class Parts(NamedTuple):
    """`dtype` is that of the products, and `norm(rows, expert_ids)` follows the second."""

    up: Linear
    activation: Callable[[Tensor], Tensor]
    down: Linear
    norm: Callable[[Tensor, Tensor], Tensor] | None
    dtype: torch.dtype


def parts_of(module: Any, x: Tensor, ids: Tensor, weights: Tensor) -> Parts:
    """Also checks the module, and the arguments of its forward."""
    up, down, has_norm = runnable(module)
    alike(up, down)
    checks.experts(x, ids, weights, up, module.is_transposed)
    up_bias = down_bias = None
    if module.has_bias:
        up_bias = module.gate_up_proj_bias if module.has_gate else module.up_proj_bias
        down_bias = module.down_proj_bias
    device, transpose = "cuda" if x.is_cuda else "cpu", not module.is_transposed
    return Parts(
        Linear(up, up_bias, transpose),
        module._apply_gate if module.has_gate else module.act_fn,
        Linear(down, down_bias, transpose),
        module._apply_post_expert_norm if has_norm else None,
        torch.get_autocast_dtype(device) if torch.is_autocast_enabled(device) else up.dtype,
    )


def is_swiglu(module: Any) -> bool:
    """Whether its activation is transformers' default gate on a SiLU that nothing has patched."""
    gate = getattr(sys.modules.get(INTERFACE), "_default_apply_gate", None)
    if gate is None or not module.has_gate or "_apply_gate" in module.__dict__:
        return False
    if type(module)._apply_gate is not gate:
        return False
    silu, activations = module.act_fn, sys.modules.get("transformers.activations")
    return (
        type(silu) in (nn.SiLU, getattr(activations, "SiLUActivation", None))
        and "forward" not in silu.__dict__
        and not (silu._forward_hooks or silu._forward_pre_hooks)
        and not (silu._backward_hooks or silu._backward_pre_hooks)
    )


def cast(x: Tensor, dtype: torch.dtype) -> Tensor:
    return x if x.dtype is dtype else x.to(dtype)  # even an idle `to` costs host time
