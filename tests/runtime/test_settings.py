"""Every call, cold and warm, forward and backward, in settings that have hidden wrong results."""

import functools

import pytest
import torch
from torch.autograd.graph import saved_tensors_hooks
from torch.fx.experimental.proxy_tensor import make_fx
from torch.utils._python_dispatch import TorchDispatchMode
from torch.utils._pytree import tree_leaves
from torch.utils.checkpoint import checkpoint, create_selective_checkpoint_contexts

from ..calls import EVERY, TRAINABLE, both_ways, operands
from ..helpers import (
    LARGE,
    LAYOUTS,
    assert_same,
    gradients,
    randint,
    randn,
    slow,
    tensor,
)

pytestmark = pytest.mark.framework

SIZES = pytest.mark.parametrize("rows", [9, slow(LARGE)])


@pytest.fixture
def cold_to_warm(bitsieve):
    """The third call is the first that the cache serves whole."""
    bitsieve._runtime.cache.clear()
    return range(3)


@pytest.fixture
def poisoned_memory(bitsieve, monkeypatch):
    """All ones are NaN in a float, and -1 in an integer. Deterministic mode poisons torch's own."""
    devices = bitsieve._runtime.devices

    def poisoned(empty, *arguments):
        (x := empty(*arguments)).untyped_storage().fill_(255)
        return x

    for name in ("empty_on_cpu", "empty_on_gpu"):
        monkeypatch.setattr(devices, name, functools.partial(poisoned, getattr(devices, name)))
    bitsieve._runtime.cache.clear()
    yield
    bitsieve._runtime.cache.clear()


def saving_our_results(bitsieve, function, *inputs):
    prefix = bitsieve._ops.add_op_namespace_prefix("")

    def is_saved(_, operator, *arguments, **options):
        return operator.name().startswith((prefix, "aten::_local_scalar_dense"))

    contexts = functools.partial(create_selective_checkpoint_contexts, is_saved)
    return checkpoint(function, *inputs, use_reentrant=False, context_fn=contexts)


@pytest.mark.parametrize("name", EVERY)
def test_selective_checkpointing(bitsieve, name, cold_to_warm):
    """A call that skipped the checkpoint's mode in one pass would get another call's result."""
    (x, *rest), frozen = operands(9), randn(9, 4)

    def total(x):
        return sum(y.float().sum() for y in tree_leaves(EVERY[name](bitsieve, x, *rest)))

    def layer(x):
        return (total(frozen) + total(x) + x.sum()).square()

    got = []
    for _ in cold_to_warm[:2]:
        loss = saving_our_results(bitsieve, layer, x.requires_grad_())
        total(frozen), total(frozen)
        got += torch.autograd.grad(loss, x)
    assert_same(got, 2 * torch.autograd.grad(layer(x), x))


def test_a_checkpoint_between_calls_that_are_not_checkpointed(bitsieve, cold_to_warm):
    frozen, t, i = tensor([[10.0], [20.0]]), tensor([[1.0], [2.0]]), tensor([[0], [1]])

    def layer(t):
        return (bitsieve.gather(frozen, 0, i) + bitsieve.gather(t, 0, i)).square()

    for _ in cold_to_warm:
        out = saving_our_results(bitsieve, layer, t.requires_grad_())
        bitsieve.gather(frozen, 0, i)
        assert torch.autograd.grad(out.sum(), t)[0].tolist() == [[22], [44]]


@pytest.mark.parametrize("on_cpu", [False, slow(True)])
def test_a_selection_from_outside_a_checkpoint_makes_the_same_calls_in_both_passes(
    bitsieve, on_cpu
):
    x, few, many = randn(4), tensor([1, 0, 0, 0]).bool(), tensor([0, 1, 1, 1]).bool()
    with Recording():  # so that it has no ticket, and reads its count from the device
        outside = bitsieve.Selection(few.cpu() if on_cpu else few)

    def layer(x):
        return (outside.take(x) + bitsieve.Selection(many).take(x)).square()

    want = gradients(lambda x: (x[few] + x[many]).square(), x)
    torch.testing.assert_close(gradients(lambda x: saving_our_results(bitsieve, layer, x), x), want)


class Recording(TorchDispatchMode):
    """Keeps each operator with its results. Like a checkpoint's, it hides from Dynamo's guards."""

    def __init__(self):
        super().__init__()
        self.calls = []

    @classmethod
    def ignore_compile_internals(cls):
        return True

    def __torch_dispatch__(self, operator, types, args=(), kwargs=None):
        self.calls.append((operator, result := operator(*args, **kwargs or {})))
        return result


@pytest.mark.parametrize("name", EVERY)
def test_a_mode_sees_the_same_calls_and_no_unwritten_memory(bitsieve, name, request):
    inputs = operands(70)  # enough for the experts to make a plan

    def observed():
        with Recording() as mode:
            both_ways(bitsieve, name, *inputs)
        ours = [result for operator, result in mode.calls if operator.namespace != "aten"]
        return [operator for operator, _ in mode.calls], ours

    bitsieve._runtime.cache.clear()
    cold_calls, results = observed()
    request.getfixturevalue("poisoned_memory")
    both_ways(bitsieve, name, *inputs), both_ways(bitsieve, name, *inputs)
    warm_calls, poisoned_results = observed()
    assert results and warm_calls == cold_calls
    assert_same(poisoned_results, results)


def test_a_trace_before_dispatch_sees_a_warm_call(bitsieve, cold_to_warm):
    x, index = tensor([5, 6, 7]), tensor([2, 0])
    for _ in cold_to_warm:
        bitsieve.gather(x, 0, index)
    traced = make_fx(lambda x, index: bitsieve.gather(x, 0, index), pre_dispatch=True)(x, index)
    assert traced(-x, index // 2).tolist() == [-6, -5]


@SIZES
@pytest.mark.parametrize("name", TRAINABLE)
def test_saved_tensors_may_come_back_in_any_layout(impl, name, rows, cold_to_warm):
    x, *rest = operands(rows)

    def call(x):
        return TRAINABLE[name](impl, x, *rest)

    # The reference's sums are torch's, whose order may follow the layout.
    compare = torch.testing.assert_close if impl.__name__.endswith("reference") else assert_same
    want = gradients(call, x)
    for layout in [*LAYOUTS, *LAYOUTS[-1:] * (len(cold_to_warm) - 1)]:
        with saved_tensors_hooks(torch.Tensor.detach, layout):
            compare(gradients(call, x), want)


@pytest.mark.parametrize("width", [40, slow(96), slow(2048)])
@pytest.mark.parametrize("step", ["combine", "softmax", "sigmoid"])
def test_a_sum_along_a_saved_row_has_the_same_bits_in_any_layout(bitsieve, step, width):
    moe, x, weights = bitsieve.moe, randn(8, width), randn(4, 2)
    plan = moe.plan(randint(0, 3, 4, 2), 3)

    def call(x, weights):
        if step == "combine":
            return moe.combine(x, plan, weights)
        return moe.route(x, 7, score=step, renormalize=step == "sigmoid")[0] + weights.sum()

    want = gradients(call, x, weights)
    for layout in LAYOUTS:
        with saved_tensors_hooks(torch.Tensor.detach, layout):
            assert_same(gradients(call, x, weights), want)


def test_an_index_whose_lists_come_back_column_major(impl):
    x, groups = randn(3).requires_grad_(), impl.Index(tensor([0, 2, 2, 1, 0]), 3)
    with saved_tensors_hooks(lambda saved: saved.t().contiguous().t(), lambda saved: saved):
        taken = groups.take(x)
    assert torch.autograd.grad(taken, x, tensor([1.0, 2, 4, 8, 16]))[0].tolist() == [17, 8, 6]


BY_A_VECTOR = {
    "index_select": lambda b, x, ids: b.index_select(x, 0, ids),
    "index_add": lambda b, x, ids: b.index_add(x, 0, ids, x),
    "index_add_": lambda b, x, ids: b.index_add_(x + 1, 0, ids, x),
    "gather": lambda b, x, ids: b.gather(x, 0, ids[:, None].expand_as(x)),
    "scatter_add": lambda b, x, ids: b.scatter_add(x, 0, ids[:, None].expand_as(x), x),
}


@pytest.mark.parametrize("name", BY_A_VECTOR)
def test_an_expanded_index_is_saved_as_its_vector(bitsieve, name):
    x, ids, grad = randn(50, 256).requires_grad_(), randint(0, 3, 50), randn(50, 256)
    shapes, call = [], functools.partial(BY_A_VECTOR[name], bitsieve, x, ids)
    with saved_tensors_hooks(lambda saved: shapes.append(saved.shape), lambda _: None):
        call()
    with torch.autograd.graph.save_on_cpu(pin_memory=True):  # which copies on a CPU too
        offloaded = call()
    assert shapes == [(50,)]
    assert_same(*(torch.autograd.grad(out, x, grad) for out in (offloaded, call())))


def test_the_reference_saves_no_expanded_index_for_index_select(bitsieve):
    x, sizes = randn(50, 256).requires_grad_(), []
    with saved_tensors_hooks(lambda saved: sizes.append(saved.numel()), lambda _: None):
        bitsieve.reference.index_select(x, 0, randint(-1, 3, 50), fill_value=0)
    assert max(sizes) == 50


@SIZES
@pytest.mark.filterwarnings("ignore:Anomaly Detection")
@pytest.mark.parametrize("name", EVERY)
def test_anomaly_mode_on_memory_full_of_nan(impl, name, rows, either_mode, cold_to_warm, request):
    inputs = operands(rows)
    want = both_ways(impl, name, *inputs)
    request.getfixturevalue("poisoned_memory")
    for _ in cold_to_warm:
        with torch.autograd.detect_anomaly():
            torch.testing.assert_close(both_ways(impl, name, *inputs), want)


@SIZES
@pytest.mark.parametrize("name", EVERY)
def test_results_and_gradients_hold_no_memory_but_their_own(impl, name, rows, cold_to_warm):
    inputs = operands(rows)
    for _ in cold_to_warm:
        results = tree_leaves(both_ways(impl, name, *inputs))
        storages = {x.untyped_storage() for x in results}  # as in torch, columns may share one
        assert sum(storage.nbytes() for storage in storages) == sum(x.nbytes for x in results)


def without_memory(x):
    """As FSDP leaves a parameter: a view, at an offset, of a storage that has been freed."""
    view = torch.cat([x, x])[len(x) :]
    view.untyped_storage().resize_(0)
    return view


# Each hands all its tensors straight to one function.
DIRECT = {
    "gather": lambda b, x, m, i: (lambda x, i: b.gather(x, 1, i), x, i),
    "gather out": lambda b, x, m, i: (lambda x, i, y: b.gather(x, 1, i, out=y), x, i, -x),
    "index_select": lambda b, x, m, i: (lambda x, i: b.index_select(x, 1, i), x, i[0]),
    "index_add_": lambda b, x, m, i: (lambda x, i, y: b.index_add_(x, 1, i, y), x, i[0], -x),
    "scatter_add": lambda b, x, m, i: (lambda x, i, y: b.scatter_add(x, 1, i, y), x, i, -x),
    "Index": lambda b, x, m, i: (lambda x, i: b.Index(i, 4).reduce(x), x, i),
    "Edges": lambda b, x, m, i: (lambda x, i, w: b.Edges(i, i, 16).aggregate(x, w), x, i[:, 0], -x),
    "masked_select": lambda b, x, m, i: (lambda x, m, y: b.masked_select(x, m, out=y), x, m, x[m]),
    "masked_scatter_": lambda b, x, m, i: (b.masked_scatter_, x, m, -x),
    "nonzero": lambda b, x, m, i: (b.nonzero, x),
    "Selection": lambda b, x, m, i: (lambda x, m: b.Selection(m).take(x), x, m),
    "compaction": lambda b, x, m, i: (b.compaction, x, i, m),
    "topk": lambda b, x, m, i: (lambda x, m: b.topk(x, 2, bitmask=m), x, m),
    "route": lambda b, x, m, i: (lambda x, bias: b.moe.route(x, 2, bias=bias), x, x[0]),
    "dispatch": lambda b, x, m, i: (lambda x, i: b.moe.dispatch(x, b.moe.plan(i, 4)), x, i),
}


@pytest.mark.parametrize("name", DIRECT)
def test_a_tensor_whose_storage_was_freed_is_refused(bitsieve, name, cold_to_warm):
    function, *tensors = DIRECT[name](bitsieve, *operands(16))
    for _ in cold_to_warm:
        for place, x in enumerate(tensors):
            with pytest.raises(RuntimeError, match="its data is not allocated"):
                function(*tensors[:place], without_memory(x), *tensors[place + 1 :])
        function(*tensors)


def test_freed_storage_is_refused_under_a_mode_and_in_a_backward(bitsieve):
    x, _, index = operands(16)
    with pytest.raises(RuntimeError, match="its data is not allocated"):
        freed = without_memory(x)
        with Recording():
            bitsieve.gather(freed, 1, index)
    out = bitsieve.gather(x.requires_grad_(), 1, index)
    index.untyped_storage().resize_(0)
    with pytest.raises(RuntimeError, match="its data is not allocated"):
        out.sum().backward()
