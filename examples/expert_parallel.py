"""Train a mixture-of-experts layer whose experts are sharded over ranks, in both usual ways.

    torchrun --standalone --nproc-per-node 2 examples/expert_parallel.py

Each rank takes a GPU and NCCL, or gloo if there is no GPU.
"""

from __future__ import annotations

import argparse
import os

import torch
import torch.distributed as dist
from kernels import get_kernel
from torch import Tensor, nn
from torch.distributed.nn import functional as collectives  # these are differentiable
from torch.nn import functional

bitsieve = get_kernel("bitsieve/bitsieve", version=1)
moe = bitsieve.moe


class ShardedLayer(nn.Module):
    """A copy of the router, `[E, H]`, and this rank's run of `[E, H, I]` and `[E, I, H]`."""

    def __init__(self, router: Tensor, up: Tensor, down: Tensor, k: int) -> None:
        super().__init__()
        shares = torch.arange(len(router), device=router.device).tensor_split(dist.get_world_size())
        own = shares[dist.get_rank()]
        self.k, self.experts_by_rank = k, [len(share) for share in shares]
        self.router, self.up, self.down = map(nn.Parameter, (router.clone(), up[own], down[own]))
        self.expert_map = own.new_full((len(router),), -1)
        self.expert_map[own] = own - own[0]
        self.bitmask = bitsieve.pack_bits(self.expert_map[None] >= 0)

    def experts(self, rows: Tensor, offsets: Tensor) -> Tensor:
        inner = functional.silu(functional.grouped_mm(rows, self.up, offs=offsets))
        return functional.grouped_mm(inner, self.down, offs=offsets)

    def replicated(self, x: Tensor) -> Tensor:
        """Every rank has every token, and adds what its own experts make of it."""
        weights, ids = moe.route(x @ self.router.T, self.k)
        weights, ids = bitsieve.compaction(weights, ids, self.bitmask, fill_value=0)
        # A token's choices are distinct, so no more of them survive than there are experts here.
        weights, ids = weights[:, : len(self.up)], ids[:, : len(self.up)]
        plan = moe.plan(ids, len(self.up), expert_map=self.expert_map)
        rows = self.experts(moe.dispatch(x, plan), plan.offsets)
        return collectives.all_reduce(moe.combine(rows, plan, weights))

    def sharded(self, x: Tensor) -> Tensor:
        """Every rank has its own tokens, which travel to their experts and back."""
        ranks, local = len(self.experts_by_rank), len(self.up)
        weights, ids = moe.route(x @ self.router.T, self.k)
        outbound = moe.plan(ids, len(self.router))  # sorted by expert, and so by rank

        counts = outbound.counts.new_empty(ranks * local)
        dist.all_to_all_single(counts, outbound.counts, [local] * ranks, self.experts_by_rank)
        by_rank = *outbound.counts.split(self.experts_by_rank), *counts.split(local)
        splits = torch.stack([part.sum() for part in by_rank]).tolist()  # the one wait for the GPU
        sent, received = splits[:ranks], splits[ranks:]
        rows = exchange(moe.dispatch(x, outbound), sent, received)

        # Rows arrive by sender and then by expert, so their counts tell their experts.
        row_experts = torch.repeat_interleave(counts, output_size=len(rows)) % local
        inbound = moe.plan(row_experts[:, None], local)
        rows = moe.combine(self.experts(moe.dispatch(rows, inbound), inbound.offsets), inbound)
        return moe.combine(exchange(rows, received, sent), outbound, weights)

    def backward(self, loss: Tensor) -> None:
        """Differentiate the sum of all ranks' losses. Each rank sees a part of the router's."""
        loss.backward()
        dist.all_reduce(self.router.grad)


def exchange(rows: Tensor, sent: list[int], received: list[int]) -> Tensor:
    arriving = rows.new_empty(sum(received), rows.shape[1])
    return collectives.all_to_all_single(arriving, rows, received, sent)


def train(mode: str, options: argparse.Namespace, device: torch.device) -> list[float]:
    """Learn to negate tokens. Every rank draws the same numbers, and keeps its part."""
    torch.manual_seed(0)
    ranks, experts, width, inner = dist.get_world_size(), options.experts, 64, 128
    dtype = torch.bfloat16 if device.type == "cuda" else torch.float32
    shapes = (experts, width), (experts, width, inner), (experts, inner, width)
    router, up, down = (torch.randn(shape).to(device, dtype) / 8 for shape in shapes)
    layer = ShardedLayer(router, up, down, k=min(4, experts))
    optimizer, losses = torch.optim.Adam(layer.parameters(), lr=0.01), []

    for _ in range(options.steps):
        x = torch.randn(options.tokens, width).to(device, dtype)
        if mode == "replicated":
            error = (layer.replicated(x) + x).float().square().sum() / ranks
        else:
            own = x.tensor_split(ranks)[dist.get_rank()]
            error = (layer.sharded(own) + own).float().square().sum()
        optimizer.zero_grad()
        layer.backward(error / x.numel())
        optimizer.step()
        losses.append(collectives.all_reduce(error.detach()).item() / x.numel())
    return losses


def main() -> None:
    parser = argparse.ArgumentParser(description="Train a sharded MoE layer. Start with torchrun.")
    parser.add_argument("--experts", type=int, default=10)
    parser.add_argument("--tokens", type=int, default=1024, help="a step's, over all ranks")
    parser.add_argument("--steps", type=int, default=30)
    options = parser.parse_args()
    if "RANK" not in os.environ:
        parser.error("start this with torchrun")
    if options.experts < int(os.environ["WORLD_SIZE"]) or min(options.tokens, options.steps) < 1:
        parser.error("there must be a token, a step, and an expert for each rank")

    if torch.cuda.is_available():
        device = torch.device("cuda", int(os.environ["LOCAL_RANK"]))
        torch.cuda.set_device(device)
        dist.init_process_group("nccl", device_id=device)
    else:
        device = torch.device("cpu")
        dist.init_process_group("gloo")
    for mode in ("replicated", "sharded"):
        losses = train(mode, options, device)
        if dist.get_rank() == 0:
            where = f"{dist.get_world_size()} {dist.get_backend()} ranks"
            print(f"tokens {mode}, {where}: loss {losses[0]:.3f} -> {losses[-1]:.3f}")
    dist.destroy_process_group()


if __name__ == "__main__":
    main()
