"""Finds a transformers model's experts, and points them to `experts_forward`."""

from __future__ import annotations

import inspect
import sys
import warnings
from collections.abc import Iterator
from itertools import count
from typing import Any, TypeVar

from torch import nn

from .._checks.experts import INTERFACE, understood
from ._experts import experts_forward

Model = TypeVar("Model", bound=nn.Module)


def use_in(model: Model) -> Model:
    """Make a transformers model run its experts through `experts_forward`, and return it.

    Raises, and changes nothing, unless the model has modules in transformers' experts interface
    and we can run them all. Experts outside that interface are left alone, with a warning.

    Args:
        model: the model, or any module that holds it. It may be sharded.
    """
    if not isinstance(model, nn.Module):
        raise TypeError(f"model must be a torch.nn.Module, got {type(model).__name__}")
    paths = [path for path, module in model.named_modules() if _is_in_interface(module)]
    outsider = next(_experts_outside_interface(model), None)
    if not paths:
        raise ValueError(
            f"{type(model).__name__} has no experts that bitsieve can run: "
            + (outsider or "no module of it is an experts layer")
        )
    functions = sys.modules[INTERFACE].ALL_EXPERTS_FUNCTIONS
    for path in paths:
        understood(model.get_submodule(path))
        _refuse_other_forwards(model, path, functions)
    if outsider:
        warnings.warn(f"some experts keep their own forward: {outsider}", stacklevel=2)

    name = _register(functions)
    # `set_experts_implementation` passes over some sub-configs, and `generate` may overwrite the
    # experts' choice with that of a config around them. So every config gets the name.
    for module in model.modules():
        config: Any = getattr(module, "config", None)
        if hasattr(config, "_experts_implementation"):
            config._experts_implementation = name
    return model


def _is_in_interface(module: nn.Module) -> bool:
    """Whether transformers' decorator has left its attributes on this very module."""
    return INTERFACE in sys.modules and {"config", "is_concatenated"} <= vars(module).keys()


def _experts_outside_interface(model: nn.Module) -> Iterator[str]:
    for path, module in model.named_modules():
        kind = type(module).__name__
        is_experts = kind.endswith("Experts") or path.rpartition(".")[2] == "experts"
        if is_experts and not any(map(_is_in_interface, module.modules())):
            yield (
                f"{path or 'it'} ({kind}) is outside transformers' experts interface, "
                "as some architectures and most quantized experts are"
            )


def _refuse_other_forwards(model: nn.Module, path: str, functions: Any) -> None:
    module, block = model.get_submodule(path), model.get_submodule(path.rpartition(".")[0])

    def looks_up(forward: Any) -> bool:
        return any(cell.cell_contents is functions for cell in forward.__closure__ or ())

    if not looks_up(inspect.unwrap(type(module).forward, stop=looks_up)):
        raise ValueError(
            f"{type(module).__name__}'s forward does not look in ALL_EXPERTS_FUNCTIONS, "
            "so use_in would have no effect on it"
        )
    for suspect in (module, block) if hasattr(block, "kernel_layer_name") else (module,):
        if _has_foreign_forward(suspect):
            raise ValueError(
                f"{type(suspect).__name__}'s forward has been replaced, as by `kernelize`, "
                "so use_in would have no effect on it"
            )


def _has_foreign_forward(module: nn.Module) -> bool:
    """`kernelize` binds another method. Sharding and offloading wrap the module's own instead."""
    function = getattr(module.forward, "__func__", type(module).forward)
    is_our_layer = getattr(function, "__globals__", {}).get("experts_forward") is experts_forward
    return function is not type(module).forward and not is_our_layer


def _register(functions: Any) -> str:
    """Under a name that no other function has, such as that of another copy of this package."""
    names = (f"bitsieve_{n}" if n > 1 else "bitsieve" for n in count(1))
    name = next(name for name in names if functions.get(name) in (None, experts_forward))
    functions.register(name, experts_forward)
    return name
