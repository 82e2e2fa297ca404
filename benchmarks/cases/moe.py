"""Mixture of experts: routing and moving."""

from __future__ import annotations

from collections.abc import Iterator
from functools import partial
from typing import Any, Callable

import torch
from torch import Tensor

from .. import peers, router_logits, vllm_kernels
from ..timing import Call
from .contest import BF16, F32, Case, Contest, agree, data, label

Logits = Callable[[], Tensor]

BF16_TOLERANCE = 2e-2


def random_logits(tokens: int, experts: int) -> Logits:
    return partial(data, tokens, experts, dtype=BF16)


def granite() -> Tensor:
    return router_logits.granite().cuda()


def _route_and_plan(moe: Any, logits: Tensor, k: int) -> tuple[Tensor, ...]:
    weights, ids = moe.route(logits, k)
    return weights, ids, *moe.plan(ids, logits.shape[1])


def _torch_route_and_plan(logits: Tensor, k: int) -> tuple[Tensor, ...]:
    experts, (best, ids) = logits.shape[1], logits.topk(k)
    row_to_slot = (ids := ids.int()).flatten().argsort(stable=True)
    offsets = ids.histc(experts, 0, experts).cumsum(0, dtype=torch.int32)
    rows = torch.arange(ids.numel(), device=ids.device)
    slot_to_row = torch.empty_like(rows).scatter_(0, row_to_slot, rows)
    return best.softmax(1, dtype=torch.float32), ids, offsets, row_to_slot, slot_to_row


def routing(bitsieve: Any, make_logits: Logits, k: int) -> Contest:
    logits = make_logits()
    ours = partial(_route_and_plan, bitsieve.moe, logits, k)
    if not agree(ours(), _route_and_plan(bitsieve.reference.moe, logits, k), 1e-5):
        raise SystemExit("bitsieve disagrees with its reference")
    calls = {
        "ours": ours,
        "torch": partial(_torch_route_and_plan, logits, k),
        "triton_kernels": peers.triton_kernels("routing", logits, k),
    }

    def sorted_weights(result: Any) -> Tensor:  # the peers break ties in their own ways
        return getattr(result[0], "gate_scal", result[0]).float().flatten().sort().values

    fewest_bytes = logits.nbytes + 16 * len(logits) * k
    return Contest(fewest_bytes, calls, tuple(calls), BF16_TOLERANCE, sorted_weights)


def grouped_routing(bitsieve: Any, tokens: int, dtype: torch.dtype) -> Contest:
    """DeepSeek-V3's router."""
    logits, bias = data(tokens, 256, dtype=dtype), data(256, dtype=F32) / 10
    options = {"score": "sigmoid", "bias": bias, "num_groups": 8, "top_groups": 4}
    calls = {
        "ours": partial(bitsieve.moe.route, logits, 8, **options),
        "torch": partial(bitsieve.reference.moe.route, logits, 8, **options),
        "vLLM": vllm_kernels.grouped_route(logits, bias, 8, 8, 4),
    }

    def by_expert(result: Any) -> Tensor:
        return torch.zeros_like(logits, dtype=F32).scatter(1, result[1].long(), result[0])

    return Contest(logits.nbytes + 64 * tokens, calls, tuple(calls), BF16_TOLERANCE, by_expert)


def blocks(bitsieve: Any, tokens: int, experts: int, k: int, size: int = 64) -> Contest:
    _, ids = bitsieve.moe.route(data(tokens, experts, dtype=BF16), k)
    ours = partial(bitsieve.moe.align_block_size, ids, size, experts)
    twin = partial(bitsieve.reference.moe.align_block_size, ids, size, experts)
    expected = twin()
    if not all(agree(ours(), expected) for _ in range(100)):
        raise SystemExit("bitsieve disagrees with its reference")
    calls = {
        "ours": ours,
        "torch": twin,
        "FlagGems": peers.flag_gems("moe_align_block_size", ids, size, experts, module="fused"),
        "vLLM": vllm_kernels.align_block_size(ids, size, experts),
    }

    def slots_by_expert(result: Any) -> Tensor:  # The peers keep no order within an expert.
        slots, labels, total = result
        rows = int(total)
        return (labels.long().repeat_interleave(size)[:rows] << 32 | slots[:rows]).sort().values

    return Contest(2 * ids.nbytes, calls, tuple(calls), compared=slots_by_expert)


def combining_a_share(bitsieve: Any, tokens: int, k: int, width: int, ranks: int = 8) -> Contest:
    """One rank's `combine`, beside the same with every expert local."""
    moe, experts = bitsieve.moe, 128
    weights, ids = moe.route(data(tokens, experts, dtype=BF16), k)
    expert_map, local = torch.arange(experts, device="cuda"), experts // ranks
    share = moe.plan(ids, local, expert_map=expert_map.where(expert_map < local, -1))
    y = data(tokens * k, width, dtype=BF16)
    calls: dict[str, Call | None] = {
        "ours": partial(moe.combine, y, share, weights),
        "torch": partial(bitsieve.reference.moe.combine, y, share, weights),
    }
    return Contest(
        (tokens + int(share.offsets[-1])) * y[0].nbytes,
        calls,
        ("ours", "all local"),
        BF16_TOLERANCE,
        bounds={"all local": partial(moe.combine, y, moe.plan(ids, experts), weights)},
    )


def moving(
    bitsieve: Any, make_logits: Logits, k: int, width: int, combines: bool, backward: bool
) -> Contest:
    weights, _, *fields = _route_and_plan(bitsieve.moe, make_logits(), k)
    plan, tokens = bitsieve.moe.Plan(*fields), len(weights)
    x, y = data(tokens, width, dtype=BF16), data(tokens * k, width, dtype=BF16)
    token, row = plan.row_to_slot.long() // k, plan.slot_to_row.long()
    functions: dict[str, Any]
    if combines:
        inputs, grad = [y, weights.to(BF16)], x
        functions = {
            "ours": lambda y, weights: bitsieve.moe.combine(y, plan, weights),
            "torch": lambda y, weights: (y[row] * weights[..., None]).sum(1),
        }
    else:
        inputs, grad = [x], y
        functions = {"ours": lambda x: bitsieve.moe.dispatch(x, plan), "torch": lambda x: x[token]}

    inputs = [leaf.requires_grad_(backward) for leaf in inputs]
    calls: dict[str, Any] = {name: partial(each, *inputs) for name, each in functions.items()}
    calls["compiled"] = peers.compiled(functions["torch"], *inputs)
    if backward:
        calls = {
            name: partial(torch.autograd.grad, forward(), inputs, grad, retain_graph=True)
            for name, forward in calls.items()
        }
    fewest_bytes = x.nbytes + y.nbytes * (2 if combines and backward else 1)
    return Contest(fewest_bytes, calls, tolerance=BF16_TOLERANCE)


def cases() -> Iterator[tuple[str, Case]]:
    sizes = [(t, e, k) for e, k in ((128, 4), (256, 8), (512, 10)) for t in (16, 8192, 65536)]
    for tokens, experts, k in (*sizes, (1, 128, 8), (1000, 64, 8), (30011, 160, 6)):
        name = f"moe routing T={tokens} E={experts} k={k}"
        yield name, partial(routing, make_logits=random_logits(tokens, experts), k=k)
    yield "moe routing granite", partial(routing, make_logits=granite, k=8)
    for tokens, dtype in ((1, F32), (16, F32), (512, F32), (333, BF16), (8192, F32)):
        name = f"moe grouped T={tokens} {label(dtype)}"
        yield name, partial(grouped_routing, tokens=tokens, dtype=dtype)

    for tokens, experts, k in (*sizes[3:6], (1000, 64, 8), (30011, 160, 6)):
        name = f"moe blocks T={tokens} E={experts} k={k}"
        yield name, partial(blocks, tokens=tokens, experts=experts, k=k)
    for tokens, k, width in ((8192, 8, 2048), (10007, 6, 2880)):
        name = f"moe share T={tokens} k={k} H={width}"
        yield name, partial(combining_a_share, tokens=tokens, k=k, width=width)

    for tag, logits, k, width in (
        ("T=8192 k=8 H=2048", random_logits(8192, 128), 8, 2048),
        ("T=10007 k=6 H=2880", random_logits(10007, 160), 6, 2880),
        ("granite", granite, 8, 1024),
    ):
        case = partial(moving, make_logits=logits, k=k, width=width)
        for name, combines in (("dispatch", False), ("combine", True)):
            yield f"moe {name} {tag}", partial(case, combines=combines, backward=False)
            yield f"moe {name} backward {tag}", partial(case, combines=combines, backward=True)
