"""A whole experts layer, in training and in inference."""

from __future__ import annotations

from collections.abc import Iterator
from functools import partial
from typing import Any, Callable

import torch
from torch import Tensor
from torch.nn.functional import grouped_mm

from .. import peers, vllm_kernels
from ..timing import Call
from .contest import BF16, F16, F32, Case, Contest, data, label
from .moe import BF16_TOLERANCE, Logits, granite, random_logits

# E, k, H and I.
_SIZES = {
    "Qwen3": (128, 8, 2048, 768),
    "Mixtral": (8, 2, 4096, 14336),
    "gpt-oss": (128, 4, 2880, 2880),
    "Qwen1.5": (60, 4, 2048, 1408),
}
_TOLERANCES = {BF16: BF16_TOLERANCE, F16: 2e-3, F32: 1e-5}


def _qwen(count: int, width: int, inner: int) -> Any:
    from transformers.models.qwen3_moe import modeling_qwen3_moe as qwen

    sizes = {"num_experts": count, "hidden_size": width, "moe_intermediate_size": inner}
    return qwen.Qwen3MoeExperts(qwen.Qwen3MoeConfig(**sizes))


def _gpt_oss(count: int, width: int, inner: int) -> Any:
    """With biases, transposed weights, and an activation that we do not fuse."""
    from transformers.models.gpt_oss import modeling_gpt_oss as oss

    sizes = {"num_local_experts": count, "hidden_size": width, "intermediate_size": inner}
    return oss.GptOssExperts(oss.GptOssConfig(**sizes))


def _experts(*sizes: int, dtype: torch.dtype = BF16, kind: Callable[..., Any] = _qwen) -> Any:
    with torch.device("meta"):
        module = kind(*sizes).to(dtype)
    for parameter in module.to_empty(device="cuda").parameters():
        torch.nn.init.normal_(parameter, std=0.02)
    return module


def layer(
    bitsieve: Any,
    make_logits: Logits,
    k: int,
    width: int,
    inner: int,
    trains: bool = False,
    dtype: torch.dtype = BF16,
    kind: Callable[..., Any] = _qwen,
) -> Contest:
    from transformers.integrations import moe as transformers

    logits = make_logits()
    (weights, ids), (tokens, count) = bitsieve.moe.route(logits, k), logits.shape
    module = _experts(count, width, inner, dtype=dtype, kind=kind)
    x, grad = data(2, tokens, width, dtype=dtype)
    arguments = module, x, ids.long(), weights.to(dtype)
    leaves = [t.requires_grad_(trains) for t in (x, arguments[3], *module.parameters())]
    forwards = {
        "ours": partial(bitsieve.moe.experts_forward, *arguments),
        "torch": partial(transformers.grouped_mm_experts_forward, *arguments),
    }
    calls: dict[str, Call | None] = {**forwards}
    torch.compiler.reset()
    for name, eager in zip(("ours compiled", "compiled"), forwards.values()):
        calls[name] = partial(torch.compile(eager.func, fullgraph=True), *arguments)
    if kind is _qwen:
        calls |= {"Liger": peers.liger(*arguments), "ScatterMoE": peers.scatter_moe(*arguments)}

    def step(forward: Call) -> Call:
        if trains:
            return lambda: torch.autograd.grad(forward(), leaves, grad)
        return torch.no_grad()(forward)

    offsets = bitsieve.moe.plan(ids, count).offsets
    return Contest(
        0,
        {name: call and step(call) for name, call in calls.items()},
        tolerance=_TOLERANCES[dtype],
        bounds={"products": _products(module, offsets, tokens * k, trains)},
    )


def _products(module: Any, offsets: Tensor, count: int, trains: bool) -> Call:
    """A layer's calls of `grouped_mm` on so many rows, with nothing around them."""
    matrices = [
        m if module.is_transposed else m.mT for m in (module.gate_up_proj, module.down_proj)
    ]
    rows = [data(count, m.shape[1], dtype=m.dtype).requires_grad_(trains) for m in matrices]
    grads = [data(count, m.shape[2], dtype=m.dtype) for m in matrices]

    def products() -> Any:
        results = [grouped_mm(a, b, offs=offsets) for a, b in zip(rows, matrices)]
        return torch.autograd.grad(results, rows + matrices, grads) if trains else results

    return products


def _logits(tokens: int, count: int, skew: float) -> Tensor:
    return data(tokens, count, dtype=F32) + skew * data(count, dtype=F32)


def training(bitsieve: Any, model: str, tokens: int, skew: float = 0, **options: Any) -> Contest:
    count, k, width, inner = _SIZES[model]
    return layer(
        bitsieve, partial(_logits, tokens, count, skew), k, width, inner, trains=True, **options
    )


def inference(
    bitsieve: Any,
    model: str,
    tokens: int,
    dtype: torch.dtype = BF16,
    kind: Callable[..., Any] = _qwen,
    skew: float = 0,
) -> Contest:
    from transformers.integrations import moe as transformers

    count, k, width, inner = _SIZES[model]
    weights, ids = bitsieve.moe.route(_logits(tokens, count, skew), k)
    module = _experts(count, width, inner, dtype=dtype, kind=kind)
    arguments = module, data(tokens, width, dtype=dtype), ids.long(), weights.to(dtype)
    forwards = {"ours": bitsieve.moe.experts_forward}
    forwards["torch"] = transformers.grouped_mm_experts_forward
    if tokens == 1:
        forwards["batched_mm"] = transformers.batched_mm_experts_forward
    calls: dict[str, Call | None] = {
        name: torch.no_grad()(partial(forward, *arguments)) for name, forward in forwards.items()
    }
    if kind is _qwen and dtype is not F32:
        calls["vLLM"] = vllm_kernels.experts(*arguments, bitsieve.moe.align_block_size)
    waiting = () if dtype is BF16 else ("torch",)
    fewest_bytes = len(ids.unique()) * sum(weight[0].nbytes for weight in module.parameters())
    return Contest(
        fewest_bytes + 2 * arguments[1].nbytes,
        calls,
        tuple(name for name in calls if name not in waiting),
        _TOLERANCES[dtype],
    )


def cases() -> Iterator[tuple[str, Case]]:
    qwen = partial(layer, k=8, width=2048, inner=768)
    for tag, case in (
        ("T=8192", partial(qwen, make_logits=random_logits(8192, 128))),
        ("granite", partial(layer, make_logits=granite, k=8, width=1024, inner=512)),
    ):
        yield f"moe layer {tag}", case
        yield f"moe layer training {tag}", partial(case, trains=True)

    for tag, case in {
        "T=1024": partial(training, model="Qwen3", tokens=1024),
        "f16 T=8192": partial(training, model="Qwen3", tokens=8192, dtype=F16),
        "f16 T=1024": partial(training, model="Qwen3", tokens=1024, dtype=F16),
        "f32 T=8192": partial(training, model="Qwen3", tokens=8192, dtype=F32),
        "Mixtral T=8192": partial(training, model="Mixtral", tokens=8192),
        "gpt-oss T=8192": partial(training, model="gpt-oss", tokens=8192),
        "gpt-oss module T=8192": partial(training, model="gpt-oss", tokens=8192, kind=_gpt_oss),
        "Qwen1.5 skewed T=3001": partial(training, model="Qwen1.5", tokens=3001, skew=0.7),
    }.items():
        yield f"moe layer training {tag}", case

    for model, dtype, sizes in (
        ("Qwen3", BF16, (1, 4, 16, 512, 8192)),
        ("Qwen3", F16, (1, 4, 16, 512, 8192)),
        ("Qwen3", F32, (1, 512, 8192)),
        ("Mixtral", BF16, (1, 16, 512, 8192)),
        ("gpt-oss", BF16, (1, 16, 512, 8192)),
    ):
        for tokens in sizes:
            case = partial(inference, model=model, tokens=tokens, dtype=dtype)
            yield f"moe inference {model} {label(dtype)} T={tokens}", case
    for tokens in (7, 333, 3001):
        case = partial(inference, model="Qwen1.5", tokens=tokens, skew=0.7)
        yield f"moe inference Qwen1.5 skewed bf16 T={tokens}", case
    for tokens in (1, 512, 8192):
        case = partial(inference, model="gpt-oss", tokens=tokens, kind=_gpt_oss)
        yield f"moe inference gpt-oss module bf16 T={tokens}", case
