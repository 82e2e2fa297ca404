"""What a layer needs of an experts module, read once for each call."""

from __future__ import annotations

from typing import Any, Callable, NamedTuple

import torch
from torch import Tensor, nn

from .._checks import moe as checks
from .._checks.experts import INTERFACE, Linear, alike, loaded, runnable
from .._internals import has_hooks


class Parts(NamedTuple):
    """`dtype` is that of the products, and `norm(rows, expert_ids)` follows the second."""

    up: Linear
    activation: Callable[[Tensor], Tensor]
    down: Linear
    norm: Callable[[Tensor, Tensor], Tensor] | None
    dtype: torch.dtype


def parts_of(module: Any, x: Tensor, ids: Tensor, weights: Tensor) -> Parts:
    """Also checks the module, and the arguments of its forward."""
    up, activation, down, norm = runnable(module)
    alike(up.matrices, down.matrices)
    checks.experts(x, ids, weights, up.matrices, up.transpose)
    device, dtype = "cuda" if x.is_cuda else "cpu", up.matrices.dtype
    if torch.is_autocast_enabled(device):
        dtype = torch.get_autocast_dtype(device)
    return Parts(up, activation, down, norm, dtype)


def is_swiglu(module: Any) -> bool:
    """Whether its activation is transformers' default gate on a SiLU that nothing has patched."""
    gate = getattr(loaded(INTERFACE), "_default_apply_gate", None)
    if gate is None or not module.has_gate or "_apply_gate" in module.__dict__:
        return False
    if type(module)._apply_gate is not gate or not _is_defined_in(INTERFACE, gate):
        return False
    silu, activations = module.act_fn, loaded("transformers.activations")
    return (
        type(silu) in (nn.SiLU, getattr(activations, "SiLUActivation", None))
        and "forward" not in silu.__dict__
        and _is_defined_in(type(silu).__module__, type(silu).forward)
        and not has_hooks(silu)
    )


def _is_defined_in(module_name: str, function: Any) -> bool:
    """False for a patch from elsewhere, also one that `functools.wraps` has given the old names."""
    is_named_so = getattr(function, "__module__", None) == module_name
    return is_named_so and not hasattr(function, "__wrapped__")


def cast(x: Tensor, dtype: torch.dtype) -> Tensor:
    return x if x.dtype is dtype else x.to(dtype)  # even an idle `to` costs host time
