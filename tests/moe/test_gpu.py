"""What the interpreter cannot show or afford: graphs, waits, races, memory and large sizes."""

import pytest
import torch
from transformers.integrations.moe import grouped_mm_experts_forward

from ..helpers import assert_same, randint, randn
from .test_experts import EXPERTS, TOLERANCE, Experts, SwiGLU, both_ways, check

pytestmark = pytest.mark.gpu


@pytest.mark.parametrize(
    ("tokens", "experts", "k"),
    [(70_001, 8, 2), (70_001, 160, 6), (1_000_003, 33, 3), (9001, 4096, 10), (5, 8192, 8192)],
)
def test_many_tokens(bitsieve, tokens, experts, k):
    logits = (randn(tokens, experts) + randn(experts)).bfloat16()
    x, results = randn(tokens, 24), []
    for moe in (bitsieve.moe, bitsieve.moe, bitsieve.reference.moe):
        weights, ids = moe.route(logits, k)
        plan = moe.plan(ids - 1, experts, align=8, capacity=3 * tokens * k // experts)
        rows = moe.dispatch(x, plan)
        results.append((ids, *plan, rows, weights, moe.combine(rows, plan, weights)))
    first, second, want = results
    assert_same(first, second)
    assert_same(first[:-2], want[:-2])
    long_sums = {"rtol": 1e-5, "atol": 1e-5 + k * 1e-8} if k == 8192 else {}
    torch.testing.assert_close(first[-2:], want[-2:], **long_sums)


def test_groups_that_pad_to_the_most_lanes(bitsieve):
    logits, options = randn(300, 63 * 129), {"num_groups": 63, "top_groups": 5}
    got, want = (b.moe.route(logits, 9, **options) for b in (bitsieve, bitsieve.reference))
    torch.testing.assert_close(got, want)


def test_a_layer_on_more_than_65535_tokens_repeats_its_bits(bitsieve):
    module, ids = Experts(has_bias=True).bfloat16(), randint(-1, EXPERTS, 70_001, 2)
    inputs = module, randn(70_001, 16).bfloat16(), ids, randn(70_001, 2)
    assert_same(*(both_ways(bitsieve.moe.experts_forward, *inputs) for _ in range(2)))
    check(bitsieve.moe.experts_forward, module.float(), ids)


@pytest.mark.parametrize("dtype", TOLERANCE)
@pytest.mark.parametrize(("kind", "has_bias"), [(Experts, True), (SwiGLU, False)])
@pytest.mark.parametrize("trains", [False, True])
@pytest.mark.parametrize("tokens", [1, 3000])
def test_a_routed_layer_replays_in_a_graph(bitsieve, tokens, trains, kind, has_bias, dtype):
    module = kind(has_bias=has_bias).to(dtype)
    x, logits = (randn(tokens, n).to(dtype) for n in (16, EXPERTS))

    def step():
        leaves = [t.detach().requires_grad_() for t in (x, logits)]
        with torch.set_grad_enabled(trains):
            weights, ids = bitsieve.moe.route(leaves[1], 2)
            out = bitsieve.moe.experts_forward(module, leaves[0], ids, weights)
        return torch.autograd.grad(out, (*leaves, *module.parameters()), x) if trains else out

    step()
    with torch.cuda.graph(graph := torch.cuda.CUDAGraph()):  # which fails on any wait
        result = step()
    for _ in range(2):
        x.normal_(), logits.normal_()
        graph.replay()
        assert_same(result, step())


def test_training_takes_less_memory_than_in_transformers(bitsieve):
    module = Experts(1024, 384).bfloat16()
    x, weights = (randn(4096, n).bfloat16().requires_grad_() for n in (1024, 4))
    ids, peaks = randint(0, EXPERTS, 4096, 4), []
    for forward in (bitsieve.moe.experts_forward, grouped_mm_experts_forward):
        torch.cuda.reset_peak_memory_stats()
        torch.autograd.grad(forward(module, x, ids, weights), (x, weights, *module.parameters()), x)
        peaks.append(torch.cuda.max_memory_allocated())
    assert peaks[0] < peaks[1]
