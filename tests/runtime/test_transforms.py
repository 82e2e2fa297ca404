"""Every function under torch's transforms: in eager mode, compiled whole, and exported."""

from functools import partial

import pytest
import torch
from torch.autograd import forward_ad
from torch.autograd.functional import jacobian
from torch.func import grad, jacfwd, jacrev, jvp, vmap

from ..calls import CALLS, DIFFERENTIABLE, ROUNDING, WAITING, operands
from ..helpers import DTYPES, assert_same, randint, randn, tensor

pytestmark = pytest.mark.framework

SMOOTH = {
    **DIFFERENTIABLE,
    **ROUNDING,
    "experts_forward": partial(ROUNDING["experts_forward"], dtype=torch.float32),
}
EVERY = CALLS | SMOOTH
close = partial(torch.testing.assert_close, rtol=1e-4, atol=1e-5)


def of_data(package, name, *selectors):
    return lambda x: EVERY[name](package, x, *selectors)


def by_reverse_mode(bitsieve, name, x, *selectors):
    """The reference's Jacobian by plain backward passes, which gradcheck vouches for."""
    return jacobian(of_data(bitsieve.reference, name, *selectors), x)


def stacked(results):
    if isinstance(results[0], torch.Tensor):
        return torch.stack(results)
    return tuple(map(torch.stack, zip(*results)))


def compiled(function, backend="aot_eager"):
    torch.compiler.reset()
    return torch.compile(function, fullgraph=True, backend=backend)


def exported(function, *example, **options):
    module = type("Module", (torch.nn.Module,), {"forward": lambda _, *inputs: function(*inputs)})
    return torch.export.export(module(), example, **options).module()


def by_duals(function, x, tangent):
    with forward_ad.dual_level():
        return forward_ad.unpack_dual(function(forward_ad.make_dual(x, tangent))).tangent


@pytest.mark.parametrize("name", SMOOTH)
def test_forward_mode(bitsieve, impl, name):
    x, *rest = operands(4)
    function, tangent = of_data(impl, name, *rest), torch.randn_like(x)
    want = (by_reverse_mode(bitsieve, name, x, *rest) * tangent).sum((-2, -1))
    close(by_duals(function, x, tangent), want)
    close(jvp(function, (x,), (tangent,))[1], want)
    whole = compiled(lambda x, tangent: jvp(function, (x,), (tangent,))[1])
    if name in WAITING:  # torch cannot attach a tangent to a size that depends on data
        with pytest.raises((torch._dynamo.exc.TorchDynamoException, AssertionError)):
            whole(x, tangent)
    else:
        close(whole(x, tangent), want)


@pytest.mark.parametrize("backend", ["eager", "aot_eager", "inductor"])
@pytest.mark.parametrize("push", [by_duals, lambda f, x, t: jvp(f, (x,), (t,))[1]])
@pytest.mark.xdist_group("inductor")
def test_a_compiled_tangent_is_not_zero(impl, push, backend):
    x, index = tensor([1.0, 2.0, 3.0]), tensor([2, 0])
    function = compiled(lambda x: push(lambda x: impl.gather(x, 0, index), x, 10 * x), backend)
    assert function(x).tolist() == [30, 10]


@pytest.mark.parametrize("score", ["softmax", "sigmoid"])
@pytest.mark.parametrize("renormalize", [False, True])
def test_forward_mode_of_route(bitsieve, score, renormalize):
    (logits, tangent), bias = randn(2, 5, 6), randn(6)

    def push(package):
        route = partial(package.moe.route, k=3, score=score, renormalize=renormalize, scale=2)
        by_bias = jvp(lambda bias: route(logits, bias=bias)[0], (bias,), (bias,))
        return jvp(lambda logits: route(logits)[0], (logits,), (tangent,)), by_bias

    close(push(bitsieve), push(bitsieve.reference))


@pytest.mark.parametrize("name", SMOOTH)
def test_batched_gradients(bitsieve, impl, name):
    x, *rest = operands(4 if name == "experts_forward" else 2)
    rest[0][0] = True
    function, want = of_data(impl, name, *rest), by_reverse_mode(bitsieve, name, x, *rest)
    close(jacobian(function, x, vectorize=True), want)
    close(jacobian(function, x, vectorize=True, strategy="forward-mode"), want)
    close(jacrev(function)(x), want)
    close(jacfwd(function)(x), want)


@pytest.mark.parametrize("name", SMOOTH)
def test_second_derivatives_in_any_mix_of_modes(bitsieve, impl, name):
    x, *rest = operands(4)
    u, v = torch.randn_like(x), torch.randn_like(x)

    def loss(x, package=impl):
        return SMOOTH[name](package, x.sin(), *rest).square().sum()

    def along_u(x):
        return jvp(loss, (x,), (u,))[1]

    _, want = torch.autograd.functional.vhp(partial(loss, package=bitsieve.reference), x, u)
    close(jvp(along_u, (x,), (v,))[1], (want * v).sum())
    close(grad(along_u)(x), want)
    if name == "route_weights" and impl is bitsieve:
        with pytest.raises(NotImplementedError, match="no second derivative"):
            jvp(grad(loss), (x,), (u,))
    else:
        close(jvp(grad(loss), (x,), (u,))[1], want)


@pytest.mark.parametrize("varying", ["data", "selectors", "all"])
@pytest.mark.parametrize("name", EVERY)
def test_vmap(impl, name, varying):
    dims = {"data": (1, None, None), "selectors": (None, 0, 2), "all": (0, 0, 0)}[varying]
    samples = [operands(4) for _ in range(2)]
    samples = [[a if dim is None else b for dim, a, b in zip(dims, samples[0], s)] for s in samples]
    batch = [x[0] if dim is None else torch.stack(x, dim) for dim, x in zip(dims, zip(*samples))]
    function = vmap(partial(EVERY[name], impl), dims)
    if name in WAITING and (varying != "data" or name == "nonzero"):  # the sizes would vary
        with pytest.raises(RuntimeError, match=r"vmap|Batching rule"):
            function(*batch)
        return
    want = stacked([EVERY[name](impl, *sample) for sample in samples])
    close(function(*batch), want)
    if varying == ("data" if name in WAITING else "all"):
        close(compiled(function)(*batch), want)


@pytest.mark.parametrize(
    "name", ["compaction", "gather", "take_static", "topk_masked", "combine", "plan"]
)
def test_vmap_of_an_empty_batch(bitsieve, name):
    one = operands(4)
    got = vmap(partial(CALLS[name], bitsieve))(*(x[None][:0] for x in one))
    want = stacked([CALLS[name](bitsieve, *one)])
    assert_same(got, want[:0] if isinstance(want, torch.Tensor) else [x[:0] for x in want])


@pytest.mark.parametrize("name", DIFFERENTIABLE)
def test_16_bit_data_keeps_its_gradient_around_vmap_and_inside_it(impl, name):
    x, *rest = operands(4)
    batch = randint(-4, 5, 2, *x.shape).bfloat16()

    def loss(x):
        return DIFFERENTIABLE[name](impl, x, *rest).float().sum()

    want = torch.stack([torch.autograd.grad(loss(x.requires_grad_()), x)[0] for x in batch.clone()])
    close(vmap(grad(loss))(batch), want)
    close(grad(lambda batch: vmap(loss)(batch).sum())(batch), want)


@pytest.mark.parametrize("name", EVERY)
def test_a_number_of_rows_that_depends_on_data(impl, name):
    def call(x, mask, index, keep):
        rows = impl.nonzero(keep)[:, 0]
        picked = impl.gather(x, 0, rows[:, None].expand(-1, 4))
        if name in ("plan_mapped", "align_block_size", "experts_forward"):  # they read first rows
            torch._check(rows.shape[0] >= 4)
        return EVERY[name](impl, picked, mask[rows], index[rows])

    inputs = operands(8)
    keeps = tensor([[1, 1, 0, 1, 1, 0, 1, 0], [0, 1, 1, 1, 1, 1, 1, 1]]).bool()
    for function in (compiled(call), exported(call, *inputs, keeps[0])):
        for keep in keeps:
            close(function(*inputs, keep), EVERY[name](impl, *(x[keep] for x in inputs)))


@pytest.mark.parametrize("trace", [lambda function, *_: compiled(function), exported])
def test_gather_by_nonzero(impl, trace):
    x, masks = randn(4), tensor([[1, 0, 1, 1], [0, 0, 1, 0], [0, 0, 0, 0]]).bool()
    function = trace(lambda x, mask: impl.gather(x, 0, impl.nonzero(mask)[:, 0]), x, masks[0])
    for mask in masks:
        assert_same(function(x, mask), x[mask])


@pytest.mark.parametrize("name", EVERY)
def test_an_exported_program_takes_other_sizes_and_has_derivatives(bitsieve, impl, name):
    rows = {0: torch.export.Dim.DYNAMIC}
    function = partial(EVERY[name], impl)
    program = exported(function, *operands(6), dynamic_shapes=((rows,) * 3,))
    x, *rest = operands(9)
    close(program(x, *rest), function(x, *rest))
    if name in SMOOTH:
        tangent = torch.randn_like(x)
        want = jvp(of_data(bitsieve.reference, name, *rest), (x,), (tangent,))
        close(jvp(lambda x: program(x, *rest), (x,), (tangent,)), want)


def test_an_exported_program_keeps_the_tangents_of_16_bit_data(impl):
    x, index = tensor([1, 2, 3], torch.bfloat16), tensor([2, 0])
    program = exported(lambda x: impl.gather(x, 0, index), x)
    assert by_duals(program, x, 10 * x).tolist() == [30, 10]
    assert grad(lambda x: program(x).sum())(x).tolist() == [1, 0, 1]


@pytest.mark.parametrize("dtype", DTYPES, ids=str)
def test_vmap_in_every_dtype(impl, dtype):
    x, index = randint(0, 9, 2, 3).to(dtype), tensor([2, 0])
    got = vmap(lambda x: impl.gather(x, 0, index))(x)
    assert_same(got, impl.gather(x, 1, index.expand(2, 2)))


@pytest.mark.parametrize("name", SMOOTH)
def test_selectors_from_inference_mode_serve_gradients(impl, name):
    x, *rest = operands(5)
    with torch.inference_mode():
        made = [selector.clone() for selector in rest]
    got, want = (
        torch.autograd.grad(SMOOTH[name](impl, x.requires_grad_(), *selectors).sum(), x)
        for selectors in (made, rest)
    )
    close(got, want)


def test_a_selection_and_a_plan_from_inference_mode_serve_gradients(impl):
    x = randn(3, 2).requires_grad_()
    with torch.inference_mode():
        selection = impl.Selection(tensor([True, False, True]))
        plan = impl.moe.plan(tensor([[0, 1], [1, -1], [-1, -1]]), 2)
    (selection.take(x).sum() + selection.put(x, 3 * x).sum()).backward()
    assert x.grad[:, 0].tolist() == [4, 4, 1]
    routed = impl.moe.combine(impl.moe.dispatch(x, plan), plan)
    assert torch.autograd.grad(routed.sum(), x)[0][:, 0].tolist() == [2, 1, 0]


def test_a_gradient_that_torch_knows_is_zero(impl):
    x = randn(3).requires_grad_()
    torch.cat([x[:1], impl.gather(x, 0, tensor([2, 0]))]).sgn().sum().backward()
    assert x.grad.tolist() == [0, 0, 0]


@pytest.mark.parametrize("name", ["gather", "masked_select"])
def test_out_under_a_transform_is_refused_by_name(impl, name):
    x, mask, index = operands(3)
    arguments = (0, index[0]) if name == "gather" else (mask[0],)
    out = x.new_empty(4)
    with pytest.raises(RuntimeError, match="out= does not work under"):
        torch.vmap(lambda row: getattr(impl, name)(row, *arguments, out=out))(x)
