"""At any size, a cached path must launch just what a call that is prepared afresh would.

No kernel runs, so each function can be walked to both sides of every threshold that it has.
"""

import random
from operator import attrgetter

import pytest
import torch

from ..helpers import DEVICE, deterministic

MOST = 1 << 21


def empty(*shape, dtype=torch.float32):
    return torch.empty(shape, dtype=dtype, device=DEVICE)


def flags(*shape):
    return empty(*shape, dtype=torch.bool)


def ids(*shape):
    return empty(*shape, dtype=torch.int32)


def with_backward(function, x):
    result = function(x.requires_grad_())
    torch.autograd.grad(result, x, result.detach())


def in_fixed_point(b, n):
    with deterministic():
        b.scatter_add(empty(3, 50), 1, ids(3, n // 16), empty(3, n // 16))


def move(b, n):
    plan = b.moe.plan(ids(n // 8, 2), 16, align=4, capacity=n // 20)
    with_backward(lambda x: b.moe.combine(b.moe.dispatch(x, plan), plan), empty(n // 8, 8))


def by_index(b, n):
    index = b.Index(ids(n), n // 7)
    with_backward(lambda x: index.reduce(index.take(x)), empty(n // 7, 2))


def by_offsets(b, n):
    with_backward(b.Index.from_offsets(ids(n // 9 + 1), n).softmax, empty(n, 2))


def along_edges(b, n):
    edges, x = b.Edges(ids(n), ids(n), n // 7), empty(1, 2, 64).expand(n // 7, -1, -1)
    edges.aggregate(x, edges.dot(x, x))


# Each takes the package and a size: of entries, targets, rows, tokens or a sequence.
FUNCTIONS = {
    "gather": lambda b, n: with_backward(lambda x: b.gather(x, 1, ids(n, 2)), empty(n, 3)),
    "gather along a sequence": lambda b, n: b.gather(empty(2, n, 3), 1, ids(2, n // 2, 3)),
    "gather from long lines": lambda b, n: b.gather(empty(4, n), 1, ids(4, n)),
    "index_select": lambda b, n: b.index_select(empty(n // 50 + 1, 16), 0, ids(n // 4)),
    "index_select of columns": lambda b, n: b.index_select(empty(5, n), 1, ids(n)),
    "index_add_": lambda b, n: b.index_add_(empty(100, 32), 0, ids(n), empty(1, 32).expand(n, -1)),
    "index_add_ into many": lambda b, n: b.index_add_(
        empty(n + 1, 32), 0, ids(300), empty(300, 32)
    ),
    "scatter_add in fixed point": in_fixed_point,
    "Index": by_index,
    "Index from offsets": by_offsets,
    "Edges": along_edges,
    "masked_select": lambda b, n: with_backward(lambda x: b.masked_select(x, flags(n)), empty(n)),
    "masked_select_static": lambda b, n: b.masked_select_static(empty(n), flags(n), size=n // 3),
    "masked_scatter, transposed": lambda b, n: b.masked_scatter(
        empty(n // 40, 40).t(), flags(n // 40, 40).t(), empty(n)
    ),
    "nonzero": lambda b, n: b.nonzero(flags(3, n)),
    "compact": lambda b, n: b.Selection(flags(2, n)).compact(empty(2, n, 2), side="right"),
    "bits": lambda b, n: b.unpack_bits(b.pack_bits(flags(2, n)), n),
    "compaction": lambda b, n: b.compaction(empty(n, 3), ids(n, 3), ids(n)),
    "topk": lambda b, n: b.topk(empty(2, n + 9), 9),
    "topk of a share": lambda b, n: b.topk(empty(2, n), n // 50, bitmask=flags(2, n)),
    "topk across lines": lambda b, n: b.topk(empty(40, n // 32), 5, dim=0),
    "route": lambda b, n: with_backward(lambda x: b.moe.route(x, 2)[0], empty(n // 8, 16)),
    "move": move,
    "align_block_size": lambda b, n: b.moe.align_block_size(ids(n, 2), 16, 64),
}


@pytest.fixture
def launched(bitsieve, monkeypatch, small_gpu):
    """`launched(function, n)` lists the launches of a call. `afresh`, it bypasses the cache."""
    runtime = bitsieve._runtime

    def read(mailbox):
        mailbox._cell.value = 1
        return 1

    # No kernel writes a count to a mailbox, or an index for the host to check.
    monkeypatch.setattr(runtime.mailbox.Mailbox, "read", read)
    monkeypatch.setattr(runtime.mailbox, "borrow_unless_scarce", lambda _: None)
    for launchers in (
        "indexing.gather",
        "indexing.offsets",
        "indexing.scatter_add",
        "selection.put",
        "selection.small",
    ):
        monkeypatch.setattr(attrgetter(launchers)(bitsieve._triton), "INTERPRETED", False)

    def launches_of(function, n, afresh=False):
        launches = []

        def record(launch, tensors, proceed):
            layouts = [x if x is None else (x.dtype, x.shape) for x in tensors]
            scalars = launch.arguments[len(tensors) :]
            grid = launch.programs, launch.options
            launches.append((launch.kernel.name, launch.bound.constants, grid, layouts, scalars))

        with monkeypatch.context() as patch, runtime.launch.watching(record):
            if afresh:
                patch.setattr(runtime.calls, "recall", lambda _: None)
                patch.setattr(runtime.calls, "are_plain", lambda _: False)
            function(bitsieve, n)
        return launches

    return launches_of


@pytest.mark.parametrize("name", FUNCTIONS)
def test_a_walk_across_every_threshold(bitsieve, launched, name):
    def path_at(n):
        """The kernels and their constants, which change at a threshold."""
        launches = launched(FUNCTIONS[name], n)
        assert launches == launched(FUNCTIONS[name], n, afresh=True), n
        return [launch[:2] for launch in launches]

    def bisect(low, high):
        """Sizes are multiples of 320 here, or a vector's width would change at every step."""
        if high - low > 1 and paths[low] != paths[high]:
            middle = (low + high) // 2
            paths[middle] = path_at(320 * middle)
            bisect(low, middle)
            bisect(middle, high)

    paths = {steps: path_at(320 * steps) for steps in (0, MOST // 320)}
    bisect(*paths)
    edges = [2**power + offset for power in range(MOST.bit_length()) for offset in (-1, 0, 1)]
    for n in random.Random(name).sample(edges, len(edges)):
        path_at(n)
    assert paths[0] != paths[MOST // 320]


@pytest.mark.parametrize("name", FUNCTIONS)
def test_new_sizes_are_not_prepared(bitsieve, launched, name):
    sizes = random.Random(0).sample(range(40_000, 48_000), 200)
    for n in sizes:
        launched(FUNCTIONS[name], n)
    assert 0 < bitsieve._runtime.cache._paths_made <= 25
