"""What the interpreter cannot show: launches, assertions, races and memory."""

import pytest
import torch

from .calls import operands
from .helpers import (
    LARGE,
    assert_same,
    deterministic,
    gradients,
    randint,
    randn,
    random_mask,
    run_python,
)

pytestmark = pytest.mark.gpu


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


@pytest.mark.parametrize(
    ("call", "message"),
    [
        ("b.gather(ones(2, 3), 1, ones(2, 3).long() << 32)", "index out of bounds"),
        ("b.gather(ones(200, 4096), 1, -ones(200, 4096).int())", "index out of bounds"),
        ("b.gather(ones(1, 64), 0, ones(5, 1).long().expand(5, 64))", "index out of bounds"),
        ("b.gather(ones(9000, 999), 0, ones(900, 999).int() * 9000)", "index out of bounds"),
        ("b.gather(ones(4096, 40000), 0, -ones(4096, 40000).int())", "index out of bounds"),
        ("b.index_select(ones(9, 5), 1, ones(999).int() * 5)", "index out of bounds"),
        ("b.index_add(ones(3, 64), 0, ones(5).long() << 32, ones(5, 64))", "index out of bounds"),
        ("b.index_add_(ones(3, 2), 0, -ones(5).int(), ones(5, 2))", "index out of bounds"),
        ("b.scatter_add(ones(2, 1).half(), 1, ones(2, 3).long(), ones(2, 3).half())", "of bounds"),
        ("b.Index.from_offsets(ones(3).long().cumsum(0), 2)", "offsets must never fall"),
        ("b.Index.from_offsets(ones(999).int().cumsum(0) % 512, 999)", "offsets must never fall"),
        # The driver drops the message if it is loading the sort's next kernel when one fails.
        ("b.torch_scatter.scatter_max(ones(9000), ones(9000).int(), dim_size=1)", "side assert"),
        ("b.torch_scatter.scatter_softmax(ones(2, 3), -ones(2, 3).int(), 1, 2)", "out of bounds"),
        ("b.masked_scatter(ones(2, 2), ones(1, 2).bool(), ones(2))", "source must have"),
        ("b.masked_scatter(ones(5000, 2), ones(5000, 1).bool(), ones(9999))", "source must have"),
        ("b.Selection(ones(3).bool()).put_(ones(2, 3), ones(2, 2), dim=1)", "source must have"),
        (
            "torch.compile(torch.index_add, backend=b.backend, options={'bitsieve.always': True})"
            "(ones(3, 8), 0, -ones(5).long(), ones(5, 8))",
            "index out of bounds",
        ),
        ("b.accelerate(always=True); ones(3, 8)[ones(2).int() * -4]", "gather: index out of"),
        (
            "b.accelerate(always=True); ones(3).index_put_((ones(2).int() * 3,), ones(2), True)",
            "index out of bounds",
        ),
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
    assert "could not build" not in done.stderr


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


@pytest.mark.parametrize("size", [1000, 1_000_000])
def test_the_scratch_of_a_row_sum_does_not_grow_with_the_data(bitsieve, size):
    index = randint(0, size, 50_000)
    for width in (64, 2048):
        x, source = (randn(rows, width, dtype=torch.bfloat16) for rows in (size, len(index)))
        torch.cuda.reset_peak_memory_stats()
        bitsieve.index_add_(x, 0, index, source)
        scratch = torch.cuda.max_memory_allocated() - torch.cuda.memory_allocated()
        assert scratch < 64 * len(index) + 9 * 2**20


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
    with deterministic():
        runs = [torch.autograd.grad(bitsieve.gather(x, 0, index), x, grad)[0] for _ in range(3)]
    assert_same(runs[1:], runs[:2])
    exact = torch.zeros_like(x, dtype=torch.float64).scatter_add(0, index, grad.double())
    torch.testing.assert_close(runs[0].double(), exact, rtol=0, atol=1e-4)


@pytest.mark.parametrize(("shape", "dim"), [((2049, 4099), 1), ((9001, 1003), 0)])
def test_gather_gradient_when_every_sm_adds_at_once(bitsieve, shape, dim):
    x, index = randn(*shape), randint(0, shape[dim], *shape)
    assert_same(*(gradients(lambda x, b=b: b.gather(x, dim, index), x) for b in (bitsieve, torch)))
