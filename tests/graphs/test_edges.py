"""`Edges`. Small whole numbers multiply and sum exactly, in any order."""

from functools import partial

import pytest
import torch
from torch.utils._python_dispatch import TorchDispatchMode
from torch.utils._pytree import tree_leaves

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

OPS = ["sum", "mean", "amax", "amin"]
INF, NAN = torch.inf, torch.nan


def whole(*shape, dtype=torch.float32):
    return randint(-3, 4, *shape).to(dtype)


def graph(edges, senders, receivers):
    """Some edges are dropped at either end, and the last receiver gets half of the others."""
    ends = (
        randint(-1, senders + 1, edges),
        randint(-1, 2 * receivers, edges).clamp(max=receivers - 1),
    )
    return *ends, (senders, receivers)


def by_loop(senders, receivers, size, x, weights, op):
    rows = []
    for receiver in range(size[1]):
        mine = (receivers == receiver) & (senders >= 0) & (senders < size[0])
        factors = weights[mine].view(*weights[mine].shape, *[1] * (x.ndim - weights.ndim))
        messages = x[senders[mine]].double() * factors
        rows.append(getattr(messages, op)(0) if len(messages) else messages.sum(0))
    return torch.stack(rows).to(x.dtype)


def both_ways(function, *inputs):
    return function(*inputs), *gradients(function, *inputs)


@pytest.mark.kernels_ci
def test_by_hand(impl):
    edges = impl.Edges(tensor([0, 1, 2, -1]), tensor([1, 1, 0, 0]), 3)
    x, weights = tensor([[1.0], [2.0], [4.0]]), tensor([1, 10, 100, NAN])
    results = [edges.aggregate(x, weights, op).flatten().tolist() for op in OPS]
    assert results == [[400, 21, 0], [400, 10.5, 0], [400, 20, 0], [400, 1, 0]]
    assert edges.aggregate(x).tolist() == [[4], [3], [0]]
    for_x, for_weights = gradients(edges.aggregate, x, weights)
    assert (for_x.tolist(), for_weights.tolist()) == ([[2], [20], [100]], [2, 4, 4, 0])
    assert edges.dot(x, 10 * x).tolist() == [20, 40, 40, 0]


def test_both_ends_drop_an_edge_with_either_out_of_range(impl):
    edges = impl.Edges(tensor([0, 2**32, 1, 1]), tensor([2, 0, 3, 2], torch.int32), (2, 3))
    assert (edges.senders.counts.tolist(), edges.receivers.counts.tolist()) == ([1, 1], [0, 0, 2])
    assert edges.senders.take(tensor([5, 6]), fill_value=-1).tolist() == [5, -1, -1, 6]
    assert edges.receivers.softmax(tensor([3, NAN, NAN, 3])).tolist() == [0.5, 0, 0, 0.5]
    nans = tensor([[NAN]] * 3)
    assert edges.dot(nans[:2], nans)[1:3].tolist() == [0, 0]


def test_loops_and_repeated_edges(impl):
    edges = impl.Edges(tensor([0, 0, 1, 1, 0]), tensor([0, 1, 1, 1, 1]), 2)
    assert edges.aggregate(tensor([1, 10]), tensor([1, 2, 3, 4, 5])).tolist() == [1, 77]


@pytest.mark.compiler
@pytest.mark.parametrize(
    ("row", "weighed", "op"),
    [
        ((), (), "sum"),
        ((5,), (1,), "amax"),
        ((2, 8), (2,), "mean"),
        ((3, 5), (1, 5), "amin"),
        ((2, 20), (2, 20), "amax"),
        ((2, 1, 3), (2, 1), "sum"),
        ((2, 64), (2,), "sum"),
        ((300,), (), "amin"),
    ],
)
def test_aggregate_and_its_gradients(impl, row, weighed, op):
    ends, x, weights = graph(30, 6, 4), whole(6, *row), whole(30, *weighed)
    got = both_ways(partial(impl.Edges(*ends).aggregate, op=op), x, weights)
    torch.testing.assert_close(got, both_ways(partial(by_loop, *ends, op=op), x, weights))


@pytest.mark.compiler
@pytest.mark.parametrize("row", [(1,), (3, 5), (5, 2), (2, 2, 70), (130, 1), (2, 0)])
def test_dot_and_its_gradients(impl, row):
    senders, receivers, a, b = randint(0, 5, 21), randint(0, 3, 21), whole(5, *row), whole(3, *row)
    got = both_ways(impl.Edges(senders, receivers, (5, 3)).dot, a, b)
    assert_equal(got, both_ways(lambda a, b: (a[senders] * b[receivers]).sum(-1), a, b))


@pytest.mark.parametrize("row", [(3, 64), (5, 33)])
def test_dot_of_rows_that_overflow_l2(bitsieve, small_gpu, launches, row):
    ends, a, b = graph(37, 100, 3), whole(100, *row), whole(3, *row)
    assert_equal(*(package.Edges(*ends).dot(a, b) for package in (bitsieve, bitsieve.reference)))
    assert launches[-2:] == ["_dot", "_permute"]


@pytest.mark.compiler
@pytest.mark.parametrize(("weighed", "dtype"), [((), torch.bfloat16), ((3,), torch.float32)])
def test_weights_that_several_panels_read_are_sorted(bitsieve, small_gpu, launches, weighed, dtype):
    ends, x, weights = (
        graph(37, 5, 3),
        whole(5, 3, 128, dtype=dtype),
        whole(37, *weighed, dtype=dtype),
    )
    got, want = (b.Edges(*ends).aggregate(x, weights) for b in (bitsieve, bitsieve.reference))
    assert_equal(got, want)
    assert launches[-2:] == ["_permute", "_aggregate"]


@pytest.mark.parametrize("op", ["sum", "amin"])
def test_runs_of_every_length_around_a_chunk(bitsieve, op):
    lengths = tensor([127, 129, 128, 1, 256, 0, 257, 2])
    busy = torch.repeat_interleave(lengths)[torch.randperm(900)]
    x, weights = whole(8, 2), whole(900)
    for ends in ((busy.flip(0), busy, 8), (busy, 7 - busy, 8)):
        got, want = (
            both_ways(partial(package.Edges(*ends).aggregate, op=op), x, weights)
            for package in (bitsieve, bitsieve.reference)
        )
        torch.testing.assert_close(got, want)


@pytest.mark.parametrize("count", [600, slow(70_000), slow(5_000_011)])
def test_every_edge_on_one_node(impl, count):
    edges = impl.Edges(tensor(2).expand(count), tensor(1).expand(count), 3)
    x = tensor(1.0).expand(3, 2)
    assert_same(edges.aggregate(x.bfloat16())[:, 1], tensor([0, count, 0]).bfloat16())
    assert edges.aggregate(x.half(), op="mean")[:, 1].tolist() == [0, 1, 0]
    assert gradients(lambda x: edges.aggregate(x)[1], x)[0][:, 0].tolist() == [0, 0, count]


@pytest.mark.parametrize("op", OPS)
def test_derivatives_of_any_order(impl, op):
    edges = impl.Edges(*graph(7, 3, 2))

    def layer(x, b, weights):
        return edges.aggregate(x, weights * edges.dot(x, b), op)

    shapes = (3, 2, 2), (2, 2, 2), (7, 2)
    inputs = [randn(*shape, dtype=torch.float64).requires_grad_() for shape in shapes]
    options = {"fast_mode": True, "nondet_tol": 1e-12, "check_undefined_grad": ON_GPU}
    assert torch.autograd.gradcheck(layer, inputs, check_forward_ad=True, **options)
    assert torch.autograd.gradgradcheck(layer, inputs, **options)


@pytest.mark.parametrize("layout", LAYOUTS)
def test_layouts_give_the_same_bits(bitsieve, layout):
    *ends, size = graph(40, 5, 3)
    inputs = randn(5, 2, 24), randn(3, 2, 24), randn(40, 2)

    def layer(edges, x, b, weights):
        return edges.aggregate(x, weights) + edges.aggregate(x, edges.dot(x, b), "amax")

    want = both_ways(partial(layer, bitsieve.Edges(*ends, size)), *inputs)
    edges = bitsieve.Edges(*map(layout, ends), size)
    assert_same(both_ways(partial(layer, edges), *map(layout, inputs)), want)


@pytest.mark.parametrize("dtype", [dtype for dtype in DTYPES if dtype is not torch.uint32])
def test_every_dtype(impl, dtype):
    edges, x = impl.Edges(tensor([0, 1, 1]), tensor([0, 0, 1]), 2), tensor([[1], [2]]).to(dtype)
    weights = tensor([2, 1, 0]).to(dtype)
    assert_same(edges.aggregate(x), tensor([[3], [2]]).to(dtype))
    assert_same(edges.aggregate(x, weights), tensor([[4], [0]]).to(dtype))
    assert_same(edges.dot(x, x), tensor([1, 2, 4]).to(dtype))
    if not dtype.is_complex:
        assert_same(edges.aggregate(x, weights, "amin"), tensor([[2], [0]]).to(dtype))


def test_an_extreme_product_of_short_integers_wraps_once(impl):
    edges, x = impl.Edges(tensor([0, 1]), tensor([0, 0]), (2, 1)), tensor([150, 200], torch.uint8)
    assert edges.aggregate(x, tensor([2, 2], torch.uint8), "amin").tolist() == [300 - 256]


def test_complex_products(impl):
    edges, x = impl.Edges(tensor([0, 1]), tensor([1, 1]), 2), tensor([[1 + 2j], [3j]])
    assert edges.aggregate(x, tensor([1j, 2 - 1j])).tolist() == [[0], [1 + 7j]]
    assert edges.dot(x.conj(), x).tolist() == [6 + 3j, 9]


@pytest.mark.parametrize("dtype", [torch.bfloat16, torch.float16])
def test_products_are_taken_in_float32(impl, dtype):
    edges, x = impl.Edges(tensor([0, 0]), tensor([0, 0]), 1), tensor([[3]], dtype)
    weights = tensor([1 + 2**-12, -1])
    result, _, for_weights = both_ways(edges.aggregate, x, weights)
    assert_same([result, for_weights], [x * 2**-12, tensor([3.0, 3.0])])
    # Both products round to the same 16 bits, but only one is the larger.
    _, for_weights = gradients(partial(edges.aggregate, op="amax"), x, weights.abs())
    assert for_weights.tolist() == [3, 0]


def test_extremes_pass_nan_on_and_share_their_gradient(impl):
    edges = impl.Edges(tensor([0, 1, 0, 2, 3, 4]), tensor([0, 0, 0, 1, 1, 2]), (5, 3))
    x, largest = tensor([2, 2, NAN, 5, -INF]), partial(edges.aggregate, op="amax")
    assert_equal(largest(x), tensor([2, NAN, -INF]))
    torch.testing.assert_close(gradients(largest, x)[0], tensor([2 / 3, 1 / 3, 2, 0, 3]))


@pytest.mark.parametrize(
    ("count", "size", "width"),
    [(0, (3, 2), 2), (2, (0, 2), 2), (2, (3, 0), 2), (0, (0, 0), 2), (2, (3, 2), 0)],
)
def test_empty_operands(impl, count, size, width):
    edges = impl.Edges(randint(0, 1, count), randint(0, 1, count), size)
    a, b, weights = randn(size[0], width), randn(size[1], width), randn(count)
    assert_equal(both_ways(edges.dot, a, b), tuple(map(torch.zeros_like, (weights, a, b))))
    for op in ("mean", "amax"):
        got = both_ways(partial(edges.aggregate, op=op), a, weights)
        assert_equal(got, tuple(map(torch.zeros_like, (b, a, weights))))


def test_the_vectors_are_read_once(impl):
    senders, receivers = tensor([0, 0, 1]), tensor([1, 0, 0])
    edges = impl.Edges(senders, receivers, 2)
    senders.fill_(1), receivers.fill_(1)
    result, grad = both_ways(edges.aggregate, tensor([1.0, 4.0]))
    assert (result.tolist(), grad.tolist()) == ([5, 1], [3, 1])


def test_it_sorts_by_sender_once_and_only_for_a_gradient_that_needs_it(bitsieve, launches):
    edges, x, weights = bitsieve.Edges(*graph(9, 3, 3)), randn(3, 2), randn(9)
    gradients(lambda b, weights: edges.aggregate(x, weights * edges.dot(x, b)), x, weights)
    with torch.no_grad():
        edges.aggregate(x.clone().requires_grad_())
    assert launches.count("_list_neighbours") == 1
    gradients(edges.aggregate, x), gradients(edges.dot, x, x), edges.senders
    assert launches.count("_list_neighbours") == 2


def test_edges_from_inference_mode_serve_gradients(impl):
    with torch.inference_mode():
        edges = impl.Edges(tensor([0, 0, 1]), tensor([1, 0, 0]), 2)
        assert edges.senders.counts.tolist() == [2, 1]
    assert gradients(edges.aggregate, randn(2))[0].tolist() == [3, 1]


def test_edges_from_outside_serve_a_compiled_layer(impl):
    edges, x = impl.Edges(*graph(9, 3, 3)), whole(3, 2)

    def layer(x):
        return edges.aggregate(x, edges.senders.take(x[:, 0]))

    torch.compiler.reset()
    compiled = torch.compile(layer, fullgraph=True, backend="aot_eager")
    assert_equal(both_ways(compiled, x), both_ways(layer, x))


@pytest.mark.parametrize("op", ["mean", "amax"])
def test_no_tensor_has_a_row_for_each_edge(bitsieve, op):
    count, x, sizes = 24, randn(3, 64).requires_grad_(), []

    class Sizes(TorchDispatchMode):
        def __torch_dispatch__(self, operator, types, args=(), kwargs=None):
            result = operator(*args, **kwargs or {})
            sizes.extend(y.numel() for y in tree_leaves(result) if torch.is_tensor(y))
            return result

    edges = bitsieve.Edges(*graph(count, 3, 3))
    with Sizes():
        result = edges.aggregate(x, edges.dot(x, x), op)
        (grad,) = torch.autograd.grad(result.square().sum(), x, create_graph=True)
        grad.sum().backward()
    assert max(sizes) == x.numel()


@pytest.mark.gpu
@pytest.mark.parametrize("op", ["sum", "amax"])
def test_a_large_layer_takes_little_memory_and_repeats_its_bits(bitsieve, op):
    count, x = 1_000_003, randn(5003, 4, 64)
    edges = bitsieve.Edges(*graph(count, 5003, 5003))

    def layer(x):
        return edges.aggregate(x, edges.receivers.softmax(edges.dot(x, x) / 8), op)

    torch.cuda.reset_peak_memory_stats()
    before, first = torch.cuda.memory_allocated(), both_ways(layer, x)
    assert torch.cuda.max_memory_allocated() - before < count * x[0].nbytes / 4
    assert_same(both_ways(layer, x), first)


@pytest.mark.gpu
def test_edges_that_a_cuda_graph_makes_follow_its_replays(bitsieve):
    ends, x, replayed = randint(0, 9, 2, 50), whole(9, 4), torch.cuda.CUDAGraph()
    gradients(bitsieve.Edges(*ends, 9).aggregate, x)
    with torch.cuda.graph(replayed):
        edges = bitsieve.Edges(*ends, 9)
    for _ in range(2):
        ends.random_(9)
        replayed.replay()
        twin = bitsieve.reference.Edges(*ends, 9)
        assert_equal(both_ways(edges.aggregate, x), both_ways(twin.aggregate, x))


def test_positions_in_64_bits(bitsieve, wide_positions):
    ends, x, weights = graph(600, 5, 3), whole(5, 3), whole(600)
    got, want = (
        both_ways(partial(package.Edges(*ends).aggregate, op="amax"), x, weights)
        for package in (bitsieve, bitsieve.reference)
    )
    torch.testing.assert_close(got, want)


def test_bad_arguments(impl, launches):
    ends, x = tensor([0, 1]), randn(3, 2, 4)
    edges = impl.Edges(ends, ends, (3, 2))
    launches.clear()
    for error, message, call in [
        (TypeError, "senders must be a Tensor", lambda: impl.Edges([0], ends, 3)),
        (TypeError, "receivers must be a Tensor", lambda: impl.Edges(ends, None, 3)),
        (RuntimeError, "receivers must be int32 or", lambda: impl.Edges(ends, ends.float(), 3)),
        (RuntimeError, "vectors of one length", lambda: impl.Edges(ends, ends[:1], 3)),
        (RuntimeError, "vectors of one length", lambda: impl.Edges(ends[None], ends[None], 3)),
        (RuntimeError, "size must be a non-negative", lambda: impl.Edges(ends, ends, (3, -1))),
        (ValueError, "one number or two", lambda: impl.Edges(ends, ends, (3, 2, 1))),
        (TypeError, "size must be an int", lambda: impl.Edges(ends, ends, (3, None))),
        (TypeError, "x must be a Tensor", lambda: edges.aggregate([1])),
        (RuntimeError, "a row for each of 3 senders", lambda: edges.aggregate(x[:2])),
        (ValueError, "amax, amin, got", lambda: edges.aggregate(x, op="logsumexp")),
        (RuntimeError, "takes floating-point data", lambda: edges.aggregate(x.int(), op="mean")),
        (RuntimeError, "needs an order", lambda: edges.aggregate(x * 1j, op="amax")),
        (TypeError, "weights must be a Tensor", lambda: edges.aggregate(x, 2.0)),
        (RuntimeError, "weights must have the data's", lambda: edges.aggregate(x, x[0].half())),
        (RuntimeError, r"first dims of \[2, 2, 4\]", lambda: edges.aggregate(x, randn(2, 4))),
        (RuntimeError, "first dims of", lambda: edges.aggregate(x, randn(1))),
        (RuntimeError, "first dims of", lambda: edges.aggregate(x, randn())),
        (RuntimeError, "first dims of", lambda: edges.aggregate(x, randn(2, 1, 1, 1))),
        (RuntimeError, "a row for each of 2 receivers", lambda: edges.dot(x, x)),
        (RuntimeError, "b must have the data's", lambda: edges.dot(x, x[:2].half())),
        (RuntimeError, "rows of one shape", lambda: edges.dot(x, x[:2, 0])),
        (RuntimeError, "at least one dim", lambda: edges.dot(x[:, 0, 0], x[:2, 0, 0])),
    ]:
        with pytest.raises(error, match=message):
            call()
    assert not launches
