"""What each rank runs under torchrun: sharded layers, checked against one process."""

import argparse
import datetime
import sys

import torch
import torch.distributed as dist

from examples.expert_parallel import ShardedLayer, bitsieve, train

from ..helpers import DEVICE, ON_GPU, randint, randn
from ..interpreter import spare_every_launch

WIDTH, INNER = 16, 8


def in_one_process(x, router, up, down, k):
    """Every expert on every token, in plain torch."""
    best, ids = (x @ router.T).topk(k)
    gates = x.new_zeros(len(x), len(router)).scatter(1, ids, best.softmax(1))
    return torch.einsum("te,eth->th", gates, torch.nn.functional.silu(x @ up) @ down), ids


def check_layer(mode, experts, k, tokens_by_rank, idle_rank=None):
    torch.manual_seed(0)
    rank, ranks = dist.get_rank(), dist.get_world_size()
    x, grad = randn(2, sum(tokens_by_rank), WIDTH)
    weights = randn(experts, WIDTH), randn(experts, WIDTH, INNER), randn(experts, INNER, WIDTH)
    shares = torch.arange(experts, device=DEVICE).tensor_split(ranks)
    if idle_rank is not None:
        x[:, 0], weights[0][shares[idle_rank], 0] = 1, -400
    x, *weights = leaves = [x.requires_grad_(), *((w / 4).requires_grad_() for w in weights)]
    out, ids = in_one_process(*leaves, k)
    assert idle_rank is None or not torch.isin(ids, shares[idle_rank]).any()
    x_grad, router_grad, up_grad, down_grad = torch.autograd.grad(out, leaves, grad)

    layer = ShardedLayer(*(w.detach() for w in weights), k)
    if mode == "sharded":
        x, out, grad, x_grad = (t.split(tokens_by_rank)[rank] for t in (x, out, grad, x_grad))
    x = x.detach().requires_grad_()
    got = getattr(layer, mode)(x)
    layer.backward((got * grad).sum() / (ranks if mode == "replicated" else 1))
    if mode == "replicated":
        dist.all_reduce(x.grad)
    torch.testing.assert_close(
        (got, x.grad, layer.router.grad, layer.up.grad, layer.down.grad),
        (out, x_grad, router_grad, up_grad[shares[rank]], down_grad[shares[rank]]),
        rtol=1e-4,
        atol=1e-4,
    )


def check_example():
    ranks = dist.get_world_size()
    uneven = [5 + 3 * rank for rank in range(ranks)]
    for mode in ("replicated", "sharded"):
        check_layer(mode, 2 * ranks, 2, [6] * ranks)
        check_layer(mode, ranks + 1, 3, uneven)  # one rank has two experts, the others one
        check_layer(mode, 11, 3, uneven, idle_rank=1)  # which receives no tokens
    check_layer("sharded", 11, 3, [0, *uneven[1:]])  # the first sends none
    check_layer("sharded", 11, 3, [0, *uneven[1:]], idle_rank=0)

    options = argparse.Namespace(experts=7, tokens=40, steps=2)
    losses = [train(mode, options, torch.device(DEVICE)) for mode in ("replicated", "sharded")]
    torch.testing.assert_close(*losses, rtol=5e-2 if ON_GPU else 1e-3, atol=0)


def check_transformers(folder):
    import pytest
    from transformers.distributed import DistributedConfig
    from transformers.integrations.moe import ALL_EXPERTS_FUNCTIONS

    from .test_transformers import MODELS, close, kernelize, model_of

    def marking_with_minus_one(module, x, ids, weights):
        is_foreign = ids == module.num_experts
        foreign_slots.append(int(is_foreign.sum()))
        return bitsieve.moe.experts_forward(module, x, ids.masked_fill(is_foreign, -1), weights)

    def record(launch, tensors, proceed):
        launches.append(launch)
        proceed()

    def step(model):
        # The newest transformers exchanges tokens in training, and marks foreign slots only here.
        with torch.no_grad():
            inferred = model(tokens).logits
        model.zero_grad()
        output = model(tokens, labels=tokens)
        output.loss.backward()
        gradients = {n: p.grad for n, p in model.named_parameters()}
        return {"inferred": inferred, "logits": output.logits, **gradients}

    def local_step(model):
        return {n: t.to_local() if ".experts." in n else t for n, t in step(model).items()}

    ALL_EXPERTS_FUNCTIONS.register("minus one", marking_with_minus_one)
    rank, ranks = dist.get_rank(), dist.get_world_size()
    has_ep_size = hasattr(DistributedConfig, "ep_size")
    options = {"ep_size": ranks, "tp_plan": {}} if has_ep_size else {"enable_expert_parallel": True}
    for family in ("qwen3_moe", "gpt_oss"):
        torch.manual_seed(0)
        tokens, path, whole = randint(2, 50, 1, 7), f"{folder}/{family}", model_of(family)
        launches, foreign_slots = [], []
        whole.save_pretrained(path)
        dist.barrier()
        config = DistributedConfig(tp_size=ranks, **options)
        sharded = bitsieve.moe.use_in(MODELS.from_pretrained(path, distributed_config=config))
        want = {n: t.chunk(ranks)[rank] if ".experts." in n else t for n, t in step(whole).items()}
        with bitsieve._runtime.launch.watching(record):
            close(local_step(sharded), want)
        assert launches

        sharded.set_experts_implementation("minus one")
        close(local_step(sharded), want)
        assert foreign_slots[0] > 0

        kernelize(sharded)
        with pytest.raises(TypeError, match=r"DTensors.*use_in"):
            sharded(tokens)


if __name__ == "__main__":
    # Unlike NCCL, gloo lets ranks share a GPU.
    dist.init_process_group("gloo", timeout=datetime.timedelta(seconds=120))
    spare_every_launch()
    globals()[sys.argv[1]](*sys.argv[2:])
    dist.barrier()
    if dist.get_rank() == 0:
        print("all ranks agree")
    dist.destroy_process_group()
