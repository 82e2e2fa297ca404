"""torch_scatter's functions, against loops that say what that package's docs do."""

import inspect
import itertools
from functools import partial

import pytest
import torch

from ..helpers import (
    ON_GPU,
    assert_equal,
    assert_same,
    gradients,
    randint,
    randn,
    run_python,
    tensor,
)

INF, NAN = torch.inf, torch.nan
# The data's shape, the dim, and the index's shape.
PROBLEMS = [((7,), -1, (7,)), ((2, 7, 3), 1, (7,)), ((2, 7, 3), -2, (2, 7)), ((7, 3), 0, (7, 3))]


@pytest.fixture
def scatter(bitsieve):
    return bitsieve.torch_scatter


def by_lines(function, src, index, dim, size):
    """Apply `function(values, positions)` to each target's elements, and stack what it gives."""
    if index.ndim == 1:
        index = index.view([-1 if d == dim % src.ndim else 1 for d in range(src.ndim)])
    index = index.view(*index.shape, *[1] * (src.ndim - index.ndim)).expand_as(src)
    src, index = src.movedim(dim, -1), index.movedim(dim, -1)
    results = []
    for line, target in itertools.product(
        itertools.product(*map(range, src.shape[:-1])), range(size)
    ):
        positions = (index[line] == target).nonzero()[:, 0]
        results.append(function(src[line][positions], positions))
    return torch.stack(results).view(*src.shape[:-1], size).movedim(-1, dim)


def or_zero(name):
    return lambda values, _: getattr(values, name)(0) if len(values) else values.sum()


def position_of(name):
    return lambda values, at: at[getattr(values, name)()] if len(at) else at.new_tensor(7)


LOOPS = {
    "sum": or_zero("sum"),
    "mean": or_zero("mean"),
    "min": or_zero("amin"),
    "max": or_zero("amax"),
}


@pytest.mark.parametrize("reduce", LOOPS)
@pytest.mark.parametrize(("shape", "dim", "index_shape"), PROBLEMS)
def test_scatter(scatter, reduce, shape, dim, index_shape):
    src, index = randn(*shape), randint(0, 3, *index_shape)
    ours = partial(scatter.scatter, index=index, dim=dim, dim_size=4, reduce=reduce)
    loop = partial(by_lines, LOOPS[reduce], index=index, dim=dim, size=4)
    torch.testing.assert_close([ours(src), gradients(ours, src)], [loop(src), gradients(loop, src)])
    assert ours(src).is_contiguous()
    if reduce in ("min", "max"):
        _, positions = getattr(scatter, f"scatter_{reduce}")(src, index, dim, None, 4)
        assert_same(positions, by_lines(position_of(f"arg{reduce}"), src, index, dim, 4))


@pytest.mark.parametrize("reduce", LOOPS)
@pytest.mark.parametrize("lines", [(), (1,), (2,)])
def test_segments(scatter, reduce, lines):
    src, dim = randn(*[2] * len(lines), 7, 3), len(lines)
    index = randint(0, 3, *lines, 7).sort().values
    offsets = torch.searchsorted(index, tensor([0, 1, 2, 3, 4]).repeat(*lines, 1))
    want = by_lines(LOOPS[reduce], src, index, dim, 4)
    torch.testing.assert_close(scatter.segment_coo(src, index, None, 4, reduce), want)
    torch.testing.assert_close(scatter.segment_csr(src, offsets, reduce=reduce), want)
    if reduce == "max":
        positions = by_lines(position_of("argmax"), src, index, dim, 4)
        assert_same(scatter.segment_max_csr(src, offsets)[1], positions)
        taken = want.gather(dim, index[..., None].expand_as(src))
        assert_same(
            [scatter.gather_coo(want, index), scatter.gather_csr(want, offsets)], [taken] * 2
        )


def test_the_size_is_that_of_the_largest_index(scatter):
    src, index = tensor([1, 2, 4]), tensor([2, 0, 2], torch.int32)
    assert scatter.scatter_add(src, index).tolist() == [2, 0, 5]
    assert scatter.scatter_mul(src + 1, index).tolist() == [3, 1, 10]
    assert scatter.segment_sum_coo(src[:0], index[:0]).shape == (0,)


def test_out_is_combined_with_an_index_and_overwritten_by_offsets(scatter):
    src, index, offsets = tensor([1.0, 5.0, 3.0]), tensor([0, 0, 1]), tensor([0, 2, 3, 3])
    for reduce, want in {
        "sum": [10, 7, 4],
        "mul": [20, 12, 4],
        "mean": [5, 7, 4],
        "min": [1, 3, 4],
        "max": [5, 4, 4],
    }.items():
        out = tensor([4.0] * 3)
        assert scatter.scatter(src, index, 0, out, reduce=reduce) is out and out.tolist() == want
    assert scatter.scatter_max(src, index, out=tensor([4.0] * 3))[1].tolist() == [1, 3, 3]
    assert scatter.segment_csr(src, offsets, out) is out and out.tolist() == [6, 3, 0]
    assert scatter.gather_csr(src, offsets + 1, tensor([9.0] * 5)).tolist() == [9, 1, 1, 5, 9]
    assert scatter.gather_coo(src, index, out) is out and out.tolist() == [1, 1, 5]


def test_means_of_integers_and_of_float16(scatter):
    src, index = tensor([-1, -2, 1, 2]), tensor([0, 0, 1, 1])
    assert scatter.scatter_mean(src, index).tolist() == [-2, 1]
    assert scatter.segment_mean_csr(src, tensor([0, 2, 4])).tolist() == [-1, 1]
    assert scatter.scatter_mean(tensor([60000] * 4, torch.half), index).tolist() == [60000] * 2


@pytest.mark.parametrize("copies", [1, 100])
def test_extremes_pass_over_nan_and_give_one_entry_the_gradient(scatter, copies):
    index = tensor([0, 0, 0, 1, 1, 2]).repeat(copies)
    src = tensor([NAN, 2, 2, -INF, NAN, INF]).repeat(copies)
    for name, sign in (("scatter_max", 1), ("scatter_min", -1)):
        function = partial(getattr(scatter, name), index=index)
        extremes, positions = function(sign * src)
        assert ((sign * extremes).tolist(), positions.tolist()) == ([2, 0, INF], [1, len(src), 5])
        (grad,) = gradients(lambda src: function(src)[0], sign * src)  # noqa: B023
        assert grad[:6].tolist() == [0, 1, 0, 0, 0, 3] and not grad[6:].any()


@pytest.mark.parametrize(("shape", "dim", "index_shape"), PROBLEMS[1:3])
def test_statistics(scatter, shape, dim, index_shape):
    src, index = randn(*shape), randint(0, 2, *index_shape)
    loop = partial(by_lines, src=src, index=index, dim=dim, size=3)
    totals = loop(or_zero("logsumexp"))
    logarithms = src - totals.gather(dim, scatter.utils.broadcast(index, src, dim))
    torch.testing.assert_close(scatter.scatter_logsumexp(src, index, dim, dim_size=3), totals)
    torch.testing.assert_close(scatter.scatter_log_softmax(src, index, dim), logarithms)
    torch.testing.assert_close(scatter.scatter_softmax(src, index, dim), logarithms.exp())
    for unbiased in (False, True):
        want = loop(lambda x, _: x.std(unbiased=unbiased).nan_to_num())  # noqa: B023
        torch.testing.assert_close(scatter.scatter_std(src, index, dim, None, 3, unbiased), want)


def test_logsumexp_adds_to_out(scatter):
    out = scatter.scatter_logsumexp(tensor([1.0, -INF]), tensor([0, 1]), out=tensor([1.0, 7.0]))
    torch.testing.assert_close(out, tensor([1.6931472, 7.0]))


@pytest.mark.parametrize("reduce", LOOPS)
def test_empty_operands(scatter, reduce):
    src, none = randn(0, 2), randint(0, 1, 0)
    for size, call in [
        (3, partial(scatter.scatter, index=none, dim=0, dim_size=3)),
        (0, partial(scatter.segment_csr, indptr=none)),
        (2, partial(scatter.segment_csr, indptr=tensor([0, 0, 0]))),
    ]:
        assert_equal(call(src, reduce=reduce), src.new_zeros(size, 2))
        assert_equal(gradients(partial(call, reduce=reduce), src)[0], src)


@pytest.mark.skipif(ON_GPU, reason="a GPU asserts, which test_gpu.py checks")
@pytest.mark.parametrize("name", ["sum", "mul", "mean", "max", "softmax", "logsumexp", "std"])
@pytest.mark.parametrize("index", [[0, 2], [-1, 0], [[0, 2], [0, 0]]])
def test_an_index_out_of_range_is_an_error(scatter, name, index):
    with pytest.raises(RuntimeError, match="out of bounds"):
        getattr(scatter, f"scatter_{name}")(randn(2, 2), tensor(index), dim_size=2)


def test_bad_arguments(scatter):
    src, index = randn(2, 3), tensor([0, 1, 1])
    for error, message, call in [
        (ValueError, "reduce must be one of", lambda: scatter.scatter(src, index, reduce="amax")),
        (ValueError, "reduce must be one of", lambda: scatter.segment_csr(src, index, None, "mul")),
        (RuntimeError, "index must be int32", lambda: scatter.scatter_max(src, src)),
        (IndexError, "dim must be in the range", lambda: scatter.scatter_sum(src, index, 2)),
        (RuntimeError, "must match", lambda: scatter.scatter_sum(src, index, 0)),
        (RuntimeError, "out must have shape", lambda: scatter.scatter_max(src, index, 1, src[:1])),
        (RuntimeError, "out must have shape", lambda: scatter.segment_csr(src, index, src[:1])),
        (RuntimeError, "indptr must have between", lambda: scatter.gather_csr(src, index[0])),
        (ValueError, "must be floating point", lambda: scatter.scatter_softmax(index, index)),
    ]:
        with pytest.raises(error, match=message):
            call()


def test_the_order_of_arguments(scatter):
    orders = {
        "scatter_softmax": "src index dim dim_size",
        "scatter_log_softmax": "src index dim eps dim_size",
        "scatter_logsumexp": "src index dim out dim_size eps",
        "scatter_std": "src index dim out dim_size unbiased",
        "scatter": "src index dim out dim_size reduce",
        "segment_coo": "src index out dim_size reduce",
        "segment_csr": "src indptr out reduce",
        "gather_coo": "src index out",
        "gather_csr": "src indptr out",
        "scatter_mul": "src index dim out dim_size",
    }
    for op in ("sum", "add", "mean", "min", "max"):
        orders[f"scatter_{op}"] = "src index dim out dim_size"
        orders[f"segment_{op}_coo"] = "src index out dim_size"
        orders[f"segment_{op}_csr"] = "src indptr out"
    signatures = {name: inspect.signature(getattr(scatter, name)) for name in scatter.__all__}
    assert {name: " ".join(each.parameters) for name, each in signatures.items()} == orders


IN_ITS_PLACE = """
import sys, torch
from kernels import get_kernel

bitsieve = get_kernel("bitsieve/bitsieve", version=1)
assert "torch_scatter" not in sys.modules
sys.modules["torch_scatter"] = bitsieve.torch_scatter
from torch_scatter.composite import scatter_softmax
from torch_scatter.utils import broadcast
import torch_geometric

assert torch_geometric.typing.WITH_TORCH_SCATTER
x, index = torch.tensor([1.0, 5.0, 5.0]), torch.tensor([0, 1, 1])
assert scatter_softmax(x, broadcast(index, x, 0)).tolist() == [1, 0.5, 0.5]
assert torch_geometric.utils.segment(x, torch.tensor([0, 1, 3]), "mean").tolist() == [1, 5]
"""


def test_a_library_imports_it_in_that_packages_place():
    done = run_python("-c", IN_ITS_PLACE)
    assert done.returncode == 0, done.stderr
