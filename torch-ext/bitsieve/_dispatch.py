"""How a call reaches a kernel: by the cheapest route that whoever is watching allows.

torch's dispatcher costs more host time than a small kernel takes, so only calls that are traced,
transformed or made on tensor subclasses go through it.
"""

from __future__ import annotations

from typing import Any, Callable

import torch
from torch import Tensor
from torch.autograd import forward_ad

from ._triton.launch import INTERPRETED

_ORDINARY = (Tensor, torch.nn.Parameter)


def runs_kernels(value: Any) -> bool:
    """False for what the reference takes: CPU tensors, and non-tensors, which it rejects."""
    if not isinstance(value, Tensor):
        return False
    if value.is_cuda or value.is_meta:
        return True
    if not value.is_cpu:
        raise NotImplementedError(
            f"tensors must be on a CUDA, ROCm or CPU device, got {value.device}"
        )
    return INTERPRETED


def is_traced(*args: Any) -> bool:
    """Whether something needs to see this call as a registered operator."""
    if (
        torch.compiler.is_compiling()
        or torch._C._len_torch_dispatch_stack()
        or torch._C._are_functorch_transforms_active()
        or torch._C._is_tracing()
    ):
        return True
    for arg in args:
        if isinstance(arg, Tensor) and (type(arg) not in _ORDINARY or arg.is_meta):
            return True
    return False


def is_differentiated(*args: Any) -> bool:
    if forward_ad._current_level >= 0:  # autograd then refuses a tangent, instead of losing it
        return True
    if torch.is_grad_enabled():
        for arg in args:
            if isinstance(arg, Tensor) and arg.requires_grad:
                return True
    return False


def is_plain(*tensors: Tensor) -> bool:
    return not is_traced(*tensors) and not is_differentiated(*tensors)


def operator(
    registered: torch.library.CustomOpDef,
    launch: Callable[..., Any],
    fake: Callable[..., Any],
    save: Callable[..., None] | None = None,
    backward: Callable[..., Any] | None = None,
) -> Callable[..., Any]:
    """Complete `registered`, the custom op made from `launch`, and return the way to call it."""
    registered.register_fake(fake)
    if save is None or backward is None:
        return lambda *args: registered(*args) if is_traced(*args) else launch(*args)

    registered.register_autograd(backward, setup_context=save)

    def forward(ctx: Any, *args: Any) -> Any:
        output = launch(*args)
        save(ctx, args, output)
        return output

    # torch.func needs a separate setup_context, which slows every call down: hence two Functions.
    eager = _function(launch.__name__, forward=forward, backward=backward)
    transformed = _function(
        launch.__name__,
        forward=lambda *args: registered(*args),
        setup_context=save,
        backward=backward,
    )

    def call(*args: Any) -> Any:
        if not is_traced(*args):
            return eager.apply(*args) if is_differentiated(*args) else launch(*args)
        if not torch.compiler.is_compiling() and torch._C._are_functorch_transforms_active():
            return transformed.apply(*args)
        return registered(*args)

    return call


def _function(name: str, **methods: Callable[..., Any]) -> Any:
    members = {key: staticmethod(method) for key, method in methods.items()}
    return type(name, (torch.autograd.Function,), {**members, "generate_vmap_rule": True})
