import pytest
import torch

from ..helpers import (
    DTYPES,
    LAYOUTS,
    as_bytes,
    assert_same,
    deterministic,
    far_apart,
    from_bytes,
    gradients,
    randint,
    randn,
    random_bits,
    tensor,
)

# tokens, k, width, and the plan's options
CASES = [
    (37, 3, 50, {}),
    (5, 8, 2100, {"align": 4}),
    (2, 2, 24, {"align": 128}),
    (300, 2, 1, {"capacity": 40}),
    (3, 19, 16, {}),
    (1, 1, 1, {}),
    (0, 2, 8, {"align": 4}),
    (4, 0, 8, {}),
    (4, 2, 0, {}),
    (4, 2, 8, {"capacity": 0}),
]


def plan_for(bitsieve, tokens, k, **options):
    return bitsieve.reference.moe.plan(randint(-1, 5, tokens, k), 5, **options)


def integers(*shape, dtype=torch.float32):
    """Their products and sums are exact, in any order."""
    return randint(-4, 5, *shape).to(dtype)


def as_matrix(plan, weights):
    """Combine is the product with this `[T, rows]` matrix, and dispatch with its transpose."""
    rows = torch.arange(len(plan.row_to_slot), device=weights.device)
    return ((plan.slot_to_row[..., None] == rows) * weights[..., None]).sum(1)


@pytest.mark.kernels_ci
@pytest.mark.parametrize(("tokens", "k", "width", "options"), CASES)
def test_values_and_gradients(bitsieve, impl, tokens, k, width, options):
    plan = plan_for(bitsieve, tokens, k, **options)
    x, y, w = integers(tokens, width), integers(len(plan.row_to_slot), width), integers(tokens, k)
    unweighted = as_matrix(plan, torch.ones_like(w))
    for ours, dense, inputs in [
        (lambda x: impl.moe.dispatch(x, plan), lambda x: unweighted.T @ x, (x,)),
        (lambda y: impl.moe.combine(y, plan), lambda y: unweighted @ y, (y,)),
        (lambda y, w: impl.moe.combine(y, plan, w), lambda y, w: as_matrix(plan, w) @ y, (y, w)),
    ]:
        torch.testing.assert_close(ours(*inputs), dense(*inputs), rtol=0, atol=0)
        torch.testing.assert_close(
            gradients(ours, *inputs), gradients(dense, *inputs), rtol=0, atol=0
        )


@pytest.mark.parametrize("dtype", DTYPES)
def test_dispatch_moves_bit_for_bit(bitsieve, impl, dtype):
    x, plan = random_bits(9, 33, dtype=dtype), plan_for(bitsieve, 9, 3, align=4)
    want = as_bytes(x)[plan.row_to_slot // 3] * (plan.row_to_slot >= 0)[:, None, None]
    assert_same(impl.moe.dispatch(x, plan), from_bytes(want, dtype))


@pytest.mark.parametrize("dtype", [d for d in DTYPES if d.is_floating_point or d.is_complex])
@pytest.mark.parametrize("weights_dtype", [torch.float32, torch.bfloat16])
def test_combine_dtypes(bitsieve, dtype, weights_dtype):
    plan, weights = plan_for(bitsieve, 9, 3), integers(9, 3, dtype=weights_dtype)
    y = (integers(27, 10) + (integers(27, 10) * 1j if dtype.is_complex else 0)).to(dtype)
    ours, twin = (
        lambda y, w, moe=moe: moe.combine(y, plan, w)
        for moe in (bitsieve.moe, bitsieve.reference.moe)
    )
    got, want = ((f(y, weights), *gradients(f, y, weights)) for f in (ours, twin))
    for a, b in zip(got, want):
        assert a.dtype == b.dtype
        assert torch.equal(a.to(torch.complex64), b.to(torch.complex64))


def test_sums_are_wide_and_round_once(impl):
    plan, ones = impl.moe.plan(tensor([[0] * 4]), 1), tensor([[1]], torch.bfloat16)
    y = tensor([[256], [1], [1], [1]], torch.bfloat16)
    assert impl.moe.combine(y, plan).item() == 260  # 259 lies between 258 and 260
    (grad,) = torch.autograd.grad(impl.moe.dispatch(ones.requires_grad_(), plan), ones, y)
    assert grad.item() == 260
    y = tensor([[1], [2**-40], [0], [0]], torch.float64)
    assert impl.moe.combine(y, plan, ones.detach().expand(1, 4)).item() == 1 + 2**-40


def test_nan_in_unused_rows_and_dropped_weights_goes_nowhere(bitsieve, impl):
    plan = plan_for(bitsieve, 20, 3, align=8)
    unused, dropped = plan.row_to_slot[:, None] < 0, plan.slot_to_row < 0
    x, y, weights = integers(20, 9), integers(len(unused), 9), integers(20, 3)
    soiled = y.masked_fill(unused, torch.nan), weights.masked_fill(dropped, torch.nan)

    def combine(y, weights):
        return impl.moe.combine(y, plan, weights)

    assert torch.equal(combine(*soiled), combine(y, weights))
    y_grad, weights_grad = gradients(combine, *soiled)
    assert y_grad.isfinite().all() and not (y_grad * unused).any()
    assert weights_grad.isfinite().all() and not (weights_grad * dropped).any()
    (x_grad,) = torch.autograd.grad(impl.moe.dispatch(x.requires_grad_(), plan), x, soiled[0])
    assert torch.equal(x_grad, impl.moe.combine(y, plan))


@pytest.mark.parametrize(
    "layout", [*LAYOUTS, lambda x: x[:1].expand_as(x), lambda x: torch._neg_view(-x)]
)
def test_layouts(bitsieve, layout):
    def both_ways(x, y, weights, plan):
        out = bitsieve.moe.combine(y.requires_grad_(), plan, weights.requires_grad_())
        return bitsieve.moe.dispatch(x, plan), out, *torch.autograd.grad(out, (y, weights), x)

    plan = plan_for(bitsieve, 11, 3)
    data = [layout(x) for x in (integers(11, 48), integers(33, 48), integers(11, 3))]
    clean = [x.resolve_neg().contiguous().clone() for x in data]
    strided_plan = type(plan)(*map(LAYOUTS[2], plan))
    assert_same(both_ways(*data, strided_plan), both_ways(*clean, plan))


def test_offsets_past_32_bits(bitsieve):
    plan, x = bitsieve.moe.plan(tensor([[2], [1], [0]]), 3), integers(3, 3, dtype=torch.float16)
    for view in (far_apart(x), far_apart(x.t()).t()):
        assert_same(bitsieve.moe.dispatch(view, plan), x.flip(0))
        assert_same(bitsieve.moe.combine(view, plan), x.flip(0))


@pytest.mark.parametrize(
    ("slot_to_row", "row_to_slot", "linked"),
    [
        ([-1, 1, 2], [0, 1, 2], [-1, 1, 2]),
        ([0, 1, 2], [0, -1, 2], [0, -1, 2]),
        ([1, 1, 1], [0, 1, 2], [-1, 1, -1]),
        ([0, 1, 2], [2, 2, 2, 2], [-1, -1, 2]),
        ([3, -(2**31), 2**31 - 1], [0, 1, 2], [-1, -1, -1]),
        ([0, 1, 2], [3, -(2**31), 2**31 - 1], [-1, -1, -1]),
        ([4, 0, 0], [2, 0, 1, 3, 0], [4, -1, 0]),
    ],
    ids=str,
)
def test_a_slot_counts_only_where_both_maps_agree(impl, slot_to_row, row_to_slot, linked):
    links = tensor(row_to_slot, torch.int32), tensor([slot_to_row], torch.int32)
    check_links(impl, impl.moe.Plan(None, None, *links), tensor([linked]))


@pytest.mark.parametrize(("tokens", "k", "width"), [(30, 3, 5), (3, 11, 600)])
def test_a_plan_with_both_maps_scrambled(bitsieve, impl, tokens, k, width):
    plan = plan_for(bitsieve, tokens, k, align=4)
    for links in (plan.slot_to_row.view(-1), plan.row_to_slot):
        links[randint(0, len(links), 12)] = randint(-2, len(links) + 9, 12, dtype=torch.int32)
    owners, rows = dict(enumerate(plan.row_to_slot.tolist())), plan.slot_to_row.view(-1).tolist()
    linked = [row if owners.get(row) == slot else -1 for slot, row in enumerate(rows)]
    check_links(impl, plan, tensor(linked).view(tokens, k), width)


def check_links(impl, plan, linked, width=2):
    """The plan acts as if `linked` were its `slot_to_row`, with NaN in all that must not count."""
    clean, (tokens, k) = plan._replace(slot_to_row=linked), linked.shape
    x, y, w = integers(tokens, width), integers(len(plan.row_to_slot), width), integers(tokens, k)
    unweighted = as_matrix(clean, torch.ones_like(w))
    soiled = y.masked_fill(unweighted.sum(0)[:, None] == 0, torch.nan)
    soiled_weights = w.masked_fill(linked < 0, torch.nan)

    def results(function, *inputs):
        return function(*inputs), *gradients(function, *inputs)

    with deterministic():  # which fills new tensors with NaN
        got = results(lambda x: impl.moe.dispatch(x, plan), x)
        got += results(lambda y, w: impl.moe.combine(y, plan, w), soiled, soiled_weights)
    want = results(lambda x: unweighted.T @ x, x)
    want += results(lambda y, w: as_matrix(clean, w) @ y, y, w)
    torch.testing.assert_close(got, want, rtol=0, atol=0)


def test_bad_arguments(bitsieve, impl, launches):
    plan, x, y = plan_for(bitsieve, 3, 2), randn(3, 4), randn(6, 4)
    wide = plan._replace(slot_to_row=plan.slot_to_row.long())
    long = plan._replace(row_to_slot=plan.row_to_slot[:1].expand(2**31))
    for error, message, function, arguments in [
        (ValueError, "x must have the plan's 3 tokens", "dispatch", (y, plan)),
        (ValueError, r"x must have shape \[T, H\]", "dispatch", (x[None], plan)),
        (TypeError, "plan must be a Plan", "dispatch", (x, tuple(plan))),
        (TypeError, "slot_to_row must be int32", "dispatch", (x, wide)),
        (ValueError, "row_to_slot holds at most", "dispatch", (x, long)),
        (RuntimeError, "same device", "dispatch", (x.to("meta"), plan)),
        (ValueError, "y must have the plan's 6 rows", "combine", (x, plan)),
        (TypeError, "y must be floating-point", "combine", (y.int(), plan)),
        (ValueError, r"weights must have shape \[T, k\] = \[3, 2\]", "combine", (y, plan, x)),
        (TypeError, "weights must be float16", "combine", (y, plan, plan.slot_to_row)),
    ]:
        with pytest.raises(error, match=message):
            getattr(impl.moe, function)(*arguments)
    assert not launches
