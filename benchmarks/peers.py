"""The other implementations. Each function returns None where its peer is not installed."""

from __future__ import annotations

import ctypes
import functools
import hashlib
import importlib
import importlib.util
import shutil
import subprocess
from pathlib import Path
from typing import Any, Callable

import torch
from torch import Tensor

from .timing import Call, device_time

_CUB_SOURCE = Path(__file__).with_name("cub_select.cu")


def compiled(function: Callable[..., Any], *arguments: Any) -> Call:
    torch.compiler.reset()
    optimized = torch.compile(lambda *a: function(*a), fullgraph=True, dynamic=False)
    return lambda: optimized(*arguments)


def fastest(calls: list[Call]) -> Call:
    """Several ways to one result, which are timed when the first call comes."""
    best = functools.cache(lambda: min(calls, key=device_time))
    return lambda: best()()


def flag_gems(name: str, *arguments: Any, module: str = "ops") -> Call | None:
    return _imported("flag_gems", module, name, arguments)


def triton_kernels(name: str, *arguments: Any) -> Call | None:
    return _imported("triton_kernels", name, name, arguments)


def torch_scatter(name: str, *arguments: Any) -> Call | None:
    if importlib.util.find_spec("torch_scatter") is None:
        return None
    return functools.partial(getattr(importlib.import_module("torch_scatter"), name), *arguments)


def flashinfer_top_k(x: Tensor, k: int, in_order: bool) -> Call | None:
    """Its deterministic mode sorts in the kernel, which can make that the faster."""
    if importlib.util.find_spec("flashinfer") is None:
        return None
    top_k = importlib.import_module("flashinfer.topk").top_k
    return fastest([functools.partial(top_k, x, k, in_order, mode) for mode in (False, True)])


def _imported(package: str, module: str, name: str, arguments: tuple[Any, ...]) -> Call | None:
    if importlib.util.find_spec(package) is None:
        return None
    function = getattr(importlib.import_module(f"{package}.{module}"), name)
    return lambda: function(*arguments)


def liger(experts: Any, x: Tensor, ids: Tensor, weights: Tensor) -> Call | None:
    if importlib.util.find_spec("liger_kernel") is None:
        return None
    function = importlib.import_module("liger_kernel.ops.fused_moe").LigerFusedMoEFunction.apply
    return functools.partial(
        function, x, experts.gate_up_proj, experts.down_proj, ids.int(), weights
    )


def scatter_moe(experts: Any, x: Tensor, ids: Tensor, weights: Tensor) -> Call | None:
    if importlib.util.find_spec("scattermoe") is None:
        return None
    peer = importlib.import_module("scattermoe.parallel_experts")

    def forward() -> Tensor:
        order = peer.flatten_sort_count(ids, experts.num_experts)
        up = peer.parallel_linear(
            x, experts.gate_up_proj.mT, ids.shape[1], *order, grouped_out=True
        )
        return peer.parallel_linear(
            experts._apply_gate(up), experts.down_proj.mT, 1, *order, gates=weights, grouped_in=True
        )

    return forward


def cub(x: Tensor, mask: Tensor) -> Call | None:
    """CUB gets its output and scratch for free, and never tells the host the count."""
    if shutil.which("nvcc") is None:
        return None
    select = cub_library("sm_{}{}".format(*torch.cuda.get_device_capability())).select_flagged
    out, count = x.new_empty(int(mask.sum())), x.new_empty((), dtype=torch.int64)
    scratch_bytes = ctypes.c_size_t()

    def run(scratch: Tensor | None) -> Tensor:
        status = select(
            ctypes.c_void_p(None if scratch is None else scratch.data_ptr()),
            ctypes.byref(scratch_bytes),
            *(ctypes.c_void_p(tensor.data_ptr()) for tensor in (x, mask, out, count)),
            ctypes.c_int64(x.numel()),
            ctypes.c_int64(x.itemsize),
            ctypes.c_void_p(torch.cuda.current_stream().cuda_stream),
        )
        if status:
            raise RuntimeError(f"CUB returned CUDA error {status}")
        return out

    run(None)
    return functools.partial(run, x.new_empty(scratch_bytes.value, dtype=torch.uint8))


@functools.cache
def cub_library(arch: str) -> ctypes.CDLL:
    revision = hashlib.sha256(_CUB_SOURCE.read_bytes()).hexdigest()[:10]
    library = Path(__file__).with_name("build") / f"cub_select_{arch}_{revision}.so"
    if not library.exists():
        library.parent.mkdir(exist_ok=True)
        flags = ["-O3", "-std=c++17", f"-arch={arch}", "-shared", "-Xcompiler=-fPIC"]
        subprocess.run(["nvcc", *flags, "-o", str(library), str(_CUB_SOURCE)], check=True)
    return ctypes.CDLL(str(library))
