"""Every track to the kernels: eager, autograd, torch.func, torch.compile and the dispatcher."""

from functools import partial

import pytest
import torch

from ..calls import CALLS, DIFFERENTIABLE, ROUNDING, operands
from ..helpers import (
    LARGE,
    ON_GPU,
    SMALL,
    assert_same,
    gradients,
    randn,
    random_mask,
    run_python,
    tensor,
)


@pytest.mark.loader
@pytest.mark.parametrize("name", CALLS)
def test_a_kernel_runs_and_inputs_stay_unchanged(bitsieve, launches, name):
    inputs = operands(40)
    before = [x.clone() for x in inputs]
    want = CALLS[name](bitsieve.reference, *inputs)
    assert not launches
    assert_same(CALLS[name](bitsieve, *inputs), want)
    assert launches
    assert_same(inputs, before)


def test_small_inputs_of_a_fixed_size_take_one_launch(bitsieve, launches):
    x, mask = randn(SMALL), random_mask(SMALL)
    bitsieve.masked_select_static(x, mask)
    bitsieve.masked_scatter(x, mask, x)
    bitsieve.nonzero_static(x, size=5)
    assert launches == ["_select", "_scatter", "_nonzero"]


def test_a_mask_that_is_constant_along_rows_is_ranked_by_rows(bitsieve, launches):
    x, mask = randn(70, 300), random_mask(70, 1)
    bitsieve.masked_select(x, mask)
    bitsieve.masked_select(x, mask.expand_as(x))
    assert launches == ["_pack", "_take_tiles"] * 2


@pytest.mark.parametrize("scatter", [False, True])
def test_backward_saves_only_the_ranked_bits(bitsieve, scatter):
    x, mask, saved = randn(LARGE).requires_grad_(), random_mask(LARGE), []
    with torch.autograd.graph.saved_tensors_hooks(saved.append, lambda _: None):
        bitsieve.masked_scatter(x, mask, x) if scatter else bitsieve.masked_select(x, mask)
    assert len(saved) == 1
    assert saved[0].nbytes < 0.19 * (LARGE + 16_384)


@pytest.mark.parametrize("name", DIFFERENTIABLE)
def test_first_and_second_gradients(impl, name):
    x, *rest = operands(3, torch.float64)

    def function(x):
        return DIFFERENTIABLE[name](impl, x, *rest)

    options = {"fast_mode": True, "nondet_tol": 1e-12}
    assert torch.autograd.gradcheck(function, x.requires_grad_(), **options)
    assert torch.autograd.gradgradcheck(function, x, **options)


@pytest.mark.compiler
@pytest.mark.parametrize("name", DIFFERENTIABLE)
def test_torch_func_grad(bitsieve, name):
    x, *rest = operands(5)
    x = (64 * x).round() / 64  # Sums of these are exact in any order.

    def gradient(package):
        return torch.func.grad(lambda x: DIFFERENTIABLE[name](package, x, *rest).sum())(x)

    assert_same(gradient(bitsieve), gradient(bitsieve.reference))


@pytest.mark.parametrize("score", ["softmax", "sigmoid"])
@pytest.mark.parametrize("renormalize", [False, True])
def test_gradcheck_of_route(impl, score, renormalize):
    # It computes in float32, so the step is large, and the logits too far apart to change places.
    logits = (randn(3, 6).argsort().double() / 3).requires_grad_()
    route = partial(impl.moe.route, k=3, score=score, renormalize=renormalize, scale=2)
    assert torch.autograd.gradcheck(lambda x: route(x)[0], logits, eps=2**-6, atol=1e-4)


def test_gradcheck_of_experts_forward(impl):
    # In float32 too. The tokens are also the weights, and positive, to stay off ReLU's corner.
    x, *rest = operands(4)
    with pytest.warns(UserWarning, match="not a double precision"):
        assert torch.autograd.gradcheck(
            lambda x: ROUNDING["experts_forward"](impl, x, *rest, torch.float32),
            (x.sigmoid() + 0.1).requires_grad_(),
            eps=2**-7,
            atol=1e-2,
            fast_mode=True,
        )


@pytest.mark.parametrize("name", CALLS)
def test_compiles_whole_and_once(bitsieve, impl, name):
    torch.compiler.reset()

    def call(*inputs):
        return CALLS[name](impl, *inputs)

    compiled = torch.compile(call, fullgraph=True, dynamic=True, backend="aot_eager")
    for rows in (7, 30, *[4201, 300_001] * (ON_GPU and impl is bitsieve)):
        x, *rest = operands(rows, torch.bfloat16)
        with torch.compiler.set_stance("default" if rows == 7 else "fail_on_recompile"):
            assert_same(compiled(x, *rest), call(x, *rest))
    x, *rest = operands(30, torch.bfloat16)
    if name in DIFFERENTIABLE:
        assert_same(
            gradients(lambda x: compiled(x, *rest), x), gradients(lambda x: call(x, *rest), x)
        )


@pytest.mark.xdist_group("inductor")  # one worker pays for its start
def test_inductor_chains_data_dependent_sizes(bitsieve):
    def chain(package, x, mask, index):
        picked = package.masked_select(package.gather(x, 1, index), mask)
        positive = package.masked_select(picked, picked > 0)
        merged = package.masked_scatter(x, mask, picked * 2)
        return positive * merged.max() + package.nonzero(mask).max()

    x, *rest = operands(300)
    compiled = torch.compile(lambda x: chain(bitsieve, x, *rest), fullgraph=True)
    torch.testing.assert_close(compiled(x), chain(bitsieve.reference, x, *rest))
    torch.testing.assert_close(
        gradients(compiled, x), gradients(lambda x: chain(bitsieve.reference, x, *rest), x)
    )


@pytest.mark.xdist_group("inductor")
def test_inductor_differentiates_a_put_along_a_dim(impl):
    def doubled(x, mask):
        columns = impl.Selection(mask)
        return columns.put_(x + 1, 2 * columns.take(x, dim=1), dim=1)

    x, mask = randn(4, 7, 3), random_mask(7)
    twins = torch.compile(doubled, fullgraph=True), doubled
    assert_same(*((f(x, mask), gradients(partial(f, mask=mask), x)) for f in twins))


@pytest.mark.loader
def test_registered_operators_pass_opcheck(bitsieve):
    prefix = bitsieve._ops.add_op_namespace_prefix("")
    ops = getattr(torch.ops, prefix.rstrip(":"))
    x, mask, index = operands(6)
    plan, count = ops.make_plan(mask, 2, 1)
    links, rows = bitsieve.moe.plan(index, 3)[:1:-1], randn(24, 4).requires_grad_()
    groups, matrices = bitsieve.moe.plan(index, 3)[1:], randn(3, 4, 4).requires_grad_()
    weights = randn(3, 8, 4), None, randn(3, 4, 4)
    lists, ends = (index[0], *ops.sort_index(index[0], 6)), tensor([6], torch.int32)
    by_offsets = None, *ops.read_offsets(index[0].sort().values, 6)
    ends_of_edges = ops.keep_edges(index[:, 0], index[:, 1], (6, 6))
    edges = *ops.sort_edges(*ends_of_edges[::-1], 6), *ops.sort_edges(*ends_of_edges, 6)
    x.requires_grad_()
    calls = [
        (ops.make_plan, mask, 1, 4),
        (ops.take, x, plan, 1, 30, 0),
        (ops.put, x, x, plan, 1, (6, 4), True),
        (ops.take, x, plan, 1, 3, 0, (), (6,), "right"),
        (ops.put, None, x, plan, 1, (6, 4), False, (6,), "left"),
        (ops.row_counts, plan, 1, (6, 4)),
        (ops.row_offsets, plan, 1, (6, 4)),
        (ops.indices, plan, 1, (6, 4), int(count), None),
        (ops.compact, x, index, mask, -1, 0.0),
        (ops.spread, x, index, mask),
        (ops.topk, x, None, 2, 0, False, True),
        (ops.gather, x, 1, index, None, False),
        (ops.scatter_add, x, 1, index, (6, 4)),
        (ops.scatter_add_onto, x, x, 1, index.argsort(), 0.5),
        (ops.scatter_add_onto_, randn(6, 4), x.detach(), 1, index.argsort(), 0.5),
        (ops.sort_index, index, 3),
        (ops.take_rows, x, *lists, 0),
        (ops.reduce_rows, rows[:4].detach().requires_grad_(), *lists, "amax"),
        (ops.read_offsets, index[0].sort().values, 6),
        (ops.extreme_rows, x, *by_offsets, "max", 6),
        (ops.softmax_rows, x, *by_offsets),
        (ops.keep_edges, index[:, 0], index[:, 1], (2, 3)),
        (ops.sort_edges, *ends_of_edges, 6),
        (ops.edges_aggregate, x, x, None, *edges, "mean"),
        (ops.edges_dot, x, x, None, *edges, (), False),
        (ops.edges_ties, x.detach(), None, x.detach(), *edges[:3]),
        (ops.pack_bits, mask),
        (ops.unpack_bits, index, 70),
        (ops.moe_route, x, None, 2, True, True, 2, 1, 1.5),
        (ops.moe_route_gradient, x.detach(), x.detach(), index.argsort().int(), True, False, 1.5),
        (ops.moe_plan, index, 3, 1, 24, 24),
        (ops.moe_plan, index, 3, 1, 24, 24, index[0]),
        (ops.moe_align_block_size, index, 2, 4, 28, index[0]),
        (ops.moe_dispatch, x, x, *links),
        (ops.moe_combine, rows, x, *links),
        (ops.moe_dots, x, rows, *links),
        (ops.moe_dispatch_and_dots, x.detach(), rows.detach(), x.detach(), *links),
        (ops.moe_swiglu, x),
        (ops.moe_swiglu, rows, x, *groups[1:]),
        (ops.moe_scaled_swiglu_gradient, rows.detach(), randn(24, 2), x.detach(), *groups[1:]),
        (ops.moe_swiglu_slots, randn(6, 4), index, randn(6, 4), *weights, True),
        (ops.moe_project_rows, x, matrices, None, *groups[:2], True, False, groups[2]),
        (ops.moe_project_tokens, rows, matrices, *groups, False),
        (ops.moe_outer, x, rows, *groups, True),
        (ops.moe_swiglu_gradient, x.detach(), randn(6, 2)),
        (ops.moe_project_slots, randn(6, 4), randn(3, 8, 4), None, index[:, :1], None, True, True),
        (ops.moe_project_rows, randn(6, 4), randn(1, 4, 3), None, ends, None, False, False),
        (ops.grouped_project, x, randn(2, 8, 4), tensor([2, 6], torch.int32), True),
        (ops.moe_grouped_project, x, randn(2, 8, 4), tensor([2, 5], torch.int32), True),
        (ops.grouped_outer, x, x, tensor([2, 6], torch.int32)),
    ]
    registered = {op for op in torch._C._dispatch_get_all_op_names() if op.startswith(prefix)}
    assert {op.default.name() for op, *_ in calls} == registered
    for op, *arguments in calls:
        assert set(torch.library.opcheck(op, tuple(arguments)).values()) == {"SUCCESS"}


def test_meta_tensors_give_shapes(bitsieve, launches):
    x, mask, index = (x.to("meta") for x in operands(5))
    assert bitsieve.masked_select_static(x, mask)[0].shape == (20,)
    assert bitsieve.gather(x, 1, index[:2]).shape == (2, 4)
    assert bitsieve.index_add_(x.clone(), 1, index[0], x).shape == (5, 4)
    assert bitsieve.Index(index, 7).reduce(x).shape == (7,)
    weights, ids = bitsieve.moe.route(x, 2)
    plan = bitsieve.moe.plan(ids, 4)
    assert bitsieve.moe.combine(bitsieve.moe.dispatch(x, plan), plan, weights).shape == (5, 4)
    assert not launches


def test_cpu_tensors_run_the_reference_outside_the_interpreter():
    script = """
import torch
from kernels import get_kernel
from tests.calls import CALLS, operands
from tests.helpers import assert_same
bitsieve = get_kernel("bitsieve/bitsieve", version=1)
inputs = [x.cpu() for x in operands(9)]
for call in CALLS.values():
    assert_same(call(bitsieve, *inputs), call(bitsieve.reference, *inputs))
"""
    done = run_python("-c", script, interpret=False)
    assert done.returncode == 0, done.stderr
