"""Compiles every kernel for one target, with no GPU: python -m tests.compile_kernels cuda 90."""

import importlib
import pkgutil
import re
import sys

import torch
import triton
from kernels import get_kernel
from triton.backends.compiler import GPUTarget
from triton.compiler import ASTSource, make_backend
from triton.runtime.jit import create_function_from_signature

VECTORISED = {
    *("_take_elements", "_take_rows", "_put", "_gather_staged", "_gather_rows"),
    *("_route", "_dispatch", "_combine", "_dots", "_sort_tokens"),
}


def compile_instead_of_launching(bitsieve, target):
    """Return the dict that will collect the compiled kernels, by their launchers."""
    backend, compiled = make_backend(target), {}

    def compile_only(kernel, programs, arguments, constants=(), warps=4):
        function, keywords = kernel.function, {"num_warps": warps, **kernel.options}
        bind = create_function_from_signature(function.signature, function.params, backend)
        bound = bind(*arguments, *constants, **keywords)
        options, *source = function._pack_args(backend, keywords, *bound)
        binary = triton.compile(ASTSource(function, *source), target, options.__dict__)
        compiled.setdefault(kernel, []).append(binary)

    bitsieve._triton.launch.Kernel.launch = compile_only
    bitsieve._triton.selection.mailbox.Mailbox.collect = lambda *_: 16
    bitsieve._dispatch.INTERPRETED = True  # sends CPU tensors to the launchers
    return compiled


def reach_every_kernel(bitsieve):
    x, mask = torch.ones(40, 2048, dtype=torch.bfloat16), torch.ones(40, 2048, dtype=torch.bool)
    index = torch.zeros(40, 2048, dtype=torch.int64)
    bitsieve.masked_select(x, mask)
    bitsieve.masked_select_static(x, mask)
    bitsieve.masked_select(x, mask[:, :1])
    bitsieve.masked_select_static(x.t(), mask[0, :, None])
    bitsieve.nonzero_static(x, size=9)
    bitsieve.masked_select(x[0], mask[0])
    bitsieve.masked_scatter(x[0], mask[0], x)
    bitsieve.nonzero(x[:2])
    bitsieve.masked_scatter(x, mask, x)
    bitsieve.unpack_bits(bitsieve.pack_bits(mask), 50)
    bitsieve.compaction(x[:, :6], index[:, :6], index)
    bitsieve._triton.compaction.spread(x, index, mask)
    bitsieve.gather(x.float().repeat(4, 1), 1, index.repeat(4, 1))
    bitsieve.gather(x, 0, index, fill_value=0)
    bitsieve.gather(x[:1].expand(9000, -1), 0, index.repeat(20, 1))
    rows = index[:, :1].expand(-1, 1000)
    bitsieve.gather(x, 0, rows)
    bitsieve.gather(x.repeat(300, 1), 0, rows[:1].expand(9000, -1))
    for single in (index[:1, :1], rows[:1]):  # Triton makes a constant of each 1
        bitsieve.gather(x[:1], 0, single)
    for deterministic in (True, False):
        torch.use_deterministic_algorithms(deterministic)
        for at in (index, index[:1], index[:2, :1], rows):
            values = x[: len(at), : at.shape[1]].contiguous()
            bitsieve._triton.gather.backward.scatter_add(values, 0, at, x.shape)
    many = x[:1].expand(1024, -1)
    bitsieve._triton.gather.backward.scatter_add(many, 1, index[:1].expand_as(many), many.shape)


def reach_every_moe_kernel(bitsieve):
    moe, kernels = bitsieve.moe, bitsieve._triton.moe
    logits, x = torch.ones(40, 96, dtype=torch.bfloat16), torch.ones(40, 1000, dtype=torch.bfloat16)
    weights, ids = moe.route(logits, 6)
    moe.route(logits[:1, :1], 1, renormalize=False)
    moe.route(logits, 6, num_groups=3, top_groups=2)
    moe.route(logits.float(), 6, score="sigmoid", bias=logits[0], num_groups=8, top_groups=4)
    for softmax in (False, True):
        kernels.route.route_gradient(weights, logits, ids, softmax, softmax, 1.0)
    moe.plan(ids[:1, :1], 1)
    moe.plan(ids.repeat(10, 1).long(), 96, align=16, capacity=9)
    moe.plan(ids.repeat(1000, 1), 256)
    moe.plan(ids.repeat(10, 1), 8, expert_map=ids[0])
    moe.align_block_size(ids, 16, 96)
    moe.align_block_size(ids[:1, :1], 1, 1, ids[0, :1])
    plan = moe.plan(ids, 96)
    y, links = moe.dispatch(x, plan), (plan.slot_to_row, plan.row_to_slot)
    moe.combine(y, plan, weights)
    kernels.move.dispatch(x, weights, *links)
    kernels.move.dots(x, y, *links)
    kernels.few.sort_tokens(x.repeat(1, 2), ids, 96)
    column, one = x[:1, :1].double().clone(), moe.plan(ids[:1, :1], 1)
    moe.combine(moe.dispatch(column, one), one)
    kernels.few.sort_tokens(column, ids[:1, :1], 1)
    kernels.move.dots(column, column, one.slot_to_row, one.row_to_slot)


def all_kernels(bitsieve):
    package = bitsieve._triton
    for module in pkgutil.walk_packages(package.__path__, f"{package.__name__}."):
        members = vars(importlib.import_module(module.name)).values()
        yield from (x for x in members if isinstance(x, package.launch.Kernel))


if __name__ == "__main__":
    vendor, arch = sys.argv[1:]
    target = GPUTarget(vendor, int(arch), 32) if vendor == "cuda" else GPUTarget(vendor, arch, 64)
    bitsieve = get_kernel("bitsieve/bitsieve", version=1)
    compiled = compile_instead_of_launching(bitsieve, target)
    reach_every_kernel(bitsieve)
    reach_every_moe_kernel(bitsieve)
    missed = [k.function.fn.__name__ for k in all_kernels(bitsieve) if k not in compiled]
    assert not missed, f"never compiled: {missed}"
    if vendor == "cuda":
        # A misplaced compiler hint costs these a factor of three, with every result still right.
        for kernel, binaries in compiled.items():
            name = kernel.function.fn.__name__
            if name in VECTORISED:
                assert re.search(r"ld\.global\S*\.v4", binaries[0].asm["ptx"]), f"{name} is scalar"
    print(f"compiled {len(compiled)} kernels")
