"""What a bug report needs: the versions, the GPU, and one checked call of each family."""

from __future__ import annotations

import importlib
import platform
from typing import Any, Callable

import torch
from torch import Tensor, nn

from . import __version__, reference
from ._internals import TESTED_TRITONS, TRITON
from ._runtime.building import BuildError
from ._runtime.devices import HAS_FAST_LAUNCH, HAS_TRITON, INTERPRETED, NO_TRITON

# The sizes are odd, so that each kernel meets a last tile that is not full.
_ROWS, _WIDTH, _TARGETS = 101, 17, 5


class _Experts(nn.Module):
    """The least that `experts_forward` needs of a module, with its matrices cut from `x`."""

    has_gate = has_bias = is_transposed = False

    def __init__(self, x: Tensor) -> None:
        super().__init__()
        self.up_proj = self.down_proj = x[: _TARGETS * _WIDTH].view(_TARGETS, _WIDTH, _WIDTH).half()
        self.act_fn = nn.ReLU()


def _routing(package: Any, x: Tensor, index: Tensor) -> tuple[Tensor, ...]:
    moe = package.moe
    weights, ids = moe.route(x, 2)
    plan = moe.plan(ids, _WIDTH)
    return moe.combine(moe.dispatch(x, plan), plan, weights), ids, *plan


def _experts(package: Any, x: Tensor, index: Tensor) -> Tensor:
    few, ids = x[:20], index[:20, :2]
    return package.moe.experts_forward(_Experts(x), few.half() / 16, ids, few[:, :2].sign())


# Each takes the package or its reference, data `[_ROWS, _WIDTH]`, and indices of that shape.
_CALLS: dict[str, Callable[[Any, Tensor, Tensor], Any]] = {
    "masked_select": lambda package, x, index: package.masked_select(x, x > 0),
    "compaction": lambda package, x, index: package.compaction(x, index, x > 0),
    "gather": lambda package, x, index: package.gather(x, 1, index),
    "index_add": lambda package, x, index: package.index_add(x[:_TARGETS], 0, index[:, 0], x),
    "topk": lambda package, x, index: package.topk(x, 5),
    "Edges.aggregate": lambda package, x, index: package.Edges(
        index[:, 0], index[:, 1], _TARGETS
    ).aggregate(x[:_TARGETS], x[:, 0]),
    "moe.route to moe.combine": _routing,
    "moe.experts_forward": _experts,
}


def report() -> bool:
    """Print the report, and return whether all is well."""
    for name, value in _machine().items():
        _show(name, value)
    print()
    if torch.cuda.is_available() and not HAS_TRITON:
        print(NO_TRITON)
        return False
    if not (torch.cuda.is_available() or INTERPRETED):
        print("There is no GPU, so no kernel can be checked. CPU tensors run the references.")
        if HAS_TRITON:
            print("With TRITON_INTERPRET=1, this checks the kernels in Triton's interpreter.")
        return True
    try:
        outcomes = [_check(name, call) for name, call in _CALLS.items()]
    except BuildError as error:  # Every other call would fail in the same way.
        print(error)
        return False
    return all(outcomes)


def _machine() -> dict[str, str]:
    triton = importlib.import_module("triton").__version__ if HAS_TRITON else ""
    return {
        "bitsieve": __version__,
        "Python": f"{platform.python_version()}, {platform.platform()}",
        "torch": torch.__version__,
        "Triton": triton or f"none. {NO_TRITON}",
        "GPU": _gpu(),
        "fast launch": "on" if HAS_FAST_LAUNCH else f"off, {_why_launches_are_slower()}",
    }


def _gpu() -> str:
    if not torch.cuda.is_available():
        return "none"
    gpu = torch.cuda.get_device_properties(torch.cuda.current_device())
    return f"{gpu.name}, capability {gpu.major}.{gpu.minor}, {gpu.total_memory >> 30} GiB"


def _why_launches_are_slower() -> str:
    if not HAS_TRITON:
        return "with no Triton"
    if INTERPRETED:
        return "in the interpreter"
    if TRITON not in TESTED_TRITONS:
        return f"since it has not been tested on Triton {TRITON}"
    return "on ROCm"


def _check(name: str, call: Callable[[Any, Tensor, Tensor], Any]) -> bool:
    """The reference runs on the CPU, so that a fault of the GPU cannot reach both sides."""
    generator = torch.Generator().manual_seed(0)
    # Sums of small whole numbers are exact, in any order.
    x = torch.randint(-4, 5, (_ROWS, _WIDTH), generator=generator).float()
    index = torch.randint(_TARGETS, x.shape, generator=generator)
    device = "cuda" if torch.cuda.is_available() else "cpu"
    try:
        ours = call(importlib.import_module(__package__), x.to(device), index.to(device))
        torch.testing.assert_close(ours, call(reference, x, index), check_device=False)
    except BuildError:
        raise
    except Exception as error:
        _show(name, f"FAILED with {type(error).__name__}: {error}")
        return False
    _show(name, "matches its reference")
    return True


def _show(name: str, value: str) -> None:
    print(f"{name:<26}{value}", flush=True)
