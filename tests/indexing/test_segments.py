"""An `Index` from offsets, and its softmax, logsumexp and argmax."""

from functools import partial

import pytest
import torch

from ..helpers import (
    DTYPES,
    LAYOUTS,
    ON_GPU,
    assert_equal,
    assert_same,
    gradients,
    randint,
    randn,
    slow,
    tensor,
)

INF, NAN = torch.inf, torch.nan


def everything(groups, source):
    extremes = groups.argmax(source.round()), groups.argmin(source.round())
    return groups.softmax(source), groups.reduce(source, "logsumexp"), *extremes


def everything_by_loop(index, size, source):
    index, rows = index.flatten(), source.reshape(index.numel(), *source.shape[index.ndim :])
    shares, totals = torch.zeros_like(rows), rows.new_full((size, *rows.shape[1:]), -INF)
    highest, lowest = torch.full((2, *totals.shape), -1, device=source.device)
    for target in index[(index >= 0) & (index < size)].unique():
        entries = (index == target).nonzero()[:, 0]
        shares[entries], totals[target] = rows[entries].softmax(0), rows[entries].logsumexp(0)
        highest[target] = entries[rows[entries].round().argmax(0)]
        lowest[target] = entries[rows[entries].round().argmin(0)]
    return shares.view(source.shape), totals, highest, lowest


@pytest.mark.kernels_ci
def test_a_softmax_of_large_scores_beside_a_dropped_nan(impl):
    groups, scores = impl.Index(tensor([0, 0, -1]), 1), tensor([1000, 1000, NAN])
    assert groups.softmax(scores).tolist() == [0.5, 0.5, 0]
    (grad,) = torch.autograd.grad(
        groups.softmax(scores.requires_grad_()), scores, tensor([1, 3, NAN])
    )
    assert grad.tolist() == [-0.5, 0.5, 0]


def test_scores_that_are_not_finite(impl):
    groups = impl.Index(tensor([0, 0, 1, 1, 2, 2, 3, 3]), 5)
    scores = tensor([-INF, -INF, -INF, 7, INF, 1, NAN, 1])
    assert_equal(groups.softmax(scores), tensor([0, 0, 0, 1, NAN, NAN, NAN, NAN]))
    assert_equal(groups.reduce(scores, "logsumexp"), tensor([-INF, 7, INF, NAN, -INF]))
    assert gradients(groups.softmax, scores)[0][:4].tolist() == [0, 0, 0, 0]
    assert gradients(partial(groups.reduce, op="logsumexp"), scores)[0][:4].tolist() == [0, 0, 0, 2]


def test_argmax_takes_the_first_and_counts_nan_as_the_extreme(impl):
    groups = impl.Index(tensor([[0, 0, 0], [1, 1, 1], [2, 2, -1], [3, 3, 3]]), 5)
    source = tensor([[1, 5, 5], [9, NAN, NAN], [-INF, -INF, 8], [-0.0, 0.0, -1]])
    assert groups.argmax(source).tolist() == groups.argmin(-source).tolist() == [1, 4, 6, 9, -1]
    limits = tensor([-(2**63), -(2**63), 2**63 - 1, 2**63 - 1])
    assert impl.Index(tensor([0, 0, 1, 1]), 2).argmax(limits).tolist() == [0, 2]


@pytest.mark.compiler
@pytest.mark.parametrize(
    ("shape", "row"), [((300,), (20,)), ((700,), (2,)), ((6, 7), ()), ((), (3, 2))]
)
def test_against_a_loop(impl, shape, row):
    index, source = randint(-1, 12, *shape).clamp(max=3) * 2, 3 * randn(*shape, *row)
    torch.testing.assert_close(
        everything(impl.Index(index, 7), source), everything_by_loop(index, 7, source)
    )


@pytest.mark.parametrize(("count", "width"), [(1100, 17), slow(3_000_017, 2)])
def test_every_entry_on_one_target(bitsieve, count, width):
    source = tensor(5.0).repeat(count, width)
    source[count - 9 :, 0] = 6
    shares, totals, highest, lowest = everything(bitsieve.Index(tensor(1).expand(count), 2), source)
    torch.testing.assert_close(shares, source.double().softmax(0).float(), rtol=1e-4, atol=0)
    torch.testing.assert_close(totals[1], source.logsumexp(0))
    assert (highest[1, :2].tolist(), lowest[1, :2].tolist()) == ([count - 9, 0], [0, 0])


@pytest.mark.parametrize("layout", LAYOUTS)
def test_layouts_give_the_same_bits(bitsieve, layout):
    groups, source = bitsieve.Index(randint(-1, 3, 5, 9), 3), randn(5, 9, 2, 4)
    assert_same(everything(groups, layout(source)), everything(groups, source))
    offsets = tensor([1, 4, 5])
    clean, other = (bitsieve.Index.from_offsets(each, 5) for each in (offsets, layout(offsets)))
    assert_same(other.reduce(layout(source)), clean.reduce(source))


@pytest.mark.parametrize("dtype", [t for t in DTYPES if not (t.is_complex or t is torch.uint32)])
def test_every_dtype(impl, dtype):
    groups, source = impl.Index(tensor([0, 2, 0, 2]), 3), tensor([0, 1, 1, 1]).to(dtype)
    assert (groups.argmax(source).tolist(), groups.argmin(source).tolist()) == (
        [2, -1, 1],
        [0, -1, 1],
    )
    if dtype.is_floating_point:
        assert_same(groups.softmax(source)[1::2], tensor([0.5, 0.5]).to(dtype))
        assert groups.reduce(source, "logsumexp").dtype is dtype


def test_derivatives(impl):
    groups = impl.Index(tensor([2, 0, 2, -1, 2, 1]), 3)

    def function(scores):
        return groups.softmax(scores), groups.reduce(scores, "logsumexp")

    scores = randn(6, 2, dtype=torch.float64).requires_grad_()
    options = {"fast_mode": True, "nondet_tol": 1e-12}
    assert torch.autograd.gradcheck(function, scores, check_forward_ad=True, **options)
    assert torch.autograd.gradgradcheck(function, scores, **options)


@pytest.mark.parametrize(("entries", "size", "width"), [(0, 3, 2), (2, 0, 2), (0, 0, 2), (2, 3, 0)])
def test_empty_operands(impl, entries, size, width):
    index, source = randint(0, 1, entries), randn(entries, width)
    want = everything_by_loop(index[:0], size, source[:0])[1:]
    for groups in (
        impl.Index(index, size),
        impl.Index.from_offsets(randint(0, 1, size + 1), entries),
    ):
        assert_equal(everything(groups, source), (torch.zeros_like(source), *want))
        assert_equal(gradients(groups.softmax, source)[0], torch.zeros_like(source))


@pytest.mark.kernels_ci
def test_offsets_by_hand(impl, launches):
    offsets = tensor([1, 3, 3, 4], torch.int32)
    groups, source = impl.Index.from_offsets(offsets, 5), tensor([NAN, 1, 2, 4, NAN])
    offsets.zero_()
    assert groups.counts.tolist() == [2, 0, 1]
    assert groups.reduce(source).tolist() == [3, 0, 4]
    assert groups.argmax(source).tolist() == [2, -1, 3]
    assert groups.take(tensor([5, 6, 7]), fill_value=-1).tolist() == [-1, 5, 5, 7, -1]
    assert gradients(groups.reduce, source)[0].tolist() == [0, 1, 1, 3, 0]
    assert "_sort_blocks" not in launches


@pytest.mark.compiler
@pytest.mark.parametrize("width", [2, 20])
def test_offsets_give_what_their_index_does(bitsieve, width):
    lengths = tensor([140, 0, 33, 129, 0, 0, 257, 1, 135])  # The first and the last are dropped.
    offsets, index = lengths.cumsum(0)[:-1], torch.repeat_interleave(lengths) - 1
    source = randint(-9, 9, len(index), width).float()

    def results(groups):
        means = groups.reduce(source, "mean")
        return means, groups.take(means), groups.softmax(source), groups.argmin(source)

    got = results(bitsieve.Index.from_offsets(offsets, len(index)))
    torch.testing.assert_close(got, results(bitsieve.reference.Index(index, 7)))


def test_offsets_into_a_table_larger_than_l2(bitsieve, small_gpu):
    x, offsets = randn(200, 40), tensor(range(1, 402, 2))
    taken = bitsieve.Index.from_offsets(offsets, 402).take(x)
    assert_same(taken, torch.nn.functional.pad(x.repeat_interleave(2, 0), (0, 0, 1, 1)))


def test_positions_in_64_bits(bitsieve, wide_positions):
    index, source = randint(-1, 2, 500).sort().values, randn(500, 2)
    offsets, want = (
        torch.searchsorted(index, tensor([0, 1, 2, 2])),
        everything_by_loop(index, 3, source),
    )
    for groups in (bitsieve.Index(index, 3), bitsieve.Index.from_offsets(offsets, 500)):
        torch.testing.assert_close(everything(groups, source), want)


@pytest.mark.skipif(ON_GPU, reason="a GPU asserts, which test_gpu.py checks")
@pytest.mark.parametrize("offsets", [[0, 2, 1], [-1, 2], [0, 4], [4], [0, 2**32]])
def test_bad_offsets(impl, offsets):
    with pytest.raises(RuntimeError, match="offsets must never fall"):
        impl.Index.from_offsets(tensor(offsets), 3)


def test_bad_arguments(impl, launches):
    index, x, from_offsets = tensor([0, 1]), randn(2), impl.Index.from_offsets
    groups = from_offsets(index, 2)
    launches.clear()
    for error, message, call in [
        (TypeError, "offsets must be a Tensor", lambda: from_offsets([0], 3)),
        (RuntimeError, "offsets must be int32 or int64", lambda: from_offsets(x, 3)),
        (RuntimeError, "offsets must be a vector", lambda: from_offsets(index[None], 3)),
        (RuntimeError, "offsets must be a vector", lambda: from_offsets(index[:0], 3)),
        (RuntimeError, "entries must be a non-negative", lambda: from_offsets(index, -1)),
        (RuntimeError, r"scores must begin with .* \[2\]", lambda: groups.softmax(x[:1])),
        (RuntimeError, "takes floating-point scores", lambda: groups.softmax(index)),
        (RuntimeError, "takes floating-point data", lambda: groups.reduce(index, "logsumexp")),
        (RuntimeError, r"source must begin with .* \[2\]", lambda: groups.argmax(x[:1])),
        (RuntimeError, "needs an order", lambda: groups.argmin(x * 1j)),
    ]:
        with pytest.raises(error, match=message):
            call()
    assert not launches
