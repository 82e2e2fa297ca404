"""All that the package knows of transformers: how to read its experts, and how to replace them.

transformers is never imported here. If the program has not loaded it, no module can come from it.

A flag here is an option of an experts module, such as `has_bias`, and not an element of a mask.
"""

from __future__ import annotations

import inspect
import sys
import warnings
from collections.abc import Iterator
from itertools import count
from typing import Any, Callable, NamedTuple

from torch import Tensor, nn
from torch.compiler import is_dynamo_compiling

from ._checks import experts as checks
from ._checks import values
from ._internals import has_hooks

_INTERFACE = "transformers.integrations.moe"

_KNOWN_OPTIONS = {
    *("has_gate", "has_bias", "has_post_expert_norm", "is_transposed"),
    *("is_concatenated", "experts_interface"),  # Only `_apply_gate` and the caller use these.
}
# Attribute names that are known not to be flags, so that most calls need not search for any.
_harmless_names: set[str] = set()

Forward = Callable[[nn.Module, Tensor, Tensor, Tensor], Tensor]


class Linear(NamedTuple):
    """Each expert's matrix and bias. With `transpose`, a matrix is `[out, in]`."""

    matrices: Tensor
    bias: Tensor | None
    transpose: bool


class Parts(NamedTuple):
    """The steps of an experts module, in order. Its norm is called as `norm(rows, expert_ids)`."""

    up: Linear
    activation: Callable[[Tensor], Tensor]
    down: Linear
    norm: Callable[[Tensor, Tensor], Tensor] | None


# Reading a module.


def parts_of(module: Any, x: Tensor, ids: Tensor, weights: Tensor) -> Parts:
    """Return the module's parts, and check the arguments of its forward against them.

    Call it once in each forward: reading a weight is slow, and computes it if it is parametrized.
    """
    parts = _read(module)
    up, down = parts.up.matrices, parts.down.matrices
    if type(up) is not nn.Parameter and (values.is_sharded(up) or values.is_sharded(down)):
        raise TypeError(
            f"{type(module).__name__}'s weights are DTensors. `kernelize` drops the forward that "
            "unwraps them and sums over the ranks: call `moe.use_in(model)` instead"
        )
    checks.layer(x, ids, weights, up, down, parts.up.transpose)
    return parts


def is_swiglu(module: Any) -> bool:
    """Whether its activation is transformers' default gate on a SiLU that nothing has patched."""
    gate = getattr(_loaded(_INTERFACE), "_default_apply_gate", None)
    if gate is None or not module.has_gate or "_apply_gate" in module.__dict__:
        return False
    if type(module)._apply_gate is not gate or not _is_defined_in(_INTERFACE, gate):
        return False
    silu, activations = module.act_fn, _loaded("transformers.activations")
    return (
        type(silu) in (nn.SiLU, getattr(activations, "SiLUActivation", None))
        and "forward" not in silu.__dict__
        and _is_defined_in(type(silu).__module__, type(silu).forward)
        and not has_hooks(silu)
    )


def _is_defined_in(module_name: str, function: Any) -> bool:
    """False for a patch from another module, even if `functools.wraps` gave it the old names."""
    is_named_so = getattr(function, "__module__", None) == module_name
    return is_named_so and not hasattr(function, "__wrapped__")


def _loaded(name: str) -> Any:
    """Return the Python module if it is imported, or None.

    After a failed `sys.modules.get` or `in`, Dynamo would recompile at every later import.
    """
    try:
        return sys.modules[name]
    except KeyError:
        return None


def _read(module: Any) -> Parts:
    """Return the module's parts. They may be DTensors, as sharded ones are outside a forward."""
    if is_dynamo_compiling():  # Dynamo cannot list a module's attributes.
        _refuse_flags(module, _unknown_flags_of_transformers())
    elif not _harmless_names.issuperset(getattr(module, "__dict__", ())):
        _refuse_flags(module, _unknown_flags_of(module))

    has_norm = getattr(module, "has_post_expert_norm", False)
    try:
        has_gate = module.has_gate
        up, down = module.gate_up_proj if has_gate else module.up_proj, module.down_proj
        # The usual weights would pass the full checks, so they skip them.
        are_parameters = type(up) is type(down) is nn.Parameter
        if not (are_parameters and up.dtype in checks.DTYPES and down.dtype in checks.DTYPES):
            checks.weight(module, up)
            checks.weight(module, down)
        transpose, up_bias, down_bias = not module.is_transposed, None, None
        activation = module._apply_gate if has_gate else module.act_fn
        if module.has_bias:
            up_bias = module.gate_up_proj_bias if has_gate else module.up_proj_bias
            down_bias = module.down_proj_bias
            for bias in (up_bias, down_bias):
                if bias is not None:
                    checks.plain(module, bias)
        norm = module._apply_post_expert_norm if has_norm else None
    except AttributeError as error:
        raise TypeError(
            f"the module must follow transformers' experts interface: {error}"
        ) from None
    return Parts(
        Linear(up, up_bias, transpose), activation, Linear(down, down_bias, transpose), norm
    )


def _unknown_flags_of_transformers() -> dict[str, Any]:
    """Return the options of transformers' experts decorator that we do not know, with defaults.

    The decorator copies each of its options to the module, as an attribute.
    """
    if (interface := _loaded(_INTERFACE)) is None:
        return {}
    options = interface.use_experts_implementation.__kwdefaults__
    return {name: options[name] for name in options if name not in _KNOWN_OPTIONS}


def _unknown_flags_of(module: Any) -> dict[str, Any]:
    """Return those of transformers, and the module's own unknown `has_...` and `is_...` options."""
    flags, names = _unknown_flags_of_transformers(), module.__dict__.keys()
    similar = {name for name in names - _KNOWN_OPTIONS if name.startswith(("has_", "is_"))}
    _harmless_names.update(names - similar - flags.keys())
    for name in similar:
        # In a module that transformers has not decorated, `is_...` may mean anything.
        is_flag = name.startswith("has_") or "is_concatenated" in names
        if is_flag and isinstance(getattr(module, name), int):
            flags.setdefault(name, False)
    return flags


def _refuse_flags(module: Any, defaults: dict[str, Any]) -> None:
    for name, default in defaults.items():
        if (value := getattr(module, name, default)) != default:
            raise ValueError(
                f"{type(module).__name__} sets {name}={value!r}, a flag that bitsieve does not "
                "know and would ignore: use another experts implementation"
            )


# Replacing a model's forward.


def select(model: nn.Module, forward: Forward) -> None:
    """Make all of the model's experts call `forward`. If one cannot, raise and change nothing."""
    paths = [path for path, module in model.named_modules() if _is_in_interface(module)]
    outsider = next(_experts_outside_interface(model), None)
    if not paths:
        raise ValueError(
            f"{type(model).__name__} has no experts that bitsieve can run: "
            + (outsider or "no module of it is an experts layer")
        )
    functions = sys.modules[_INTERFACE].ALL_EXPERTS_FUNCTIONS
    for path in paths:
        _read(model.get_submodule(path))
        _refuse_other_forwards(model, path, functions, forward)
    if outsider:
        warnings.warn(f"some experts keep their own forward: {outsider}", stacklevel=3)

    name = _register(functions, forward)
    # `set_experts_implementation` skips some sub-configs, and `generate` may overwrite the name in
    # the experts' config with that of an outer config. So every config gets the name.
    for module in model.modules():
        config: Any = getattr(module, "config", None)
        if hasattr(config, "_experts_implementation"):
            config._experts_implementation = name


def _is_in_interface(module: nn.Module) -> bool:
    """Whether transformers' decorator has left its attributes on this very module."""
    return _INTERFACE in sys.modules and {"config", "is_concatenated"} <= vars(module).keys()


def _experts_outside_interface(model: nn.Module) -> Iterator[str]:
    for path, module in model.named_modules():
        kind = type(module).__name__
        is_experts = kind.endswith("Experts") or path.rpartition(".")[2] == "experts"
        if is_experts and not any(map(_is_in_interface, module.modules())):
            yield (
                f"{path or 'it'} ({kind}) is outside transformers' experts interface, "
                "as some architectures and most quantized experts are"
            )


def _refuse_other_forwards(model: nn.Module, path: str, functions: Any, ours: Forward) -> None:
    module, block = model.get_submodule(path), model.get_submodule(path.rpartition(".")[0])

    def looks_up(forward: Any) -> bool:
        return any(cell.cell_contents is functions for cell in forward.__closure__ or ())

    if not looks_up(inspect.unwrap(type(module).forward, stop=looks_up)):
        raise ValueError(
            f"{type(module).__name__}'s forward does not look in ALL_EXPERTS_FUNCTIONS, "
            "so use_in would have no effect on it"
        )
    for suspect in (module, block) if hasattr(block, "kernel_layer_name") else (module,):
        if _has_foreign_forward(suspect, ours):
            raise ValueError(
                f"{type(suspect).__name__}'s forward has been replaced, as by `kernelize`, "
                "so use_in would have no effect on it"
            )


def _has_foreign_forward(module: nn.Module, ours: Forward) -> bool:
    """Whether the module's forward is neither its class's own nor that of `layers.Experts`.

    `kernelize` binds another method. Sharding and offloading only wrap the module's own forward,
    and so do not count.
    """
    function = getattr(module.forward, "__func__", type(module).forward)
    is_our_layer = getattr(function, "__globals__", {}).get(ours.__name__) is ours
    return function is not type(module).forward and not is_our_layer


def _register(functions: Any, forward: Forward) -> str:
    """Register `forward` and return its name. Another copy of this package may have "bitsieve"."""
    names = (f"bitsieve_{n}" if n > 1 else "bitsieve" for n in count(1))
    name = next(name for name in names if functions.get(name) in (None, forward))
    functions.register(name, forward)
    return name
