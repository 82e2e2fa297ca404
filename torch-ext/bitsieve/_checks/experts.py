"""Which experts modules `experts_forward` accepts."""

from __future__ import annotations

import sys
from typing import Any, Callable, NamedTuple, Optional

import torch
from torch import Tensor, nn
from torch.compiler import is_dynamo_compiling

from .._internals import stands_for_plain_tensor
from . import values
from .sizes import holds, match

INTERFACE = "transformers.integrations.moe"

_KNOWN_OPTIONS = {
    *("has_gate", "has_bias", "has_post_expert_norm", "is_transposed"),
    *("is_concatenated", "experts_interface"),  # these concern `_apply_gate` and the caller
}
_DTYPES = (torch.bfloat16, torch.float32, torch.float16)
_harmless_names: set[str] = set()


class Linear(NamedTuple):
    """Each expert's matrix and bias. With `transpose`, a matrix is `[out, in]`."""

    matrices: Tensor
    bias: Tensor | None
    transpose: bool


Steps = tuple[Linear, Callable[[Tensor], Tensor], Linear, Optional[Callable[..., Tensor]]]


def loaded(name: str) -> Any:
    """A module, or None. After a failed `get` or `in`, Dynamo would recompile at every import."""
    try:
        return sys.modules[name]
    except KeyError:
        return None


def runnable(module: Any) -> Steps:
    """The module's up product, activation, down product, and norm if it has one.

    They are returned because reading a weight is slow, and computes it if it is parametrized.
    """
    steps = understood(module)
    up, down = steps[0].matrices, steps[2].matrices
    if type(up) is not nn.Parameter and (values.is_sharded(up) or values.is_sharded(down)):
        raise TypeError(
            f"{type(module).__name__}'s weights are DTensors. `kernelize` drops the forward that "
            "unwraps them and sums over the ranks: call `moe.use_in(model)` instead"
        )
    return steps


def understood(module: Any) -> Steps:
    """The same outside a forward, where a sharded module's weights are still DTensors."""
    if is_dynamo_compiling():  # which cannot list a module's attributes
        _refuse_flags(module, _unknown_flags_of_transformers())
    elif not _harmless_names.issuperset(getattr(module, "__dict__", ())):
        _refuse_flags(module, _unknown_flags_of(module))

    has_norm = getattr(module, "has_post_expert_norm", False)
    try:
        has_gate = module.has_gate
        up, down = module.gate_up_proj if has_gate else module.up_proj, module.down_proj
        if not (type(up) is type(down) is nn.Parameter and up.dtype is down.dtype in _DTYPES):
            _check_weight(module, up)
            _check_weight(module, down)
        transpose, up_bias, down_bias = not module.is_transposed, None, None
        activation = module._apply_gate if has_gate else module.act_fn
        if module.has_bias:
            up_bias = module.gate_up_proj_bias if has_gate else module.up_proj_bias
            down_bias = module.down_proj_bias
            for bias in (up_bias, down_bias):
                if bias is not None:
                    _check_type(module, bias)
        norm = module._apply_post_expert_norm if has_norm else None
    except AttributeError as error:
        raise TypeError(
            f"the module must follow transformers' experts interface: {error}"
        ) from None
    return Linear(up, up_bias, transpose), activation, Linear(down, down_bias, transpose), norm


def alike(up: Tensor, down: Tensor) -> None:
    if not (up.ndim == down.ndim == 3 and holds(up.shape[0] == down.shape[0])):
        raise ValueError(
            "the experts' weights must be 3-D, with a matrix for each expert, "
            f"got {list(up.shape)} and {list(down.shape)}"
        )


def activated(result: Tensor, rows: Tensor) -> None:
    if result.ndim != 2 or not holds(result.shape[0] == rows.shape[0]):
        raise ValueError(
            f"the experts' activation must keep each of its {rows.shape[0]} rows, "
            f"got {list(result.shape)}"
        )


def product(
    x: Tensor, matrices: Tensor, bias: Tensor | None, transpose: bool, is_gated: bool
) -> int:
    """Return the width of `x` times an expert's matrix."""
    values.tensor("the experts' weights", matrices, x)
    experts, width, depth = (matrices if transpose else matrices.mT).shape
    if not holds(x.shape[1] == depth):
        raise ValueError(
            f"the experts' weights of shape {list(matrices.shape)} do not fit rows of "
            f"shape {list(x.shape)}"
        )
    if bias is not None:
        values.tensor("the experts' bias", bias, x)
        if not bias.is_floating_point() or bias.itemsize == 1:
            raise TypeError(
                f"the experts' bias must be a float of 16 bits or more, got {bias.dtype}"
            )
        if not match(bias.shape, (experts, width)):
            raise ValueError(
                f"the experts' bias must be {[experts, width]}, got {list(bias.shape)}"
            )
    return gates(width) if is_gated else width


def gates(width: int) -> int:
    """Return how many a gated product of this width has."""
    if not holds(width % 2 == 0):
        raise ValueError(f"the experts' gate_up_proj must have a value for each gate, got {width}")
    return width // 2


def _unknown_flags_of_transformers() -> dict[str, Any]:
    """The options of its decorator, with their defaults. It copies each to the module."""
    if (interface := loaded(INTERFACE)) is None:
        return {}
    options = interface.use_experts_implementation.__kwdefaults__
    return {name: options[name] for name in options if name not in _KNOWN_OPTIONS}


def _unknown_flags_of(module: Any) -> dict[str, Any]:
    """Those of transformers, and whatever else the module names as they are named."""
    flags, names = _unknown_flags_of_transformers(), module.__dict__.keys()
    similar = {name for name in names - _KNOWN_OPTIONS if name.startswith(("has_", "is_"))}
    _harmless_names.update(names - similar - flags.keys())
    for name in similar:
        # In a module that transformers has not decorated, `is_...` is its author's own business.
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


def _check_weight(module: Any, weight: Any) -> None:
    _check_type(module, weight)
    if weight.dtype not in _DTYPES:
        raise TypeError(
            f"{type(module).__name__}'s weights must be 16- or 32-bit floats, got {weight.dtype}: "
            "FP8 and other quantized experts are not supported"
        )


def _check_type(module: Any, weight: Any) -> None:
    """A subclass may give a product its own meaning, which the kernels would skip."""
    kind = type(weight.to_local() if values.is_sharded(weight) else weight)
    if kind not in (nn.Parameter, Tensor) and not stands_for_plain_tensor(kind):
        raise TypeError(
            f"{type(module).__name__}'s weights must be plain tensors, got {kind.__name__}: "
            "quantized experts, FP8 training and other tensor subclasses are not supported"
        )
