"""How a call reaches a kernel: by the cheapest route that whoever is watching allows.

torch's dispatcher costs more host time than a small kernel takes, so only calls that are traced,
transformed or made on tensor subclasses go through it.
"""

from __future__ import annotations

from typing import Any, Callable

import torch
from torch import Tensor
from torch._C import _are_functorch_transforms_active, _is_tracing, _len_torch_dispatch_stack
from torch.autograd import forward_ad
from torch.compiler import is_dynamo_compiling

from .launch import INTERPRETED

_ORDINARY = frozenset({Tensor, torch.nn.Parameter})
_NOT_TENSORS = frozenset({type(None), bool, int, float, complex, tuple, list, torch.Size})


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


def is_plain(*args: Any) -> bool:
    """Whether a call may go straight to its launcher: nothing traces or differentiates it."""
    if _is_watched() or forward_ad._current_level >= 0:
        return False
    for arg in args:
        if type(arg) in _ORDINARY:
            if arg.is_meta or (arg.requires_grad and torch.is_grad_enabled()):
                return False
        elif type(arg) not in _NOT_TENSORS:
            return False
    return True


def _is_watched() -> bool:
    return (
        is_dynamo_compiling()
        or _len_torch_dispatch_stack() > 0
        or _are_functorch_transforms_active()
        or _is_tracing()
    )


def _needs_dispatcher(args: tuple[Any, ...]) -> bool:
    return _is_watched() or any(
        isinstance(arg, Tensor) and (type(arg) not in _ORDINARY or arg.is_meta) for arg in args
    )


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
        return lambda *args: launch(*args) if is_plain(*args) else registered(*args)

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
        if is_plain(*args):
            return launch(*args)
        if not _needs_dispatcher(args):
            return eager.apply(*args)  # which refuses a forward-mode tangent, instead of losing it
        if not torch.compiler.is_compiling() and _are_functorch_transforms_active():
            return transformed.apply(*args)
        return registered(*args)

    return call


def _function(name: str, **methods: Callable[..., Any]) -> Any:
    members = {key: staticmethod(method) for key, method in methods.items()}
    return type(name, (torch.autograd.Function,), {**members, "generate_vmap_rule": True})
