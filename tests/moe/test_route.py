import decimal
import math
from functools import cache, partial

import pytest
import torch

from ..helpers import LAYOUTS, assert_same, far_apart, gradients, randn, tensor

inf, nan = math.inf, math.nan
SCORES = ["softmax", "sigmoid", "sqrt_softplus"]


def close(actual, expected):
    torch.testing.assert_close(actual, expected, rtol=2e-5, atol=2e-6)


def best_first(values, k):
    """In plain Python: by falling value, then by rising id."""
    order = sorted(range(len(values)), key=lambda e: -values[e])
    return order[:k]


@pytest.mark.kernels_ci
@pytest.mark.parametrize("dtype", [torch.bfloat16, torch.float16, torch.float32, torch.float64])
@pytest.mark.parametrize(
    ("tokens", "experts", "k"),
    [(70, 8, 2), (37, 128, 8), (9, 160, 6), (5, 512, 10), (3, 1025, 3), (2, 8192, 2), (4, 37, 37)],
)
def test_chooses_the_best_and_the_lower_id_of_equals(impl, tokens, experts, k, dtype):
    logits = (randn(tokens, experts) * 16).round().div(8).to(dtype)
    weights, ids = impl.moe.route(logits, k)
    assert ids.dtype == torch.int32
    assert ids.tolist() == [best_first(row, k) for row in logits.tolist()]
    scores = logits.float().softmax(1).gather(1, ids.long())
    close(weights, scores / scores.sum(1, keepdim=True))


@pytest.mark.parametrize("score", SCORES)
@pytest.mark.parametrize("renormalize", [False, True])
@pytest.mark.parametrize("biased", [False, True])
@pytest.mark.parametrize(("num_groups", "top_groups"), [(1, 1), (6, 2), (60, 7)])
def test_options_and_their_gradients(bitsieve, score, renormalize, biased, num_groups, top_groups):
    logits, bias = randn(21, 60), randn(60) / 8 if biased else None
    options = {"score": score, "renormalize": renormalize, "bias": bias, "scale": 2.5}
    options |= {"num_groups": num_groups, "top_groups": top_groups}
    ours, twin = (
        lambda x, moe=moe: moe.route(x, 5, **options)
        for moe in (bitsieve.moe, bitsieve.reference.moe)
    )
    close(ours(logits), twin(logits))
    close(gradients(lambda x: ours(x)[0], logits), gradients(lambda x: twin(x)[0], logits))


@pytest.mark.parametrize("dtype", [torch.bfloat16, torch.float16, torch.float32, torch.float64])
def test_nan_ranks_last_and_zeros_tie(impl, dtype):
    rows = [[nan] * 5, [0.0, -0.0, 0.0, -0.0, 0.0], [-nan, -inf, nan, inf, 1.0], [-inf] * 5]
    _, ids = impl.moe.route(tensor(rows, dtype), 4)
    assert ids.tolist() == [[0, 1, 2, 3], [0, 1, 2, 3], [3, 4, 1, 0], [0, 1, 2, 3]]


@pytest.mark.parametrize("score", SCORES)
@pytest.mark.parametrize("biased", [False, True])
@pytest.mark.parametrize("dtype", [torch.float32, torch.float64])
def test_nan_with_groups_stays_in_its_own_row(bitsieve, score, biased, dtype):
    logits = randn(40, 15, dtype=dtype).masked_fill(randn(40, 15) > 0.5, nan)
    logits[0], logits[1] = nan, randn(15)
    options = {"score": score, "bias": randn(15) if biased else None}
    options |= {"num_groups": 3, "top_groups": 2}
    weights, ids = bitsieve.moe.route(logits, 7, **options)
    assert ids[0].tolist() == list(range(7))
    assert weights[1].isfinite().all()
    twin = bitsieve.reference.moe.route(logits, 7, **options)
    torch.testing.assert_close((weights, ids), twin, equal_nan=True)


def test_a_rejected_group_never_wins(impl):
    bias = tensor([-1.5, -2.5, -3.5, -4.5])  # biased scores of -1, -2, -3 and -4
    options = {"score": "sigmoid", "bias": bias, "num_groups": 2, "top_groups": 1}
    assert impl.moe.route(tensor([[0.0] * 4]), 1, **options)[1].tolist() == [[0]]
    # Nor over a kept group's NaN.
    assert impl.moe.route(tensor([[9, nan, 1, 1]]), 2, num_groups=2)[1].tolist() == [[0, 1]]


def test_a_group_ranks_by_its_best_two_only_with_a_bias(impl):
    logits, options = tensor([[3.0, -9, 2, 2]]), {"score": "sigmoid", "num_groups": 2}
    assert impl.moe.route(logits, 1, **options)[1].item() == 0
    assert impl.moe.route(logits, 1, bias=tensor([0.0] * 4), **options)[1].item() == 2


@pytest.mark.parametrize("score", SCORES)
@pytest.mark.parametrize("renormalize", [False, True])
def test_extreme_logits_give_finite_weights_and_gradients(bitsieve, score, renormalize):
    logits = tensor([[1e4, -1e4, 0, -inf], [-300, -301, -302, -303], [2, -inf, -inf, nan]])
    ours, twin = (
        lambda x, moe=moe: moe.route(x, 2, score=score, renormalize=renormalize)[0]
        for moe in (bitsieve.moe, bitsieve.reference.moe)
    )
    close(ours(logits), twin(logits))
    close(gradients(ours, logits), gradients(twin, logits))


def exact_weights(logits, score, renormalize):
    """From the definitions, in decimals that hold 1 + exp(-200) with 100 digits to spare."""
    if score == "sigmoid":
        scores = [1 / (1 + (-x).exp()) for x in logits]
    else:
        scores = [(max(x, 0) + (1 + (-abs(x)).exp()).ln()).sqrt() for x in logits]
    return [s / sum(scores) for s in scores] if renormalize else scores


@cache
def exact_weights_and_slopes(row, score, renormalize):
    """The slopes are against the first logit."""
    with decimal.localcontext(decimal.Context(prec=190)):
        logits, step = [*map(decimal.Decimal, row)], decimal.Decimal("1e-20")
        here = exact_weights(logits, score, renormalize)
        there = exact_weights([logits[0] + step, *logits[1:]], score, renormalize)
        return [*map(float, here)], [float((b - a) / step) for a, b in zip(here, there)]


@pytest.mark.parametrize("score", SCORES[1:])
@pytest.mark.parametrize("renormalize", [False, True])
@pytest.mark.parametrize("dtype", [torch.float32, torch.float64])
def test_scores_and_derivatives_are_accurate_at_any_size(impl, score, renormalize, dtype):
    rows = [
        (-87, -87),
        (-104, -105),
        (-200, -203),
        (-20, -22),
        (-15, -17),
        (-8, -9),
        (0, -1),
        (4, 2),
    ]
    if score == "sqrt_softplus":
        rows += [(25, 19), (200, 90), (2**100, 2**98)]
    logits = tensor([[*map(float, row)] for row in rows], dtype)
    want, slopes = map(
        tensor, zip(*(exact_weights_and_slopes(r, score, renormalize) for r in rows))
    )

    def weights(x):
        return impl.moe.route(x, 2, score=score, renormalize=renormalize)[0]

    first = tensor([1, 0], dtype).expand_as(logits)
    got, tangent = torch.func.jvp(weights, (logits,), (first.contiguous(),))
    (grad,) = torch.func.vjp(weights, logits)[1](first.float())
    for pair in ((got, want), (tangent, slopes), (grad[:, 0].float(), slopes[:, 0])):
        torch.testing.assert_close(*pair, rtol=2e-5, atol=1e-37)


def test_sqrt_softplus_far_below_zero(impl):
    weights, ids = impl.moe.route(tensor([[-20.0, -22, -30]]), 2, score="sqrt_softplus")
    close(weights, tensor([[0.731059, 0.268941]]))
    assert ids.tolist() == [[0, 1]]


@pytest.mark.parametrize("score", SCORES[1:])
def test_scores_that_are_all_zero_give_zeros(impl, score):
    def weights(x):
        return impl.moe.route(x, 2, score=score)[0]

    logits = tensor([[-inf] * 3])
    results = torch.func.jvp(weights, (logits,), (randn(1, 3),)) + gradients(weights, logits)
    assert [x.tolist() for x in results] == [[[0, 0]], [[0, 0]], [[0, 0, 0]]]


def test_sqrt_softplus_under_vmap(impl):
    def loss(x):
        return impl.moe.route(x, 2, score="sqrt_softplus")[0][:, 0].sum()

    logits, grad = randn(2, 3, 5), torch.func.grad_and_value(loss)
    close(torch.vmap(grad)(logits), [*map(torch.stack, zip(*map(grad, logits)))])


@pytest.mark.parametrize("score", SCORES)
def test_float64_tells_apart_what_float32_cannot(impl, score):
    def chosen(logits, k=1, **options):
        return impl.moe.route(logits, k, score=score, **options)[1].tolist()

    rows = [[1, 1 + 1e-10], [1e300, 2e300], [-2e300, -1e300], [1e-300, 2e-300], [0, 5e-324]]
    assert chosen(tensor(rows, torch.float64)) == [[1]] * 5
    logits, zeros = tensor([[1, 1, 1, 1 + 1e-10]], torch.float64), tensor([0.0] * 4)
    for bias in (None, zeros):
        assert chosen(logits, 2, bias=bias) == [[3, 0]]
        assert chosen(logits, 2, bias=bias, num_groups=2) == [[3, 2]]
    assert chosen(zeros[None].bfloat16(), 2, bias=logits[0], num_groups=2) == [[3, 2]]


@pytest.mark.parametrize("renormalize", [False, True])
def test_float64_weights_and_derivatives(impl, renormalize):
    def ours(x):
        return impl.moe.route(x, 2, renormalize=renormalize, scale=0.1)[0]

    def plain(x):
        return (x.softmax(1).flip(1) * 0.1).float()

    logits = tensor([[1e12, 1e12 + 1], [1e300, 2e300], [-2e300, -1e300]], torch.float64)
    tangent = torch.randn_like(logits)
    close(*(torch.func.jvp(f, (logits,), (tangent,)) for f in (ours, plain)))
    torch.testing.assert_close(*(gradients(f, logits) for f in (ours, plain)), rtol=1e-12, atol=0)


@pytest.mark.parametrize("layout", [*LAYOUTS, far_apart, lambda x: torch._neg_view(-x)])
def test_layouts(bitsieve, layout):
    logits, bias, grad = randn(3, 24).bfloat16(), randn(24), randn(3, 4)

    def both_ways(logits, bias, grad):
        weights, ids = bitsieve.moe.route(logits.requires_grad_(), 4, bias=bias)
        return weights, ids, *torch.autograd.grad(weights, logits, grad)

    laid_out = layout(logits), layout(bias[None])[0], layout(grad)
    got, want = both_ways(*laid_out), both_ways(logits, bias, grad)
    assert_same(got, want)


def test_no_tokens_and_one_expert(impl):
    assert [x.shape for x in impl.moe.route(randn(0, 8), 3)] == [(0, 3)] * 2
    assert gradients(lambda x: impl.moe.route(x, 3)[0], randn(0, 8))[0].shape == (0, 8)
    assert [x.tolist() for x in impl.moe.route(randn(1, 1), 1)] == [[[1.0]], [[0]]]


def test_a_second_derivative_is_refused_not_dropped(bitsieve):
    logits = randn(2, 4).requires_grad_()
    weights, _ = bitsieve.moe.route(logits, 2)
    (grad,) = torch.autograd.grad(weights[:, 0].sum(), logits, create_graph=True)
    with pytest.raises(NotImplementedError, match="no second derivative"):
        grad.sum().backward()


def test_bad_arguments(impl, launches):
    logits = randn(2, 8)
    for error, message, arguments, options in [
        (TypeError, "logits must be a Tensor", ([[1.0]], 1), {}),
        (ValueError, r"logits must have shape \[T, E\]", (logits[0], 1), {}),
        (TypeError, "logits must be float16", (logits.int(), 1), {}),
        (ValueError, "from 1 to 8192, got 8193", (randn(1, 8193), 1), {}),
        (ValueError, "k must be from 1 to 8", (logits, 9), {}),
        (ValueError, "k must be from 1 to 8", (logits, 0), {}),
        (TypeError, "k must be an int", (logits, 2.0), {}),
        (ValueError, "k must be from 1 to 2", (logits, 3), {"num_groups": 4}),
        (ValueError, "score must be", (logits, 1), {"score": "relu"}),
        (ValueError, "bias must have shape", (logits, 1), {"bias": logits}),
        (ValueError, "num_groups must divide", (logits, 1), {"num_groups": 3}),
        (ValueError, "top_groups must be from 1 to 1", (logits, 1), {"top_groups": 2}),
        (TypeError, "scale must be a number", (logits, 1), {"scale": None}),
    ]:
        with pytest.raises(error, match=message):
            impl.moe.route(*arguments, **options)
    assert not launches


@pytest.mark.parametrize(
    ("dynamic", "score"), [(False, "sigmoid"), (True, "sigmoid"), (True, "sqrt_softplus")]
)
def test_compiles_whole_with_every_option(impl, dynamic, score):
    torch.compiler.reset()
    logits, bias = randn(9, 12), randn(12)

    def weights(logits, k, scale):
        options = {"score": score, "bias": bias, "num_groups": 3, "top_groups": 2}
        return impl.moe.route(logits, k, scale=scale, **options)[0]

    compiled = torch.compile(weights, fullgraph=True, dynamic=dynamic, backend="aot_eager")
    for k, scale in ((2, 2.5), (3, 0.5), (3, 2)):
        got, want = (partial(f, k=k, scale=scale) for f in (compiled, weights))
        torch.testing.assert_close(got(logits), want(logits))
        torch.testing.assert_close(gradients(got, logits), gradients(want, logits))
