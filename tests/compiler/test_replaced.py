"""What the pass puts in place of each spelling, and what it leaves alone."""

import pytest
import torch
from torch.nn import functional

from ..helpers import DEVICE, ON_GPU, deterministic, randint, randn, tensor
from . import spellings
from .compare import (
    EDGES,
    NODES,
    WIDTH,
    assert_like_eager,
    calls_of,
    compiled,
    graph,
    layer,
    whole_numbers,
)

pytestmark = [pytest.mark.framework, pytest.mark.usefixtures("graphs")]


@pytest.mark.parametrize(
    ("pick", "add"),
    [
        ("subscript", "index_add"),
        ("negative subscript", "negative put"),
        ("index_select", "scatter_add"),
        ("expanded gather", "put"),
        ("repeated gather", "alpha"),
        ("embedding", "repeated scatter_add"),
    ],
)
def test_every_spelling_becomes_two_aggregates_and_a_dot(bitsieve, replaced, graphs, pick, add):
    def program(x, weights, edges):
        messages = spellings.PICKS[pick](x, 0, edges[0]) * weights
        return spellings.SUMS[add](x, 0, edges[1], messages)

    assert_like_eager(compiled(bitsieve, program), program, *graph())
    assert replaced() == ["aggregate", "aggregate", "dot"]
    shapes = {x.shape for nodes in graphs for _, x in nodes if isinstance(x, torch.Tensor)}
    assert (EDGES, WIDTH) not in shapes


@pytest.mark.parametrize("op", ["mean", "amax"])
def test_means_and_extremes_take_their_pick_along(bitsieve, replaced, op):
    def program(x, weights, edges):
        reduce = spellings.REDUCTIONS[f"{op}, without the base"]
        return reduce(torch.zeros_like(x), 0, edges[1], weights * x[edges[0]])

    assert_like_eager(compiled(bitsieve, program), program, *graph(), trains=False)
    assert replaced() == ["aggregate"]


def test_layers_share_one_sort_for_each_end(bitsieve, graphs):
    def two_layers(x, weights, edges):
        return layer(layer(x, weights, edges).relu(), weights, edges)

    assert_like_eager(compiled(bitsieve, two_layers), two_layers, *graph())
    assert (calls_of(graphs, "sort_index"), calls_of(graphs, "edges_aggregate")) == (2, 4)


def test_ids_that_only_look_alike_share_no_sort(bitsieve, graphs):
    def program(x, weights, edges):
        return layer(layer(x, weights, (edges + 1) % NODES), weights, (edges + 2) % NODES)

    assert_like_eager(compiled(bitsieve, program), program, *graph(), trains=False)
    assert calls_of(graphs, "sort_index") == 2


def test_the_casts_of_autocast_do_not_hide_a_pick(bitsieve, replaced):
    def program(x, weights, edges):
        with torch.autocast(DEVICE, torch.bfloat16):
            messages = weights * (x @ x[:WIDTH]).index_select(0, edges[0])
            return messages.new_zeros(x.shape).index_add(0, edges[1], messages)

    assert_like_eager(compiled(bitsieve, program), program, *graph(), tolerance=0.05)
    assert replaced() == ["aggregate", "aggregate", "dot"]


def test_a_mean_in_bf16_counts_past_256(bitsieve, replaced):
    def mean(x, ids):
        counts = x.new_zeros(1).index_add(0, ids, x.new_ones(len(ids)))
        return x.new_zeros(1, WIDTH).index_add(0, ids, x) / counts[:, None]

    x = torch.full((512, WIDTH), 3.0, dtype=torch.bfloat16, device=DEVICE)
    assert compiled(bitsieve, mean)(x, randint(0, 1, 512)).tolist() == [[3.0] * WIDTH]
    assert replaced() == ["counts", "reduce"]


def test_an_embeddings_gradient_skips_its_padding(bitsieve, replaced):
    def program(table, ids):
        return functional.embedding(ids, table, padding_idx=1)

    inputs = whole_numbers(NODES, WIDTH), randint(0, NODES, 3, 7)
    assert_like_eager(compiled(bitsieve, program), program, *inputs)
    assert replaced() == ["reduce"]


@pytest.mark.parametrize("changed", ["x", "weights", "edges"])
def test_an_input_that_changes_in_place_is_not_read_late(bitsieve, changed):
    def program(scale, x, weights, edges):
        result = layer(x * scale, weights + 0, edges + 0)
        {"x": x, "weights": weights, "edges": edges}[changed].detach().zero_()
        return result

    def gradient(function):
        torch.manual_seed(0)
        scale, (x, weights, edges) = tensor(2.0).requires_grad_(), graph()
        result = function(scale, x.clone(), weights, edges)
        return result, torch.autograd.grad(result.sum(), scale)

    if changed != "x":  # torch itself needs that one for the gradient
        torch.testing.assert_close(gradient(compiled(bitsieve, program)), gradient(program))
    with torch.no_grad():
        assert_like_eager(compiled(bitsieve, program), program, tensor(2.0), *graph(), trains=False)


@pytest.mark.skipif(ON_GPU, reason="a device-side assertion; see test_gpu.py")
@pytest.mark.parametrize(("end", "wrong"), [(0, NODES), (0, -NODES - 1), (1, NODES), (1, -1)])
def test_an_id_out_of_range_is_an_error(bitsieve, end, wrong):
    x, weights, edges = graph()
    edges[end, 3] = wrong
    with pytest.raises((IndexError, RuntimeError), match="out of bounds"):
        compiled(bitsieve, layer)(x, weights, edges)


def test_a_graph_with_nothing_to_replace_is_inductors(bitsieve, graphs):
    def program(x, weights, edges):
        return x[edges[0]].sin() * weights.index_put((edges[1, :1],), weights[:1])

    inputs = graph()
    torch.compile(program)(*inputs)
    compiled(bitsieve, program)(*inputs)
    theirs, ours = ([target for target, _ in nodes] for nodes in graphs)
    assert ours == theirs


def test_a_small_graph_stays_with_inductor(bitsieve, replaced):
    assert_like_eager(torch.compile(layer, backend=bitsieve.backend), layer, *graph())
    assert not replaced()


@pytest.mark.gpu
@pytest.mark.parametrize("dtype", [torch.float32, torch.bfloat16])
def test_a_large_graph_is_taken_and_repeats_its_bits(bitsieve, replaced, dtype):
    inputs = randn(50_000, 128, dtype=dtype), randn(2**20, 1, dtype=dtype)
    inputs, edges = [x.requires_grad_() for x in inputs], randint(0, 50_000, 2, 2**20)

    def outcome(function, *leaves):
        result = function(*leaves, edges)
        return [result, *torch.autograd.grad(result, leaves, result)]

    exact = outcome(layer, *(x.double() for x in inputs))
    with deterministic():
        ours = torch.compile(layer, backend=bitsieve.backend)
        first, second = outcome(ours, *inputs), outcome(ours, *inputs)
    assert replaced().count("aggregate") == 2
    assert all(map(torch.equal, first, second))
    for actual, expected in zip(first, exact):
        assert (actual - expected).norm() < 4 * torch.finfo(dtype).eps * expected.norm()
