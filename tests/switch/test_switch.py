"""Opening, closing and counting, and the settings that a program leaves the switch on in."""

import importlib.util
import sys
import threading
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import pytest
import torch
from torch.utils._python_dispatch import TorchDispatchMode
from torch.utils.checkpoint import checkpoint

from ..helpers import DEVICE, ON_GPU, assert_same, randint, run_python, tensor
from .compare import compare

pytestmark = pytest.mark.framework


def registered(bitsieve):
    rows = (row for rows in bitsieve._switch.table.TABLE.values() for row in rows)
    return [torch._C._dispatch_dump(row.operator.name()) for row in rows]


def pick():
    assert tensor([5, 6, 7]).gather(0, tensor([2, 0])).tolist() == [7, 5]


def layer(x, ids):
    """Sends rows along some edges, and keeps the targets with a positive sum."""
    sums = torch.zeros_like(x).index_add_(0, ids.flip(0), 2 * x[ids])
    return sums[sums[:, 0] > 0]


def train(layer, x, ids):
    (out := layer(x, ids)).backward(out.detach())
    return out, x.grad


def graph():
    return randint(-3, 4, 6, 3).float().requires_grad_(), randint(0, 6, 9)


TRAINED = {"index": (2, 0), "index_add": (1, 0), "index_put": (2, 0), "index_select": (1, 0)}


def test_counts_until_it_is_closed(bitsieve, launches):
    before = registered(bitsieve)
    switch = bitsieve.accelerate(always=True)
    assert switch.calls == {}
    pick()
    torch.gather(tensor([1]), 0, tensor([], torch.int64))
    assert switch.calls == {"gather": (1, 1)}
    assert str(switch).split() == ["operator", "taken", "handed", "back", "gather", "1", "1"]
    switch.close()
    switch.close()
    assert registered(bitsieve) == before
    pick()
    with bitsieve.accelerate(always=True):
        pick()
    assert switch.calls == {"gather": (1, 1)}
    assert len(launches) == 2


def test_an_exception_closes_it(bitsieve):
    before = registered(bitsieve)
    with pytest.raises(IndexError), bitsieve.accelerate(always=True):
        tensor([1, 2])[tensor([True])]
    assert registered(bitsieve) == before


@pytest.mark.parametrize("ops", [["gather"], "gather", iter(["gather", "gather"])])
def test_ops_limits_it(bitsieve, ops):
    with bitsieve.accelerate(ops, always=True) as switch:
        pick()
        tensor([1, 0]).nonzero()
    assert switch.calls == {"gather": (1, 0)}


@pytest.mark.parametrize("name", ["take", "index_add_", torch.gather, ["gather"]])
def test_an_unknown_op_changes_nothing(bitsieve, name):
    before = registered(bitsieve)
    with pytest.raises(ValueError, match="ops must be among masked_select, "):
        bitsieve.accelerate(["gather", name])
    assert registered(bitsieve) == before


@pytest.fixture(scope="module")
def second_copy(bitsieve, tmp_path_factory):
    """Under another name, and with its operators in another namespace."""
    source, name = Path(bitsieve.__file__), "bitsieve_again"
    spec = importlib.util.spec_from_file_location(name, source)
    sys.modules[name] = copy = importlib.util.module_from_spec(spec)
    sys.modules[f"{name}._ops"] = ops = type(sys)("_ops")
    ops.add_op_namespace_prefix = lambda operator: f"{name}::{operator}"
    spec.loader.exec_module(copy)
    return copy


@pytest.mark.parametrize("first_to_close", [0, 1])
@pytest.mark.parametrize("copies", [1, 2])
def test_switches_nest_and_close_in_any_order(bitsieve, second_copy, copies, first_to_close):
    before, other = registered(bitsieve), second_copy if copies == 2 else bitsieve
    switches = bitsieve.accelerate(), other.accelerate(["gather"], always=True)
    pick()
    assert [switch.calls for switch in switches] == [{"gather": (1, 0)}] * 2
    switches[first_to_close].close()
    pick()
    switches[1 - first_to_close].close()
    assert switches[first_to_close].calls == {"gather": (1, 0)}
    assert switches[1 - first_to_close].calls == {"gather": [(2, 0), (1, 1)][first_to_close]}
    assert registered(bitsieve) == before


ONE_LINE = """
import gc, kernels, torch
before = torch._C._dispatch_dump("aten::gather")
bitsieve = kernels.get_kernel("bitsieve/bitsieve", version=1)
assert torch._C._dispatch_dump("aten::gather") == before
bitsieve.accelerate()
gc.collect()
assert not torch.cuda.is_initialized()
print(torch._C._dispatch_dump("aten::gather") != before)
"""


def test_a_bare_line_stays_on_and_prints_nothing(bitsieve):
    done = run_python("-W", "always::UserWarning", "-c", ONE_LINE)
    assert (done.returncode, done.stdout, done.stderr) == (0, "True\n", "")


def test_with_no_gpu_it_does_nothing(bitsieve, monkeypatch):
    monkeypatch.setattr(torch.cuda, "device_count", lambda: 0)
    monkeypatch.setattr(bitsieve._switch.switch, "INTERPRETED", False)
    before = registered(bitsieve)
    with bitsieve.accelerate(always=True) as switch:
        assert registered(bitsieve) == before
        pick()
    assert switch.calls == {}


def test_a_gpu_without_triton_asks_for_it(bitsieve, monkeypatch):
    monkeypatch.setattr(torch.cuda, "device_count", lambda: 1)
    monkeypatch.setattr(bitsieve._switch.switch, "HAS_TRITON", False)
    with pytest.raises(ImportError, match="pip install triton"):
        bitsieve.accelerate()


def test_running_out_of_memory_hands_back(bitsieve):
    def refuse(*_):
        raise torch.OutOfMemoryError

    with bitsieve._runtime.launch.watching(refuse):
        calls = compare(bitsieve, torch.index_add, tensor([1, 2]), 0, tensor([1]), tensor([5]))
    assert calls == {"index_add": (0, 1)}


def test_threads_with_their_own_streams(bitsieve):
    def work(operands):
        with torch.cuda.stream(torch.cuda.Stream() if ON_GPU else None):
            return [x.cpu() for x in train(layer, *operands)]

    def batches():
        torch.manual_seed(0)
        operands = [graph() for _ in range(40 if ON_GPU else 1)]  # the interpreter has one grid
        torch.get_device_module(DEVICE).synchronize()
        return operands

    expected = list(map(work, batches()))
    with bitsieve.accelerate(always=True) as switch, ThreadPoolExecutor(4) as pool:
        assert_same(list(pool.map(work, batches())), expected)
    assert switch.calls["index"] == (2 * len(expected), 0)
    assert switch.calls["index_select"] == (len(expected), 0)


def test_it_closes_while_another_thread_is_inside(bitsieve):
    done, x, ids = threading.Event(), tensor([5, 6, 7]), tensor([2, 0])

    def work():
        while not done.is_set():
            assert x.gather(0, ids).tolist() == [7, 5]

    with ThreadPoolExecutor(1) as pool:
        worker = pool.submit(work)
        for _ in range(30):
            with bitsieve.accelerate(["gather"]) as switch:
                while not (switch.calls or worker.done()):
                    pass
        done.set()
        worker.result()


@pytest.mark.parametrize("reentrant", [False, True])
def test_checkpointing(bitsieve, reentrant):
    def saving(*operands):
        return checkpoint(layer, *operands, use_reentrant=reentrant)

    assert compare(bitsieve, lambda *both: train(saving, *both), *graph())["index_add"] == (2, 0)


class Passing(TorchDispatchMode):
    def __torch_dispatch__(self, function, types, args=(), kwargs=None):
        self.seen.append(str(function))
        return function(*args, **kwargs or {})


@pytest.mark.parametrize("context", [torch.device(DEVICE), torch.autocast(DEVICE, torch.bfloat16)])
def test_modes(bitsieve, context):
    with context:
        assert compare(bitsieve, lambda *both: train(layer, *both), *graph()) == TRAINED


def test_a_dispatch_mode_sees_only_torchs_operators(bitsieve):
    def watched(*operands):
        with Passing() as mode:
            mode.seen = []
            logs.append(mode.seen)
            return train(layer, *operands)

    logs = []
    calls = compare(bitsieve, watched, *graph())
    assert logs[0] == logs[1]
    assert calls == TRAINED


def test_inference_mode(bitsieve):
    x, ids = graph()
    with torch.inference_mode():
        assert compare(bitsieve, layer, x.detach(), ids) == {"index": (2, 0), "index_add": (1, 0)}


def test_transforms(bitsieve):
    def sums(x, ids):
        return x.index_add(0, ids, x[ids] ** 2)

    def transformed(x, ids):
        return (
            torch.func.jvp(lambda x: sums(x, ids), (x,), (2 * x,)),
            torch.vmap(torch.func.grad(lambda x: sums(x, ids).sum()), 1)(x),
        )

    x, ids = graph()
    assert compare(bitsieve, transformed, x.detach(), ids)["index"] == (3, 0)


@pytest.mark.parametrize("fullgraph", [False, True])
def test_compiling_sees_only_the_programs_code(bitsieve, fullgraph):
    def backend(module, examples):
        files.add(torch._guards.TracingContext.get_traced_code()[0].co_filename)
        return torch._dynamo.lookup_backend("inductor" if ON_GPU else "aot_eager")(module, examples)

    def compiled(*operands):
        torch.compiler.reset()
        return train(torch.compile(layer, backend=backend, fullgraph=fullgraph), *operands)

    files, (x, ids) = set(), graph()
    expected = train(layer, x.detach().requires_grad_(), ids)
    with bitsieve.accelerate(always=True) as switch:
        assert_same(compiled(x, ids), expected)
    assert files == {__file__}
    assert switch.calls["index"][0] >= 1


@pytest.mark.gpu
def test_a_cuda_graph_replays_after_the_switch_is_closed(bitsieve):
    def step(x, ids, mask):
        rows = x[ids - len(x)].masked_scatter(mask, x.index_select(0, ids))
        sums = x.index_add(0, ids, rows).scatter_add_(0, ids[:, None].expand_as(rows), rows)
        return sums.index_put_((ids,), x.gather(0, ids[:, None].expand_as(rows)), accumulate=True)

    def operands():
        return randint(-3, 4, 77, 40).float(), randint(0, 77, 5001), randint(0, 2, 5001, 1).bool()

    static, captured = operands(), torch.cuda.CUDAGraph()
    with bitsieve.accelerate(always=True) as switch, torch.cuda.graph(captured):
        result = step(*static)
    assert list(switch.calls.values()) == [(1, 0)] * 7
    torch._foreach_copy_(static, operands())
    captured.replay()
    assert_same(result, step(*static))
