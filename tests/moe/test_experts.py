import sys
import types
from collections import OrderedDict
from functools import partial

import pytest
import torch
from torch import nn
from torch.utils.checkpoint import checkpoint
from transformers.integrations.moe import _default_apply_gate

from ..helpers import DEVICE, LAYOUTS, assert_same, gradients, randint, randn, slow, tensor

EXPERTS = 5
# The error's norm over the result's, by the dtype of the products.
TOLERANCE = {torch.float32: 1e-5, torch.float16: 1e-2, torch.bfloat16: 5e-2}
# Outside the fused gate, float16 takes the paths of bf16.
DTYPES = [torch.float32, torch.bfloat16]


class Experts(nn.Module):
    """Laid out as in transformers, with a forward that takes one slot at a time."""

    def __init__(self, width=16, inner=8, act_fn=None, num_experts=EXPERTS, **flags):
        super().__init__()
        vars(self).update({"has_gate": True, "has_bias": False, "is_transposed": False} | flags)
        self.num_experts, self.act_fn = num_experts, act_fn or nn.SiLU()
        self.up_name = "gate_up_proj" if self.has_gate else "up_proj"
        shapes = {self.up_name: (inner * (1 + self.has_gate), width), "down_proj": (width, inner)}
        for name, shape in shapes.items():
            stored = shape[::-1] if self.is_transposed else shape
            setattr(self, name, nn.Parameter(randn(num_experts, *stored) / 4))
            if self.has_bias:
                setattr(self, f"{name}_bias", nn.Parameter(randn(num_experts, shape[0])))
        self.to(DEVICE)

    def _apply_gate(self, x):
        return self.act_fn(x[..., ::2]) * x[..., 1::2]

    def linear(self, name, x, ids):
        weight = getattr(self, name)[ids].float()
        out = (x[..., None, :] @ (weight if self.is_transposed else weight.mT))[..., 0, :]
        return out + getattr(self, f"{name}_bias")[ids] if self.has_bias else out

    def forward(self, x, ids, weights):
        is_here = (ids >= 0) & (ids < self.num_experts)
        ids, weights = ids.where(is_here, 0), weights.where(is_here, 0)
        rows = self.linear(self.up_name, x[:, None].float(), ids)
        rows = (self._apply_gate if self.has_gate else self.act_fn)(rows.flatten(0, 1))
        rows = self.linear("down_proj", rows.unflatten(0, ids.shape), ids)
        if getattr(self, "has_post_expert_norm", False):
            rows = self._apply_post_expert_norm(rows.flatten(0, 1), ids.flatten()).view_as(rows)
        return (rows * weights[..., None]).sum(1).to(x.dtype)


class SwiGLU(Experts):
    """With the gate that the kernels fuse."""

    _apply_gate = _default_apply_gate


class NormedExperts(Experts):
    """Its norm has no epsilon, and a scale for each expert that only valid int64 ids can gather."""

    def __init__(self, **options):
        super().__init__(has_post_expert_norm=True, **options)
        self.scale = nn.Parameter(randn(self.num_experts, 16))

    def _apply_post_expert_norm(self, rows, expert_ids):
        assert expert_ids.dtype == torch.int64
        scale = self.scale.gather(0, expert_ids[:, None].expand_as(rows))
        return rows / rows.norm(dim=1, keepdim=True) * scale


def both_ways(forward, module, x, ids, weights):
    x, weights = x.detach().requires_grad_(), weights.detach().requires_grad_()
    out = forward(module, x, ids, weights)
    learners = [parameter for parameter in module.parameters() if parameter.requires_grad]
    return out, *torch.autograd.grad(out.float().sin().sum(), (x, weights, *learners))


def check(forward, module, ids, x=None):
    x = randn(len(ids), module.down_proj.shape[1 + module.is_transposed]) if x is None else x
    weights = randn(*ids.shape).masked_fill((ids < 0) | (ids >= module.num_experts), torch.nan)
    got, want = (both_ways(f, module, x, ids, weights) for f in (forward, Experts.forward))
    for a, b in zip(got, want):
        assert (a.shape, a.dtype) == (b.shape, b.dtype)
        assert (a - b).float().norm() <= TOLERANCE[module.down_proj.dtype] * b.float().norm()


@pytest.mark.parametrize(("kind", "has_gate"), [(Experts, False), (Experts, True), (SwiGLU, True)])
@pytest.mark.parametrize("has_bias", [False, True])
@pytest.mark.parametrize("is_transposed", [False, True])
@pytest.mark.parametrize("dtype", TOLERANCE)
def test_variants_with_dropped_slots_and_an_empty_expert(
    impl, kind, has_gate, has_bias, is_transposed, dtype
):
    module = kind(has_gate=has_gate, has_bias=has_bias, is_transposed=is_transposed).to(dtype)
    ids = randint(-1, EXPERTS + 1, 23, 3)
    check(impl.moe.experts_forward, module, ids.where(ids != 2, 3), randn(23, 16).to(dtype))


@pytest.mark.filterwarnings("ignore:Anomaly Detection")
@pytest.mark.parametrize("name", ["slope", "slope_proj"])
def test_a_learned_activation_gets_no_gradient_from_unused_rows(impl, name):
    module = Experts(act_fn=nn.Sequential(OrderedDict({name: nn.PReLU()})), has_bias=True)
    with torch.autograd.detect_anomaly():
        check(impl.moe.experts_forward, module, randint(-1, EXPERTS, 23, 3))


@pytest.mark.parametrize("dtype", DTYPES)
@pytest.mark.parametrize("ids", [[], [[-1, EXPERTS]], [[4, 0], [-1, 3], [0, EXPERTS]]], ids=str)
def test_a_norm_after_each_expert(impl, ids, dtype):
    ids, module = tensor(ids, torch.int64) if ids else randint(0, 1, 0, 2), NormedExperts()
    check(impl.moe.experts_forward, module.to(dtype), ids)
    inputs = randn(len(ids), 16), ids, randn(*ids.shape)
    with torch.no_grad():
        got, want = impl.moe.experts_forward(module, *inputs), module(*inputs)
    assert (got - want).norm() <= TOLERANCE[dtype] * want.norm()


@pytest.mark.parametrize(
    ("kind", "dtype"),
    [*((Experts, dtype) for dtype in TOLERANCE), (SwiGLU, torch.bfloat16), (SwiGLU, torch.half)],
)
@pytest.mark.parametrize("ids", [[], [[3]], [[1, 1]] * 9, [[-1, EXPERTS]] * 4], ids=str)
def test_degenerate_routing(impl, ids, kind, dtype):
    ids = tensor(ids, torch.int64) if ids else randint(0, 1, 0, 2)
    check(impl.moe.experts_forward, kind(has_bias=kind is Experts).to(dtype), ids)


@pytest.mark.parametrize("trains", [False, True])
@pytest.mark.parametrize(("value", "weight", "down"), [(2**7, 16, 2**-10), (2**-15, 2**-20, 2**12)])
def test_float16_activations_may_leave_its_range_once_weighted(impl, trains, value, weight, down):
    module, x = SwiGLU(1, 1, num_experts=1).half(), tensor([[1.0]], torch.half)
    module.gate_up_proj.data[0, :, 0] = tensor([64.0, value], torch.half)
    module.down_proj.data.fill_(down)
    with torch.set_grad_enabled(trains):
        out = impl.moe.experts_forward(module, x, randint(0, 1, 1, 1), x.float() * weight)
    assert out.item() == 64 * value * down * weight


@pytest.mark.parametrize("dtype", DTYPES)
@pytest.mark.parametrize(("width", "inner"), [(13, 7), (1, 1)])
def test_odd_widths(bitsieve, width, inner, dtype):
    module = Experts(width, inner, has_bias=True).to(dtype)
    check(bitsieve.moe.experts_forward, module, randint(0, EXPERTS, 19, 2))


@pytest.mark.parametrize("dtype", DTYPES)
@pytest.mark.parametrize("layout", [*LAYOUTS, lambda x: x[:1].expand_as(x)])
def test_layouts(bitsieve, layout, dtype):
    module, ids = SwiGLU().to(dtype), layout(randint(0, EXPERTS, 9, 2))
    for parameter in module.parameters():
        parameter.data = layout(parameter.data)
    check(bitsieve.moe.experts_forward, module, ids, layout(randn(9, 16)))


@pytest.mark.parametrize("learner", ["down_proj", "act_fn.weight"])
def test_few_tokens_still_train_a_single_parameter(bitsieve, learner):
    module = Experts(act_fn=nn.PReLU()).requires_grad_(False)
    parameter = module.get_parameter(learner).requires_grad_()
    inputs = randn(2, 16), randint(0, EXPERTS, 2, 2), randn(2, 2)
    got, want = (
        torch.autograd.grad(forward(module, *inputs).sum(), parameter)
        for forward in (bitsieve.moe.experts_forward, Experts.forward)
    )
    torch.testing.assert_close(got, want)


@pytest.mark.parametrize("dtype", [torch.uint16, torch.uint32, torch.uint64])
def test_a_layer_plans_by_unsigned_ids(impl, dtype):
    module, x, weights, ids = NormedExperts(), randn(2, 16), randn(2, 2), tensor([[4, -1], [0, 2]])
    with torch.no_grad():
        got, want = (impl.moe.experts_forward(module, x, i, weights) for i in (ids.to(dtype), ids))
    assert_same(got, want)


def test_a_retained_graph_gives_its_gradients_again(impl):
    module, x = Experts(), randn(9, 16).requires_grad_()
    loss = impl.moe.experts_forward(module, x, randint(0, EXPERTS, 9, 2), randn(9, 2)).sum()
    leaves = x, *module.parameters()
    assert_same(*(torch.autograd.grad(loss, leaves, retain_graph=keep) for keep in (True, False)))


@pytest.mark.parametrize("kind", [Experts, SwiGLU])
def test_torch_func_and_checkpointing(impl, kind):
    module, x, ids, weights = kind(), randn(9, 16), randint(0, EXPERTS, 9, 2), randn(9, 2)

    def loss(x):
        return impl.moe.experts_forward(module, x, ids, weights).square().sum()

    (want,) = gradients(loss, x)
    torch.testing.assert_close(torch.func.grad(loss)(x), want)
    assert_same(gradients(lambda x: checkpoint(loss, x, use_reentrant=False), x)[0], want)


def test_an_activation_that_transposes(impl):
    module = Experts(act_fn=lambda x: x.mT.contiguous().tanh().mT, has_gate=False).bfloat16()
    check(impl.moe.experts_forward, module, randint(0, EXPERTS, 8, 2))


@pytest.mark.parametrize("count", [130, slow(1025), slow(8192)])
def test_many_experts(bitsieve, count):
    ids = torch.cat([randint(-1, count, 3, 3), tensor([[127, 128, 129], [count - 1, count, 0]])])
    check(bitsieve.moe.experts_forward, SwiGLU(num_experts=count).bfloat16(), ids)


def test_training_copies_no_token_and_frozen_weights_cost_no_gradient(bitsieve, launches):
    module, inputs = SwiGLU(), (randn(3, 16), randint(0, EXPERTS, 3, 2), randn(3, 2))
    forward = ["_plan_alone", "_product", "_product", "_combine"]
    both_ways(bitsieve.moe.experts_forward, module, *inputs)
    backward = ["_product", "_outer", "_swiglu_gradient", "_product", "_combine", "_outer"]
    assert launches == forward + backward
    launches.clear()
    both_ways(bitsieve.moe.experts_forward, module.requires_grad_(False), *inputs)
    assert launches == forward + [name for name in backward if name != "_outer"]


def test_an_idle_expert_full_of_nan_spoils_nothing(impl):
    module, inputs = SwiGLU(), (randn(3, 16), tensor([[0, 1], [1, -1], [3, 0]]), randn(3, 2))
    clean = both_ways(impl.moe.experts_forward, module, *inputs)
    module.gate_up_proj.data[2::2], module.down_proj.data[2::2] = torch.nan, torch.nan
    assert_same(both_ways(impl.moe.experts_forward, module, *inputs), clean)


def test_autocast_sets_the_products_dtype(impl):
    module, x, ids, weights = Experts(), randn(9, 16), randint(0, EXPERTS, 9, 2), randn(9, 2)
    with torch.autocast(DEVICE, torch.bfloat16):
        out = impl.moe.experts_forward(module, x, ids, weights)
    assert out.dtype == torch.float32
    assert torch.equal(out, impl.moe.experts_forward(module.bfloat16(), x, ids, weights))


@pytest.mark.parametrize(("kind", "has_bias"), [(Experts, True), (SwiGLU, False)])
def test_second_gradients(impl, kind, has_bias):
    module, x, weights = kind(has_bias=has_bias), randn(9, 16), randn(9, 2)
    ids = randint(-1, EXPERTS, 9, 2)
    leaves = x.requires_grad_(), weights.requires_grad_(), *module.parameters()

    def of_the_gradient_norm(forward):
        loss = forward(module, x, ids, weights).sin().sum()
        first = torch.autograd.grad(loss, leaves, create_graph=True)
        return torch.autograd.grad(sum(grad.square().sum() for grad in first), leaves)

    got, want = map(of_the_gradient_norm, (impl.moe.experts_forward, Experts.forward))
    torch.testing.assert_close(got, want, rtol=1e-3, atol=1e-2)


@pytest.mark.parametrize("has_bias", [False, True])
def test_a_tangent_along_each_input_is_its_gradient(impl, has_bias):
    module, ids = SwiGLU(num_experts=2, has_bias=has_bias), tensor([[0, 1], [-1, 1]])
    inputs = {"x": randn(2, 16), "weights": randn(2, 2), **dict(module.named_parameters())}
    _, *slopes = both_ways(Experts.forward, module, inputs["x"], ids, inputs["weights"])

    def loss(name, value):
        given = inputs | {name: value}
        module._parameters.update({key: given[key] for key in module._parameters})
        return impl.moe.experts_forward(module, given["x"], ids, given["weights"]).sin().sum()

    for (name, value), slope in zip(inputs.items(), slopes, strict=True):
        tangent = torch.randn_like(value)
        _, got = torch.func.jvp(partial(loss, name), (value,), (tangent,))
        torch.testing.assert_close(got, (slope * tangent).sum(), rtol=1e-4, atol=1e-4)


@pytest.mark.xdist_group("inductor")
@pytest.mark.parametrize(
    ("kind", "dtype", "backend"),
    [
        (partial(NormedExperts, has_bias=True), "float32", "aot_eager"),
        (SwiGLU, "bfloat16", "inductor"),
        (SwiGLU, "half", "inductor"),
    ],
)
def test_compiles_whole_and_once(bitsieve, kind, dtype, backend):
    torch.compiler.reset()
    module = kind().to(getattr(torch, dtype))
    forward = torch.compile(
        bitsieve.moe.experts_forward, fullgraph=True, dynamic=True, backend=backend
    )
    check(forward, module, randint(0, EXPERTS, 9, 2))
    with torch.compiler.set_stance("fail_on_recompile"):
        check(forward, module, randint(0, EXPERTS, 30, 2))


@pytest.mark.framework
def test_an_import_recompiles_no_layer_that_runs_without_transformers(bitsieve, monkeypatch):
    monkeypatch.delitem(sys.modules, "transformers.integrations.moe", raising=False)
    torch.compiler.reset()
    forward = torch.compile(bitsieve.moe.experts_forward, fullgraph=True, backend="eager")
    module, ids = Experts(), randint(0, EXPERTS, 3, 2)
    check(forward, module, ids)
    monkeypatch.setitem(sys.modules, "imported_later", pytest)
    with torch.compiler.set_stance("fail_on_recompile"):
        check(forward, module, ids)


def test_bad_arguments(impl, launches):
    module, x, ids, weights = Experts(), randn(3, 16), randint(0, EXPERTS, 3, 2), randn(3, 2)
    for error, message, arguments in [
        (ValueError, r"hidden_states must have shape \[T, H\]", (module, x[None], ids, weights)),
        (ValueError, r"hidden_states must have .* \[3, 16\]", (module, x[:, :8], ids, weights)),
        (ValueError, r"hidden_states must have .* \[3, 16\]", (module, x[:2], ids, weights)),
        (TypeError, "top_k_index must be", (module, x, weights, ids)),
        (ValueError, "top_k_weights must have shape", (module, x, ids, x)),
        (TypeError, "16- or 32-bit", (Experts().double(), x, ids, weights)),
    ]:
        with pytest.raises(error, match=message):
            impl.moe.experts_forward(*arguments)
    assert not launches


def test_modules_that_are_refused(impl, launches):
    def without(name, module):
        delattr(module, name)
        return module

    packed, half_fp8 = Experts(), Experts()
    packed.gate_up_proj = nn.Parameter(packed.gate_up_proj.to(torch.uint8), requires_grad=False)
    half_fp8.down_proj.data = half_fp8.down_proj.to(torch.float8_e4m3fn)
    for error, message, module in [
        (ValueError, "has_sinks=True", Experts(has_sinks=True)),
        (ValueError, "is_shuffled=1", Experts(is_concatenated=True, is_shuffled=1)),
        (TypeError, "interface.*'has_gate'", nn.Linear(2, 2)),
        (TypeError, "interface.*'is_transposed'", without("is_transposed", Experts())),
        (TypeError, "interface.*'act_fn'", without("act_fn", Experts(has_gate=False))),
        (TypeError, "'down_proj_bias'", without("down_proj_bias", Experts(has_bias=True))),
        (TypeError, "'_apply_post_expert_norm'", Experts(has_post_expert_norm=True)),
        (TypeError, "uint8.*quantized", packed),
        (TypeError, "float8_e4m3fn.*quantized", half_fp8),
    ]:
        with pytest.raises(error, match=message):
            impl.moe.experts_forward(module, randn(3, 16), randint(0, EXPERTS, 3, 2), randn(3, 2))
    assert not launches


class InFloat8(torch.Tensor):
    """As torchao's weights for FP8 training: a bf16 tensor whose products mean something else."""


@pytest.mark.parametrize("name", ["gate_up_proj", "down_proj", "down_proj_bias"])
def test_weights_of_an_unknown_type_are_refused(impl, launches, name):
    module = Experts(has_bias=True)
    setattr(module, name, nn.Parameter(getattr(module, name).detach().as_subclass(InFloat8)))
    with pytest.raises(TypeError, match="plain tensors, got InFloat8"):
        impl.moe.experts_forward(module, randn(3, 16), randint(0, EXPERTS, 3, 2), randn(3, 2))
    assert not launches


def test_harmless_attributes_pass_and_a_flag_set_later_does_not(impl):
    module = Experts(has_sinks=False, has_seen=randn(3), is_frozen=True, _is_expert_parallel=True)
    check(impl.moe.experts_forward, module, randint(0, EXPERTS, 2, 2))
    module.has_sinks = True
    with pytest.raises(ValueError, match="has_sinks"):
        check(impl.moe.experts_forward, module, randint(0, EXPERTS, 2, 2))


@pytest.mark.parametrize("compiled", [False, True])
def test_any_new_option_of_transformers_must_have_its_default(bitsieve, monkeypatch, compiled):
    interface = types.ModuleType("transformers.integrations.moe")
    interface.use_experts_implementation = lambda *, has_gate=True, weighs_outputs=True: None
    monkeypatch.setitem(sys.modules, interface.__name__, interface)
    torch.compiler.reset()
    forward, module = bitsieve.moe.experts_forward, Experts(weighs_outputs=True)
    forward = torch.compile(forward, fullgraph=True, backend="eager") if compiled else forward
    check(forward, module, randint(0, EXPERTS, 2, 2))
    module.weighs_outputs = False
    with pytest.raises(RuntimeError if compiled else ValueError, match="weighs_outputs=False"):
        check(forward, module, randint(0, EXPERTS, 2, 2))


def test_a_parametrized_weight_is_computed_once(impl):
    module, calls, doubling = Experts(), [], nn.Identity()
    doubling.register_forward_hook(lambda _, args, weight: calls.append(1) or 2 * weight)
    inputs = randn(2, 16), randint(0, EXPERTS, 2, 2), randn(2, 2)
    want = 2 * module(*inputs)
    nn.utils.parametrize.register_parametrization(module, "down_proj", doubling, unsafe=True)
    calls.clear()
    torch.testing.assert_close(impl.moe.experts_forward(module, *inputs), want)
    assert len(calls) == 1
