"""Runs the launcher and Triton's front end on a stand-in driver: python -m tests.count_variants.

Every launch is made twice, through our table and through Triton, and both must hand the same
variant the same arguments. Prints how many variants each function needs for 1,000 sizes.
"""

import json
import random
from types import SimpleNamespace

import torch
import triton
from kernels import get_kernel
from triton.backends.compiler import GPUTarget

from . import workload

runs, used = [], set()


class StandInLauncher:
    """Has both ways in of Triton 3.6's launcher, and records what they would launch."""

    global_scratch_size = profile_scratch_size = 0
    launch_cooperative_grid = launch_pdl = False

    def __call__(self, *arguments):
        runs.append(arguments)

    def launch(self, *arguments):
        assert arguments[5:9] == (False, False, None, None)
        self(*arguments[:5], *arguments[9:])


def compile_nothing(*_, **__):
    return SimpleNamespace(
        run=StandInLauncher(),
        function=object(),
        packed_metadata=object(),
        launch_metadata=lambda *_: None,
    )


def both_ways(launch, tensors, proceed):
    proceed()
    kernel, arguments = launch.kernel, launch.arguments
    kernel.function[(launch.programs,)](*arguments, **launch.options)
    ours, tritons = (
        [x.data_ptr() if isinstance(x, torch.Tensor) else x for x in (*run[:6], *run[9:])]
        for run in runs
    )
    assert ours == tritons, f"{kernel.name} ran the wrong variant"
    used.add(ours[4])
    runs.clear()


def empty(*shape, dtype=torch.float32):
    return torch.empty(shape, dtype=dtype)  # never touched, so any size is cheap


def sweeps(b):
    """Each takes a number of elements, rows or tokens."""

    def flags(*shape):
        return empty(*shape, dtype=torch.bool)

    def ids(n):
        return empty(n, 8, dtype=torch.int32)

    def move(n):
        plan = b.moe.Plan(None, None, ids(n).view(-1), ids(n))
        b.moe.combine(b.moe.dispatch(empty(n, 64), plan), plan, empty(n, 8))

    def infer(n):
        layer = SimpleNamespace(has_gate=False, has_bias=False, is_transposed=False)
        layer.up_proj = layer.down_proj = empty(128, 16, 16, dtype=torch.half)
        layer.act_fn = lambda rows: rows
        with torch.no_grad():
            b.moe.experts_forward(layer, empty(n, 16, dtype=torch.half), ids(n), empty(n, 8))

    return {
        "masked_select": lambda n: b.masked_select(empty(n), flags(n)),
        "masked_select_static": lambda n: b.masked_select_static(empty(n), flags(n)),
        "masked_scatter": lambda n: b.masked_scatter(empty(n), flags(n), empty(n)),
        "nonzero": lambda n: b.nonzero(flags(n)),
        "Selection.take": lambda n: b.Selection(flags(n)).take(empty(n, 64), size=n),
        "Selection.compact": lambda n: b.Selection(flags(8, n)).compact(empty(8, n, 64)),
        "pack_bits, unpack_bits": lambda n: b.unpack_bits(b.pack_bits(flags(n)), n),
        "compaction": lambda n: b.compaction(empty(n, 8), ids(n), ids(n)),
        "gather": lambda n: b.gather(empty(n, 64), 1, ids(n)),
        "index_select": lambda n: b.index_select(empty(1000, 64), 0, ids(n)[:, 0]),
        "index_add": lambda n: b.index_add(empty(1000, 64), 0, ids(n)[:, 0], empty(n, 64)),
        "Edges.aggregate": lambda n: b.Edges(*ids(n).t()[:2], 1000).aggregate(
            empty(1000, 64), empty(n)
        ),
        "topk": lambda n: b.topk(empty(4, n + 7), 8),
        "moe.route": lambda n: b.moe.route(empty(n, 128), 8),
        "moe.plan": lambda n: b.moe.plan(ids(n), 128),
        "moe.align_block_size": lambda n: b.moe.align_block_size(ids(n), 64, 128),
        "moe.dispatch, moe.combine": move,
        "moe.experts_forward": infer,
    }


def try_what_triton_tells_apart(bitsieve):
    """Alignments, sizes and strides of 1 and of 16, and integers past 32 bits."""
    x, mask, index = (empty(140_000, dtype=t) for t in (torch.half, torch.bool, torch.int32))
    for n in (65_536, 65_537, 4096, 1, 17):
        for start, step in ((0, 1), (1, 1), (8, 1), (16, 1), (0, 2), (0, 1)):
            a, m, i = (t[start::step][:n] for t in (x, mask, index))
            bitsieve.masked_scatter(a, m, a)
            bitsieve.gather(a, 0, i)
    for n in (2**31 - 16, 2**31, 2**32, 2**31 - 16):
        bitsieve.gather(x[:1].expand(n), 0, index)
    for columns in (2048, 2047):
        workload.run(bitsieve, columns=columns)


def stand_in_for_the_gpu():
    driver = SimpleNamespace(
        get_current_device=lambda: 0,
        get_current_stream=lambda _: 7,
        get_current_target=lambda: GPUTarget("cuda", 90, 32),
    )
    triton.runtime.driver.set_active(driver)
    triton.compiler.compile, torch._C._cuda_getCurrentRawStream = compile_nothing, lambda _: 7


if __name__ == "__main__":
    stand_in_for_the_gpu()
    bitsieve = get_kernel("bitsieve/bitsieve", version=1)
    workload.pretend_the_cpu_is_a_gpu(bitsieve, count=1)

    rng, counts = random.Random(0), {}
    sizes = {*range(1, 101)}
    while len(sizes) < 1000:
        sizes.add(int(2 ** rng.uniform(0, 20)))
    with bitsieve._runtime.launch.watching(both_ways):
        for name, call in sweeps(bitsieve).items():
            used.clear()
            for size in sizes:
                call(size)
            counts[name] = len(used)
        try_what_triton_tells_apart(bitsieve)
    print(json.dumps(counts))
