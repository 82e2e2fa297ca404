"""vLLM's MoE kernels, from an installed or unpacked wheel, without importing the rest of vLLM."""

from __future__ import annotations

import ast
import functools
import importlib.util
import json
from pathlib import Path
from types import SimpleNamespace
from typing import Any, Callable

import torch
import triton
import triton.language as tl
from torch import Tensor

from . import timing
from .timing import Call

_FOLDER = "model_executor/layers/fused_moe"
_FUNCTIONS = {
    "moe_align_block_size.py": {"moe_align_block_size"},
    "fused_moe.py": {
        *("write_zeros_to_output", "fused_moe_kernel", "invoke_fused_moe_triton_kernel"),
        *("get_default_config", "_prepare_expert_assignment"),
    },
}
_UNQUANTIZED = (False,) * 5
_GPUS = "H100_80GB_HBM3", "H200"


@functools.cache
def _load() -> Any:
    """Return its folder, its compiled operators and some functions, or None if it is not there."""
    if (spec := importlib.util.find_spec("vllm")) is None:
        return None
    root = Path(next(iter(spec.submodule_search_locations or ())))
    torch.ops.load_library(str(root / "_moe_C.abi3.so"))
    names = {"__name__": __name__, "torch": torch, "triton": triton, "tl": tl}
    names |= {"ops": torch.ops._moe_C, "envs": SimpleNamespace(VLLM_BATCH_INVARIANT=False)}
    names["current_platform"] = SimpleNamespace(is_rocm=lambda: False)
    for file, wanted in _FUNCTIONS.items():
        tree = ast.parse((path := root / _FOLDER / file).read_text())
        tree.body = [node for node in tree.body if getattr(node, "name", "") in wanted]
        exec(compile(tree, path, "exec"), names)
    return SimpleNamespace(**names, root=root)


def grouped_route(logits: Tensor, bias: Tensor, k: int, groups: int, top: int) -> Call | None:
    sigmoid = 1
    return (vllm := _load()) and functools.partial(
        vllm.ops.grouped_topk, logits, groups, top, k, True, 1.0, bias, sigmoid
    )


def align_block_size(ids: Tensor, size: int, experts: int) -> Call | None:
    return (vllm := _load()) and functools.partial(vllm.moe_align_block_size, ids, size, experts)


def experts(
    module: Any, x: Tensor, ids: Tensor, weights: Tensor, our_blocks: Callable[..., Any]
) -> Call | None:
    """Its layer with the fastest of its configurations, which must also work on `our_blocks`."""
    if (vllm := _load()) is None:
        return None
    torch.compiler.reset()
    # Its own kernel for this is in a library that does not load alone.
    gate = torch.compile(module._apply_gate, fullgraph=True, dynamic=False)
    (count, width, inner), (tokens, k) = module.down_proj.shape, ids.shape
    ids, weights = ids.int(), weights.float()
    dtype = getattr(tl, str(x.dtype).removeprefix("torch."))

    @torch.no_grad()
    def forward(config: dict[str, int], blocks: Any = None) -> Tensor:
        blocks = blocks or vllm._prepare_expert_assignment(ids, config, tokens, k, count, None)

        def product(rows: Tensor, weight: Tensor, is_last: bool) -> Tensor:
            out = rows.new_empty(tokens, k, weight.shape[1])
            operands = rows, weight, out, None, None, weights, *blocks
            options = is_last, 1 if is_last else k, config, dtype, *_UNQUANTIZED
            vllm.invoke_fused_moe_triton_kernel(*operands, *options)
            return out

        rows = gate(product(x, module.gate_up_proj, False).flatten(0, 1))
        vllm.ops.moe_sum(product(rows, module.down_proj, True), out := torch.empty_like(x))
        return out

    def duration(config: dict[str, int]) -> float:
        ours = our_blocks(ids, config["BLOCK_SIZE_M"], count)
        if not torch.equal(forward(config), forward(config, ours)):
            raise SystemExit("vLLM's kernel gives other bits on bitsieve's blocks")
        return timing.graph_time(lambda: forward(config))

    default = vllm.get_default_config(tokens, count, inner, width, k, None)
    return functools.partial(forward, min([default, *_tuned(count, inner, tokens)], key=duration))


def _tuned(experts: int, inner: int, tokens: int) -> list[dict[str, int]]:
    """From its tables for the H100 and the H200, each of which lacks some sizes."""
    names = (f"E={experts},N={inner},device_name=NVIDIA_{gpu}.json" for gpu in _GPUS)
    paths = (_load().root / _FOLDER / "configs" / name for name in names)
    tables = [json.loads(path.read_text()) for path in paths if path.exists()]
    return [
        table[min(filter(str.isdigit, table), key=lambda size: abs(int(size) - tokens))]
        for table in tables
    ]
