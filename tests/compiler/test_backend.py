"""The backend takes what Inductor takes, and works wherever that does."""

import threading

import pytest
import torch
import torch.distributed as dist
from torch._inductor import config
from torch._inductor.custom_graph_pass import CustomGraphPass
from torch.utils.checkpoint import checkpoint

from ..helpers import randint, randn
from .compare import ALWAYS, assert_like_eager, calls_of, compiled, graph, layer, whole_numbers

pytestmark = pytest.mark.framework


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"bitsieve.always": 1}, "must be True or False"),
        ({"bitsieve.never": True}, "only option is bitsieve.always"),
        ({"no_such_option": True}, "no_such_option"),
    ],
)
def test_a_wrong_option_is_named(bitsieve, options, message):
    with pytest.raises(RuntimeError, match=message):
        torch.compile(layer, backend=bitsieve.backend, options=options)(*graph())


class Counting(CustomGraphPass):
    def __init__(self):
        self.calls = 0

    def __call__(self, graph):
        self.calls += 1

    def uuid(self):
        return "counting"


@pytest.mark.usefixtures("graphs")
@pytest.mark.parametrize("is_global", [False, True])
def test_a_users_pass_runs_and_no_setting_changes(bitsieve, replaced, is_global):
    setting = {"joint_custom_post_pass": (users := Counting())}
    with config.patch(setting if is_global else {}):
        before, options = config.get_config_copy(), ALWAYS | ({} if is_global else setting)
        torch.compile(layer, backend=bitsieve.backend, options=options)(*graph())
        after = config.get_config_copy()
        assert config.joint_custom_post_pass is (users if is_global else None)
    assert (users.calls, replaced()) == (1, ["aggregate"])
    assert [name for name in before if before[name] != after[name]] == [*setting] * is_global


def test_caches_serve_only_the_backend_and_the_options_that_filled_them(
    bitsieve, launches, replaced, monkeypatch, tmp_path
):
    monkeypatch.setenv("TORCHINDUCTOR_CACHE_DIR", str(tmp_path))
    monkeypatch.setattr(torch.compiler.config, "force_disable_caches", False)
    x, index = randn(4, 4), randint(0, 4, 4, 4)

    def ran_pass_and_kernel(**options):
        torch.compiler.reset()
        launches.clear()
        assert torch.compile(lambda x: x.gather(0, index), **options)(x).equal(x.gather(0, index))
        return bool(replaced()), bool(launches)

    assert ran_pass_and_kernel(backend=bitsieve.backend, options=ALWAYS) == (True, True)
    assert ran_pass_and_kernel(backend=bitsieve.backend, options=ALWAYS) == (False, True)
    assert ran_pass_and_kernel(backend=bitsieve.backend) == (False, False)
    assert ran_pass_and_kernel() == (False, False)
    monkeypatch.setitem(bitsieve.backend.__globals__, "_source_digest", lambda: "another version")
    assert ran_pass_and_kernel(backend=bitsieve.backend, options=ALWAYS) == (True, True)


def test_one_graph_serves_every_size(bitsieve, graphs):
    ours = compiled(bitsieve, layer, dynamic=True, fullgraph=True)
    for nodes, edges, width in [(5, 19, 4), (2, 300, 3), (40, 2, 33), (7, 7, 7)]:
        inputs = whole_numbers(nodes, width), whole_numbers(edges, 1), randint(0, nodes, 2, edges)
        assert_like_eager(ours, layer, *inputs)
    assert (len(graphs), calls_of(graphs, "edges_aggregate")) == (2, 2)


def test_a_count_that_depends_on_data_needs_no_guard(bitsieve, graphs):
    def program(x, weights, edges):
        kept = (edges[0] != edges[1]).nonzero()[:, 0]
        return layer(x, weights[kept], edges[:, kept])

    assert_like_eager(compiled(bitsieve, program, fullgraph=True), program, *graph())
    assert calls_of(graphs, "edges_aggregate") == 2


def test_each_side_of_a_graph_break_is_rewritten(bitsieve, graphs):
    def program(x, weights, edges):
        x = layer(x, weights, edges)
        torch._dynamo.graph_break()
        return layer(x, weights, edges)

    assert_like_eager(compiled(bitsieve, program), program, *graph(), trains=False)
    assert (len(graphs), calls_of(graphs, "edges_aggregate")) == (2, 2)


def test_a_checkpoint_sums_again_but_does_not_sort_again(bitsieve, graphs):
    def program(*inputs):
        return checkpoint(lambda *inputs: layer(*inputs).sin(), *inputs, use_reentrant=False)

    assert_like_eager(compiled(bitsieve, program, fullgraph=True), program, *graph())
    assert (calls_of(graphs, "edges_aggregate"), calls_of(graphs, "sort_index")) == (3, 2)


def test_distributed_data_parallel_splits_the_graph_at_its_buckets(bitsieve, graphs, monkeypatch):
    class Model(torch.nn.ModuleList):
        def forward(self, x, weights, edges):
            for linear in self:
                x = layer(linear(x), weights, edges)
            return x

    inputs = graph()
    model = Model(torch.nn.Linear(4, 4) for _ in range(2)).to(inputs[0].device)
    expected = torch.autograd.grad(model(*inputs).sum(), [*model.parameters()])
    monkeypatch.setenv("GLOO_SOCKET_IFNAME", "lo")
    monkeypatch.setattr(dist, "_DEFAULT_FIRST_BUCKET_BYTES", 1)
    dist.init_process_group("gloo", store=dist.HashStore(), rank=0, world_size=1)
    try:
        parallel = torch.nn.parallel.DistributedDataParallel(model, bucket_cap_mb=1e-5)
        compiled(bitsieve, parallel)(*inputs).sum().backward()
    finally:
        dist.destroy_process_group()
    torch.testing.assert_close([x.grad for x in model.parameters()], [*expected])
    assert len(graphs) > 2 and calls_of(graphs, "edges_aggregate") == 4


@pytest.mark.gpu
def test_cuda_graphs_replay_it_on_new_edges(bitsieve, launches):
    options = ALWAYS | torch._inductor.list_mode_options("reduce-overhead")
    ours = torch.compile(layer, backend=bitsieve.backend, options=options)
    for _ in range(4):
        launches.clear()
        torch.compiler.cudagraph_mark_step_begin()
        assert_like_eager(ours, layer, *graph())
    assert not launches


@pytest.mark.gpu
def test_a_mode_reaches_inductor(bitsieve, launches):
    inputs = whole_numbers(2**17, 256), whole_numbers(2**20, 1), randint(0, 2**17, 2, 2**20)
    ours, counts = torch.compile(layer, backend=bitsieve.backend, mode="reduce-overhead"), []
    for _ in range(4):
        launches.clear()
        assert ours(*inputs).equal(layer(*inputs))
        counts.append(len(launches))
    assert counts[0] and not counts[-1]


def test_meta_tensors_reach_the_kernels_that_real_ones_do(bitsieve, launches):
    sort, ids = bitsieve._indexing.sorted_operators.sort_index, randint(0, 9, 3000)
    sort.build_ahead(ids.to("meta"), 9)
    ahead = [*launches]
    sort(ids, 9, False)
    assert ahead and launches == 2 * ahead


@pytest.mark.gpu
def test_the_first_step_finds_our_kernels_built(bitsieve, monkeypatch):
    import triton

    builders = []

    def record(src, **_):
        if not src.name.startswith("triton_"):  # Those are Inductor's.
            builders.append(threading.current_thread().name)

    monkeypatch.setattr(triton.knobs.compilation, "listener", record)
    # No other test has rows of this kind.
    x, weights = whole_numbers(5, 3, 5, 7, dtype=torch.float64), whole_numbers(19, 3, 1, 1)
    assert_like_eager(compiled(bitsieve, layer), layer, x, weights.double(), randint(0, 5, 2, 19))
    assert builders and all("build" in name for name in builders)
