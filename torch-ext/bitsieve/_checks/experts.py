"""Which weights an experts layer accepts, and the dtype in which it multiplies."""

from __future__ import annotations

from typing import Any

import torch
from torch import Tensor, nn

from .._internals import stands_for_plain_tensor
from . import moe, values
from .sizes import holds, match

DTYPES = (torch.bfloat16, torch.float32, torch.float16)


def product_dtype(x: Tensor, matrices: Tensor) -> torch.dtype:
    device = "cuda" if x.is_cuda else "cpu"
    return torch.get_autocast_dtype(device) if torch.is_autocast_enabled(device) else matrices.dtype


def layer(
    x: Tensor, ids: Tensor, weights: Tensor, up: Tensor, down: Tensor, transpose: bool
) -> None:
    if not (up.ndim == down.ndim == 3 and holds(up.shape[0] == down.shape[0])):
        raise ValueError(
            "the experts' weights must be 3-D, with a matrix for each expert, "
            f"got {list(up.shape)} and {list(down.shape)}"
        )
    moe.experts(x, ids, weights, up, transpose)


def activated(result: Tensor, rows: Tensor) -> None:
    if result.ndim != 2 or not holds(result.shape[0] == rows.shape[0]):
        raise ValueError(
            f"the experts' activation must keep each of its {rows.shape[0]} rows, "
            f"got {list(result.shape)}"
        )


def product(
    x: Tensor, matrices: Tensor, bias: Tensor | None, transpose: bool, is_gated: bool
) -> int:
    """Check the operands, and return the width of `x` times an expert's matrix, after any gate."""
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
    """Return the number of gates in a row of this width, which has a value for each gate."""
    if not holds(width % 2 == 0):
        raise ValueError(f"the experts' gate_up_proj must have a value for each gate, got {width}")
    return width // 2


def weight(module: Any, weight: Any) -> None:
    plain(module, weight)
    if weight.dtype not in DTYPES:
        raise TypeError(
            f"{type(module).__name__}'s weights must be 16- or 32-bit floats, got {weight.dtype}: "
            "FP8 and other quantized experts are not supported"
        )


def plain(module: Any, weight: Any) -> None:
    """Refuse a tensor subclass. It may define its own product, which the kernels would skip."""
    kind = type(weight.to_local() if values.is_sharded(weight) else weight)
    if kind not in (nn.Parameter, Tensor) and not stands_for_plain_tensor(kind):
        raise TypeError(
            f"{type(module).__name__}'s weights must be plain tensors, got {kind.__name__}: "
            "quantized experts, FP8 training and other tensor subclasses are not supported"
        )
