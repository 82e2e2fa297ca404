"""What every case is made of."""

from __future__ import annotations

from dataclasses import dataclass, field
from functools import partial
from typing import Any, Callable

import torch
from torch import Tensor

from .. import peers
from ..timing import Call

F32, F16, BF16 = torch.float32, torch.float16, torch.bfloat16


@dataclass
class Contest:
    fewest_bytes: int
    calls: dict[str, Call | None]  # "ours" first; all must agree with "torch"
    capturable: tuple[str, ...] = ()  # the contenders that never wait for the GPU
    tolerance: float = 0  # for sums, the error's norm over the result's
    compared: Callable[[Any], Any] = lambda result: result
    bounds: dict[str, Call] = field(default_factory=dict)  # other work: timed, not checked
    expected: Tensor | None = None  # replaces torch's result, where that is too inexact
    deterministic: bool = False  # measured under torch.use_deterministic_algorithms(True)


Case = Callable[[Any], Contest]


def data(*shape: int, dtype: torch.dtype) -> Tensor:
    return torch.randn(shape, dtype=dtype, device="cuda")


def like_torch(bitsieve: Any, name: str, *arguments: Any, rivals: bool = True) -> dict[str, Any]:
    calls: dict[str, Any] = {
        "ours": partial(getattr(bitsieve, name), *arguments),
        "torch": partial(getattr(torch, name), *arguments),
    }
    if rivals:
        calls["compiled"] = peers.compiled(getattr(torch, name), *arguments)
        calls["FlagGems"] = peers.flag_gems(name, *arguments)
    return calls


def agree(a: Any, b: Any, tolerance: float = 0) -> bool:
    if not isinstance(b, Tensor):
        return len(a) == len(b) and all(agree(*pair, tolerance) for pair in zip(a, b))
    if not (tolerance and b.is_floating_point()):
        return torch.equal(a, b)
    return a.shape == b.shape and relative_error(a, b) <= tolerance


def relative_error(a: Tensor, b: Tensor) -> float:
    error, size = (torch.linalg.vector_norm(x, dtype=F32) for x in (a - b, b))
    return float((error / size).detach()) if error else 0.0


def label(value: Any) -> str:
    if isinstance(value, tuple):
        return "x".join(map(str, value))
    if isinstance(value, torch.dtype):
        return {F32: "f32", F16: "f16", BF16: "bf16", torch.int64: "i64"}[value]
    is_large_power = value >= 1024 and value & (value - 1) == 0
    return f"2^{value.bit_length() - 1}" if is_large_power else str(value)
