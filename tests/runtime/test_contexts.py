"""Every function in the settings that training and serving put it in."""

import contextlib
import warnings
from concurrent.futures import ThreadPoolExecutor

import pytest
import torch
from torch.utils.checkpoint import checkpoint

from ..calls import CALLS, EVERY, TRAINABLE, WAITING, both_ways, operands
from ..helpers import DEVICE, LARGE, assert_same, deterministic, randn

FIXED_SHAPE = sorted(EVERY.keys() - WAITING)


@pytest.mark.parametrize("dtype", [torch.float32, torch.float16])
@pytest.mark.parametrize("name", EVERY)
def test_autocast_changes_nothing(impl, name, dtype):
    inputs = operands(9, dtype)
    with torch.autocast(DEVICE, torch.bfloat16):
        got = both_ways(impl, name, *inputs)
    assert_same(got, both_ways(impl, name, *inputs))


@pytest.mark.parametrize("name", EVERY)
def test_inference_mode_and_its_tensors(impl, name):
    with torch.inference_mode():
        inputs = operands(9)
        got = EVERY[name](impl, *inputs)
    ordinary = [x.clone() for x in inputs]
    assert_same(EVERY[name](impl, *inputs), EVERY[name](impl, *ordinary))
    assert_same(got, EVERY[name](impl, *ordinary))


@pytest.mark.parametrize("reentrant", [False, True])
@pytest.mark.parametrize("name", TRAINABLE)
def test_checkpointing(impl, name, reentrant):
    x, *rest = operands(9)

    def call(x):
        return TRAINABLE[name](impl, x, *rest)

    out = checkpoint(call, x.requires_grad_(), use_reentrant=reentrant)
    out.backward(grad := torch.rand_like(out).mul(4).round())
    assert_same(x.grad, torch.autograd.grad(call(x), x, grad)[0])


@contextlib.contextmanager
def waits_are(mode):
    torch.cuda.set_sync_debug_mode(mode)
    try:
        yield
    finally:
        torch.cuda.set_sync_debug_mode("default")


@pytest.mark.gpu
@pytest.mark.parametrize("rows", [100, LARGE])
@pytest.mark.parametrize("is_deterministic", [False, True])
@pytest.mark.parametrize("name", FIXED_SHAPE)
def test_fixed_shapes_never_wait_and_replay_with_new_data(bitsieve, name, is_deterministic, rows):
    inputs, graph = operands(rows), torch.cuda.CUDAGraph()
    with deterministic(is_deterministic):
        with waits_are("error"):
            both_ways(bitsieve, name, *inputs)
        with torch.cuda.graph(graph):
            result = both_ways(bitsieve, name, *inputs)
    for _ in range(2):
        for captured, fresh in zip(inputs, operands(rows)):
            captured.copy_(fresh)
        graph.replay()
        assert_same(result, both_ways(bitsieve, name, *inputs))
        if name in CALLS:
            want = CALLS[name](bitsieve.reference, *inputs)
            assert_same(result[0] if name in TRAINABLE else result, want)


@pytest.mark.gpu
@pytest.mark.parametrize("rows", [100, LARGE])
@pytest.mark.parametrize("name", sorted(WAITING))
def test_the_others_wait_once(bitsieve, name, rows):
    inputs = operands(rows)
    with warnings.catch_warnings(record=True) as caught, waits_are("warn"):
        warnings.simplefilter("always")
        CALLS[name](bitsieve, *inputs)
    assert sum("called a synchronizing" in str(warning.message) for warning in caught) == 1


@pytest.mark.gpu
@pytest.mark.parametrize("name", EVERY)
def test_work_queues_on_the_current_stream(bitsieve, name):
    fresh, inputs = operands(LARGE), operands(LARGE)
    want = both_ways(bitsieve, name, *fresh)
    torch.cuda.synchronize()
    with torch.cuda.stream(torch.cuda.Stream()):
        torch.cuda._sleep(10**7)  # a kernel on any other stream would see the old inputs
        assert_same(both_ways(bitsieve, name, *map(torch.Tensor.copy_, inputs, fresh)), want)


@pytest.mark.gpu
def test_threads_on_their_own_streams(bitsieve):
    def work(rows):
        with torch.cuda.stream(torch.cuda.Stream()):
            inputs = operands(rows, torch.float16)  # also compiles in several threads at once
            runs = [[both_ways(bitsieve, name, *inputs) for name in EVERY] for _ in range(5)]
            torch.cuda.current_stream().synchronize()
        return inputs, runs

    with ThreadPoolExecutor(4) as pool:
        finished = list(pool.map(work, [101, 103, LARGE, 300_001]))
    for inputs, runs in finished:
        assert_same(runs, [[both_ways(bitsieve, name, *inputs) for name in EVERY]] * 5)


@pytest.mark.gpu
def test_running_out_of_memory_leaves_everything_usable(bitsieve):
    x, mask, index = inputs = operands(LARGE)
    want = [both_ways(bitsieve, name, *inputs) for name in EVERY]
    vast, true = randn(1, 1).expand(2**16, 2**21), mask.new_ones(1, 1)
    plan = bitsieve.moe.plan(index[:1].expand(2**16, 4), 4)
    for call in [
        lambda: bitsieve.masked_select(vast, true),  # after its count has come
        lambda: bitsieve.nonzero(vast),
        lambda: bitsieve.masked_select_static(x, mask, size=2**40),
        lambda: bitsieve.masked_scatter(vast, true, vast),
        lambda: bitsieve.gather(x, 0, index[:1].expand(2**38, 4)),
        lambda: bitsieve.moe.dispatch(vast, plan),
    ]:
        with pytest.raises(torch.OutOfMemoryError):
            call()

    torch.cuda.empty_cache()
    torch.cuda.set_per_process_memory_fraction(0.0)
    try:
        with pytest.raises(torch.OutOfMemoryError):  # at the plan, while a count is awaited
            bitsieve.masked_select(x[:1, :1], mask[0].expand(2**34, 4))
    finally:
        torch.cuda.set_per_process_memory_fraction(1.0)
    assert_same([both_ways(bitsieve, name, *inputs) for name in EVERY], want)
