"""What the interpreter cannot show: graphs, streams, assertions, memory and sizes past 2^31."""

import warnings
from concurrent.futures import ThreadPoolExecutor

import pytest
import torch

from .helpers import (
    LARGE,
    SMALL,
    assert_same,
    gradients,
    randint,
    randn,
    random_bits,
    random_mask,
    run_python,
)
from .test_dispatch import CALLS, operands

pytestmark = pytest.mark.gpu

WAITING = {"masked_select", "masked_select_rows", "take", "nonzero", "nonzero_tuple", "indices"}


def test_the_profiler_sees_our_kernels(bitsieve):
    x, mask, index = operands(LARGE)
    with torch.profiler.profile(activities=[torch.profiler.ProfilerActivity.CUDA]) as profile:
        for _ in range(2):  # the second round goes through the launch cache
            bitsieve.masked_select(x, mask)
            bitsieve.gather(x, 1, index)
            bitsieve.compaction(x, index, mask)
        torch.cuda.synchronize()
    counts = {event.key: event.count for event in profile.key_averages()}
    assert [counts[k] for k in ("_pack", "_take_elements", "_gather_direct", "_compact")] == [2] * 4


@pytest.mark.parametrize("rows", [100, LARGE])
@pytest.mark.parametrize("name", sorted(CALLS.keys() - WAITING))
def test_graphs_replay_with_new_data(bitsieve, name, rows):
    inputs, graph = operands(rows), torch.cuda.CUDAGraph()
    CALLS[name](bitsieve, *inputs)
    with torch.cuda.graph(graph):
        result = CALLS[name](bitsieve, *inputs)
    for _ in range(2):
        for captured, fresh in zip(inputs, operands(rows)):
            captured.copy_(fresh)
        graph.replay()
        assert_same(result, CALLS[name](bitsieve.reference, *inputs))


@pytest.mark.parametrize("rows", [100, LARGE])
@pytest.mark.parametrize("name", CALLS)
def test_only_data_dependent_shapes_wait_and_only_once(bitsieve, name, rows):
    inputs = operands(rows)
    CALLS[name](bitsieve, *inputs)
    with warnings.catch_warnings(record=True) as caught:
        warnings.simplefilter("always")
        torch.cuda.set_sync_debug_mode("warn")
        try:
            CALLS[name](bitsieve, *inputs)
        finally:
            torch.cuda.set_sync_debug_mode("default")
    waits = sum("called a synchronizing" in str(warning.message) for warning in caught)
    assert waits == (name in WAITING)


def test_the_count_is_right_behind_a_long_queue(bitsieve):
    x, mask = randn(LARGE), random_mask(LARGE)
    torch.cuda._sleep(10**8)  # outlasts the polling
    assert_same(bitsieve.masked_select(x, mask), x[mask])


def test_launch_cache_tells_alignments_sizes_and_strides_apart(bitsieve):
    x, mask, index = randn(140_000), random_mask(140_000), randint(0, 1, 140_000)
    for n in (65_536, 65_537, 4096, 1, 17):
        for start, step in ((0, 1), (1, 1), (4, 1), (0, 2), (0, 1)):
            a, m, i = (t[start::step][:n] for t in (x, mask, index))
            assert_same(bitsieve.masked_select(a, m), a[m])
            assert_same(bitsieve.masked_scatter(a, m, a), a.masked_scatter(m, a))
            assert_same(bitsieve.gather(a, 0, i + n - 1), a.gather(0, i + n - 1))


def test_threads_on_side_streams_get_their_own_counts(bitsieve):
    def work(n):
        with torch.cuda.stream(torch.cuda.Stream()):
            for _ in range(50):
                x, mask = randn(n), random_mask(n)
                assert_same(bitsieve.masked_select(x, mask), x[mask])

    with ThreadPoolExecutor(4) as pool:
        list(pool.map(work, [SMALL, LARGE, 300_001, 3_000_001]))


@pytest.mark.parametrize(
    ("call", "message"),
    [
        ("b.gather(ones(2, 3), 1, ones(2, 3).long() << 32)", "index out of bounds"),
        ("b.gather(ones(200, 4096), 1, -ones(200, 4096).int())", "index out of bounds"),
        ("b.gather(ones(1, 64), 0, ones(5, 1).long().expand(5, 64))", "index out of bounds"),
        ("b.gather(ones(9000, 999), 0, ones(900, 999).int() * 9000)", "index out of bounds"),
        ("b.masked_scatter(ones(2, 2), ones(1, 2).bool(), ones(2))", "source must have"),
        ("b.masked_scatter(ones(5000, 2), ones(5000, 1).bool(), ones(9999))", "source must have"),
    ],
)
def test_device_side_assertions(call, message):
    script = f"""
import torch
from kernels import get_kernel
b = get_kernel("bitsieve/bitsieve", version=1)
ones = lambda *shape: torch.ones(shape, device="cuda")
{call}
torch.cuda.synchronize()
"""
    done = run_python("-c", script)
    assert done.returncode != 0
    assert message in done.stdout + done.stderr


@pytest.mark.parametrize(
    ("mask_shape", "limit"), [((4096, 4096), 2**22 + 2**20), ((4096, 1), 2**20)]
)
def test_scratch_memory(bitsieve, mask_shape, limit):
    x, mask = randn(4096, 4096).t(), random_mask(*mask_shape)
    for call in (bitsieve.masked_select, lambda x, mask: bitsieve.masked_scatter(x, mask, x)):
        torch.cuda.reset_peak_memory_stats()
        result = call(x, mask)
        assert torch.cuda.max_memory_allocated() - torch.cuda.memory_allocated() < limit
        del result


def test_index_width_follows_the_broadcast_size(bitsieve):
    x, mask = random_bits(65_536, 1, dtype=torch.int8), random_mask(1, 32_769, density=0.01)
    mask[0, -1] = True
    assert torch.equal(bitsieve.masked_select(x, mask), x.repeat_interleave(int(mask.sum())))


def test_selection_past_2_to_the_31(bitsieve):
    n = 2**31 + 100_003
    x, mask = random_bits(n, dtype=torch.int8), torch.ones(n, dtype=torch.bool, device="cuda")
    holes = [5, n - 50_000]
    mask[holes] = False
    want = torch.cat([x[:5], x[6 : holes[1]], x[holes[1] + 1 :]])
    assert torch.equal(bitsieve.masked_select(x, mask), want)
    assert torch.equal(bitsieve.masked_scatter(x, mask, want), x)
    assert bitsieve.nonzero(~mask).flatten().tolist() == holes

    rows = x[: n // 48 * 48].view(-1, 48)
    selection = bitsieve.Selection(mask[: len(rows)])
    assert torch.equal(selection.take(rows), torch.cat([rows[:5], rows[6:]]))

    values, count = bitsieve.masked_select_static(x[:9], mask[:9], size=n, fill_value=3)
    assert count == 8 and torch.equal(values[:8], want[:8]) and bool((values[8:] == 3).all())


def test_gather_and_compaction_past_2_to_the_31(bitsieve):
    rows, columns = 2**18 + 3, 8192
    x = random_bits(rows, columns, dtype=torch.int8)
    order = torch.randperm(columns, device="cuda")
    gathered = bitsieve.gather(x, 1, order.expand(rows, -1))
    assert torch.equal(gathered[-9:], x[-9:, order])
    gathered = bitsieve.gather(x, 0, (order * 0 + rows - 1).expand(rows, -1))
    assert torch.equal(gathered[-9:], x[-1].expand(9, -1))
    yi, flags = order.short().expand(rows, -1), random_mask(1, columns)
    values, indices = bitsieve.compaction(x, yi, flags)
    assert_same((values[-9:], indices[-9:]), bitsieve.compaction_torch(x[-9:], yi[-9:], flags))


@pytest.mark.parametrize("dtype", [torch.int8, torch.bfloat16, torch.float32, torch.int64])
def test_random_sizes_and_densities(bitsieve, dtype):
    for _ in range(60):
        n, run = int(2 ** (8 + 15 * torch.rand(()))), int(2 ** (14 * torch.rand(()) ** 3))
        mask = random_mask(n // run + 1, density=float(torch.rand(())) ** 3).repeat_interleave(run)[
            :n
        ]
        x, source = (randint(-100, 100, n).to(dtype) for _ in range(2))
        assert_same(bitsieve.masked_select(x, mask), x[mask])
        assert_same(bitsieve.masked_scatter(x, mask, source), x.masked_scatter(mask, source))
        assert_same(bitsieve.nonzero(mask), mask.nonzero())


@pytest.mark.parametrize(("size", "lines"), [(100, 64), (200_000, 64), (100, 1)])
def test_deterministic_gather_gradient_repeats_its_bits(bitsieve, size, lines):
    x, grad = randn(size, 64).requires_grad_(), randn(9001, 64)
    index = randint(0, 100, 9001, lines).expand_as(grad)
    torch.use_deterministic_algorithms(True)
    try:
        runs = [torch.autograd.grad(bitsieve.gather(x, 0, index), x, grad)[0] for _ in range(3)]
    finally:
        torch.use_deterministic_algorithms(False)
    assert_same(runs[1:], runs[:2])
    exact = torch.zeros_like(x, dtype=torch.float64).scatter_add(0, index, grad.double())
    torch.testing.assert_close(runs[0].double(), exact, rtol=0, atol=1e-4)


@pytest.mark.parametrize(("shape", "dim"), [((2049, 4099), 1), ((9001, 1003), 0)])
def test_gather_gradient_when_every_sm_adds_at_once(bitsieve, shape, dim):
    x, index = randn(*shape), randint(0, shape[dim], *shape)
    assert_same(*(gradients(lambda x, b=b: b.gather(x, dim, index), x) for b in (bitsieve, torch)))
