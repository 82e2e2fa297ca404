"""The layer without gradients, on its own products."""

import functools

import pytest
import torch
from torch import nn
from transformers.activations import ACT2FN

from ..helpers import DEVICE, LAYOUTS, ON_GPU, assert_same, randint, randn, slow, tensor
from .test_experts import EXPERTS, Experts, SwiGLU, both_ways, check

TOLERANCE = {torch.float32: 1e-5, torch.float16: 2e-3, torch.bfloat16: 1.5e-2}
BY_SLOTS = ["_product", "_product", "_sum_slots"]
BY_ROWS = ["_plan_alone", "_product", "_product", "_combine"]


@pytest.fixture(params=["slots", "rows"])
def either_path(request, bitsieve, monkeypatch):
    """Gives the launches to expect. A few slots are planned too if they do not count as few."""
    if request.param == "rows":
        monkeypatch.setattr(bitsieve._triton.moe.tuning.Product, "FEW_SLOTS", -1)
    return BY_SLOTS if request.param == "slots" else BY_ROWS


@torch.no_grad()
def check_inference(forward, module, ids, x=None, weights=None):
    width, dtype = module.down_proj.shape[1 + module.is_transposed], module.down_proj.dtype
    x = randn(len(ids), width).to(dtype) if x is None else x
    weights = randn(*ids.shape) if weights is None else weights
    is_dropped = (ids.long() < 0) | (ids.long() >= module.num_experts)
    weights = weights.masked_fill(is_dropped, torch.nan) if is_dropped.any() else weights
    got, want = forward(module, x, ids, weights), module(x.float(), ids.long(), weights)
    assert (got.shape, got.dtype) == (x.shape, x.dtype) and got.is_contiguous()
    assert (got - want).norm() <= TOLERANCE[dtype] * want.norm()
    return got


@pytest.mark.parametrize("dtype", TOLERANCE)
@pytest.mark.parametrize(
    ("kind", "flags"),
    [
        (SwiGLU, {}),
        (SwiGLU, {"has_bias": True, "is_transposed": True}),
        (Experts, {"has_bias": True}),
        (Experts, {"has_gate": False, "is_transposed": True}),
    ],
)
def test_variants_with_dropped_slots_and_an_empty_expert(
    bitsieve, launches, either_path, kind, flags, dtype
):
    ids = tensor([[3, -1, 0], [EXPERTS, 3, 3], [4, 1, 2**32]])
    check_inference(bitsieve.moe.experts_forward, kind(**flags).to(dtype), ids)
    assert launches == either_path


@pytest.mark.compiler
@pytest.mark.parametrize(("width", "inner"), [(1, 1), (13, 7), (150, 70), slow(2880, 1000)])
@pytest.mark.parametrize("is_transposed", [False, True])
def test_sizes_that_no_tile_divides(bitsieve, either_path, width, inner, is_transposed):
    module = SwiGLU(width, inner, num_experts=2, has_bias=True, is_transposed=is_transposed)
    check_inference(bitsieve.moe.experts_forward, module.half(), randint(0, 2, 2, 2))


@pytest.mark.parametrize("tokens", [17, 43, 130, 700, slow(5001)])
@pytest.mark.parametrize("dtype", [torch.bfloat16, slow(torch.float32)])
def test_a_crowded_expert_takes_several_blocks(bitsieve, tokens, dtype):
    ids = torch.stack([randint(-1, EXPERTS, tokens), *randint(1, 2, 2, tokens)], 1)
    check_inference(bitsieve.moe.experts_forward, SwiGLU(inner=40).to(dtype), ids)


@pytest.mark.parametrize("experts", [1, 131, slow(128), slow(129), slow(8192)])
def test_any_number_of_experts(bitsieve, either_path, experts):
    ids = torch.cat([randint(0, experts, 3, 2), tensor([[0, experts - 1], [experts, 128]])])
    check_inference(bitsieve.moe.experts_forward, SwiGLU(num_experts=experts), ids)


@pytest.mark.parametrize("shape", [(0, 2), (3, 0), (20, 1)])
def test_no_slot_to_serve(bitsieve, either_path, shape):
    ids = torch.full(shape, -1, device=DEVICE)
    assert not check_inference(bitsieve.moe.experts_forward, SwiGLU(has_bias=True), ids).any()


@pytest.mark.parametrize("layout", [*LAYOUTS, lambda x: x[:1].expand_as(x)])
def test_layouts(bitsieve, either_path, layout):
    module = SwiGLU(has_bias=True).half()
    for parameter in module.parameters():
        parameter.data = layout(parameter.data)
    inputs = randint(0, EXPERTS, 3, 2), randn(3, 16).half(), randn(3, 2).abs()
    check_inference(bitsieve.moe.experts_forward, module, *map(layout, inputs))


@pytest.mark.parametrize("dtype", [torch.uint8, torch.int32, torch.uint32, torch.uint64])
def test_types_of_ids(bitsieve, either_path, dtype):
    ids = tensor([[0, 4], [200, 1]]).to(dtype)
    check_inference(bitsieve.moe.experts_forward, SwiGLU(), ids)


def test_a_bad_token_spoils_no_other(bitsieve, either_path):
    module, x, ids, weights = SwiGLU(), randn(3, 16), randint(0, 1, 3, 2), randn(3, 2)
    with torch.no_grad():
        clean = bitsieve.moe.experts_forward(module, x, ids, weights)
        x[1, 0], module.gate_up_proj[1:], module.down_proj[1:] = torch.inf, torch.nan, torch.nan
        assert_same(bitsieve.moe.experts_forward(module, x, ids, weights)[::2], clean[::2])


def test_autocast_converts_the_weights_as_it_reads_them(bitsieve, either_path):
    module, inputs = SwiGLU(), (randn(3, 16), randint(0, EXPERTS, 3, 2), randn(3, 2))
    with torch.no_grad():
        with torch.autocast(DEVICE, torch.bfloat16):
            out = bitsieve.moe.experts_forward(module, *inputs)
        assert_same(out, bitsieve.moe.experts_forward(module.bfloat16(), *inputs))


def _hooked(module):
    module.act_fn.register_forward_hook(lambda _, args, out: out + 1)


def _prehooked(module):
    module.act_fn.register_forward_pre_hook(lambda _, args: args[0] + 1)


class _NotQuiteSiLU(nn.SiLU):
    forward = staticmethod(torch.tanh)


@pytest.mark.parametrize(
    ("change", "fuses"),
    [
        (lambda module: None, True),
        (lambda module: setattr(module, "act_fn", ACT2FN["silu"]), True),
        (lambda module: setattr(module, "act_fn", nn.GELU()), False),
        (lambda module: setattr(module, "act_fn", _NotQuiteSiLU()), False),
        (lambda module: setattr(module.act_fn, "forward", torch.tanh), False),
        (lambda module: setattr(module, "_apply_gate", lambda x: x[:, 8:].sin()), False),
        (_hooked, False),
        (_prehooked, False),
    ],
)
def test_only_the_modules_own_activation_is_fused(bitsieve, launches, change, fuses):
    module, ids = SwiGLU(), tensor([[0, 3]])
    check_inference(bitsieve.moe.experts_forward, module, ids)
    change(module)
    check_inference(bitsieve.moe.experts_forward, module, ids)
    check(bitsieve.moe.experts_forward, module, ids)
    assert launches.count("_swiglu_gradient") == fuses


@pytest.mark.parametrize("hook", ["forward_hook", "forward_pre_hook"])
def test_a_hook_on_all_modules_is_honoured(bitsieve, either_path, hook):
    def shift(module, arguments, *result):
        return (result or arguments)[0] + 1 if isinstance(module, nn.SiLU) else None

    module, ids = SwiGLU(), tensor([[0, 3]])
    with getattr(nn.modules.module, f"register_module_{hook}")(shift):
        check_inference(bitsieve.moe.experts_forward, module, ids)
        check(bitsieve.moe.experts_forward, module, ids)


@pytest.mark.parametrize("disguise", [lambda f: f, functools.wraps(nn.SiLU.forward)])
def test_a_patch_of_the_activations_class_is_honoured(bitsieve, monkeypatch, disguise):
    monkeypatch.setattr(nn.SiLU, "forward", disguise(lambda _, x: x.tanh()))
    check_inference(bitsieve.moe.experts_forward, SwiGLU(), tensor([[0, 3]]))
    check(bitsieve.moe.experts_forward, SwiGLU(), tensor([[0, 3]]))


@pytest.mark.parametrize("has_gradients", [False, True])
@pytest.mark.parametrize("tokens", [3, slow(5001)])
def test_an_activation_gets_zeros_for_dropped_slots(impl, either_path, has_gradients, tokens):
    module, ids = Experts(has_gate=False, has_bias=True), tensor([[0, -1, EXPERTS]] * tokens)
    seen = []
    module.act_fn.register_forward_pre_hook(lambda _, arguments: seen.extend(arguments))
    torch.full((3 * tokens, 8), torch.nan, device=DEVICE)  # what the next allocation may find
    with torch.set_grad_enabled(has_gradients):
        impl.moe.experts_forward(module, randn(tokens, 16), ids, randn(tokens, 3))
    (rows,) = seen
    assert (len(rows), rows.any(1).sum()) == (3 * tokens, tokens)


@pytest.mark.parametrize("huge", [3.4e38, torch.finfo(torch.float32).max])
@pytest.mark.parametrize("where", ["token", "weight"])
@pytest.mark.parametrize("kind", [SwiGLU, Experts])
def test_the_largest_float32_gives_a_finite_result(bitsieve, either_path, huge, where, kind):
    module, x, ids, weights = kind(), randn(2, 16), tensor([[0, 3], [1, 3]]), randn(2, 2)
    with torch.no_grad():
        large, small = x[:, 0], module.gate_up_proj[..., 0]
        if where == "weight":
            large, small = small, large
        large.fill_(huge), small.mul_(1e-30)
        got, want = (
            f(module, x, ids, weights) for f in (bitsieve.moe.experts_forward, kind.forward)
        )
    assert want.isfinite().all()
    assert (got - want).abs().max() <= 1e-5 * want.abs().max()


def test_a_frozen_layer_infers_until_anything_needs_a_gradient(bitsieve, launches):
    module = SwiGLU(has_bias=True).requires_grad_(False)
    x, ids, weights = randn(1, 16), tensor([[0, 3]]), randn(1, 2)
    bitsieve.moe.experts_forward(module, x, ids, weights)
    assert launches == BY_SLOTS
    for learner in (x, weights, *module.parameters()):
        learner.requires_grad_()
        forwards = bitsieve.moe.experts_forward, SwiGLU.forward
        losses = (forward(module, x, ids, weights).sum() for forward in forwards)
        torch.testing.assert_close(*(torch.autograd.grad(loss, learner) for loss in losses))
        learner.requires_grad_(False)


class _Layer(nn.Module):
    def __init__(self, forward):
        super().__init__()
        self.experts, self.run = SwiGLU(), forward

    def forward(self, *inputs):
        return self.run(self.experts, *inputs)


@pytest.mark.parametrize("strict", [False, True])
def test_forward_mode_and_exports_keep_their_derivatives(bitsieve, strict):
    layer, (x, tangent) = _Layer(bitsieve.moe.experts_forward), randn(2, 1, 16)
    rest = tensor([[0, 3]]), randn(1, 2)
    with torch.no_grad():
        exported = torch.export.export(layer, (x, *rest), strict=strict).module()
        got, want = (
            torch.func.jvp(lambda x, f=f: f(x, *rest), (x,), (tangent,))
            for f in (layer, layer.experts)
        )
    torch.testing.assert_close(got, want)
    x.requires_grad_()
    got, want = (torch.autograd.grad(f(x, *rest).sum(), x) for f in (exported, layer.experts))
    torch.testing.assert_close(got, want)


@pytest.mark.parametrize("dynamic", [False, True])
def test_compiles_whole(bitsieve, launches, dynamic):
    torch.compiler.reset()
    module, options = SwiGLU(), {"backend": "aot_eager", "fullgraph": True, "dynamic": dynamic}
    forward = torch.compile(bitsieve.moe.experts_forward, **options)
    check_inference(forward, module, randint(0, EXPERTS, 3, 2))
    assert launches == (BY_ROWS if dynamic else BY_SLOTS)
    with torch.compiler.set_stance("fail_on_recompile"):
        check_inference(forward, module, randint(0, EXPERTS, 99 if dynamic else 3, 2))


def test_weights_that_do_not_fit_each_other(bitsieve, either_path):
    inputs = randn(1, 16), tensor([[0, 3]]), randn(1, 2)
    for name, shape in [
        ("down_proj", (EXPERTS, 16, 9)),
        ("down_proj", (EXPERTS - 1, 16, 8)),
        ("gate_up_proj", (EXPERTS, 17, 16)),
        ("gate_up_proj_bias", (EXPERTS, 8)),
        ("down_proj_bias", (1, 16)),
    ]:
        module = SwiGLU(has_bias="bias" in name)
        setattr(module, name, nn.Parameter(randn(*shape)))
        with torch.no_grad(), pytest.raises(ValueError, match="the experts' "):
            bitsieve.moe.experts_forward(module, *inputs)


def test_training_refuses_a_gate_without_a_value_too(bitsieve):
    module = SwiGLU()
    module.gate_up_proj = nn.Parameter(randn(EXPERTS, 17, 16))
    with pytest.raises(ValueError, match="a value for each gate, got 17"):
        bitsieve.moe.experts_forward(module, randn(1, 16), tensor([[0, 3]]), randn(1, 2))


def test_an_activation_that_loses_rows(bitsieve, either_path):
    module = Experts(act_fn=lambda rows: rows[1:], has_gate=False)
    with torch.no_grad(), pytest.raises(ValueError, match="must keep each of its 2 rows"):
        bitsieve.moe.experts_forward(module, randn(1, 16), tensor([[0, 3]]), randn(1, 2))


@pytest.mark.gpu
@pytest.mark.parametrize("dtype", TOLERANCE)
@pytest.mark.parametrize("tokens", [1, 40, 3000])
def test_replays_in_a_graph_with_the_same_bits(bitsieve, tokens, dtype):
    module, x, logits = SwiGLU(256, 192).to(dtype), randn(tokens, 256), randn(tokens, EXPERTS)

    @torch.no_grad()
    def step():
        weights, ids = bitsieve.moe.route(logits, 2)
        return bitsieve.moe.experts_forward(module, x, ids, weights)

    step()
    with torch.cuda.graph(graph := torch.cuda.CUDAGraph()):  # which fails on any wait
        result = step()
    x.normal_(), logits.normal_()
    graph.replay()
    assert_same(result, step())


@pytest.mark.skipif(not ON_GPU, reason="the interpreter has no TF32")
@pytest.mark.parametrize("is_transposed", [False, True])
@pytest.mark.parametrize("tokens", [9, 300])
def test_float32_follows_torchs_precision(bitsieve, monkeypatch, tokens, is_transposed):
    module = SwiGLU(256, 64, is_transposed=is_transposed)
    inputs = randn(tokens, 256) / 8, randint(0, EXPERTS, tokens, 2), randn(tokens, 2)
    expected, errors = both_ways(SwiGLU.forward, module, *inputs), []
    for precision in ("ieee", "tf32"):
        monkeypatch.setattr(torch.backends.cuda.matmul, "fp32_precision", precision)
        results = both_ways(bitsieve.moe.experts_forward, module, *inputs)
        errors.append([(got - want).norm() / want.norm() for got, want in zip(results, expected)])
    assert max(errors[0]) < 1e-5 < min(errors[1]) <= max(errors[1]) < 1e-2
