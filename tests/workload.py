"""Calls that reach every kernel. `make sanitize` runs them on a GPU, at even and odd sizes."""

import importlib
import pkgutil

import torch
from kernels import get_kernel

from .helpers import deterministic


def operators(bitsieve):
    return getattr(torch.ops, bitsieve._ops.add_op_namespace_prefix("").rstrip(":"))


def select(bitsieve, x, index):
    mask = x > 0
    for flags in (mask, x > 2):  # dense and sparse
        bitsieve.masked_select(x, flags)
    bitsieve.masked_select_static(x, mask)
    bitsieve.masked_select(x, mask[:, :1])
    bitsieve.masked_select_static(x.t(), mask[0, :, None])
    bitsieve.nonzero_static(x, size=9)
    bitsieve.masked_select_static(x[0], mask[0])
    bitsieve.masked_scatter(x[0], mask[0], x)
    bitsieve.nonzero_static(x[:2], size=9)
    bitsieve.masked_scatter(x, mask, x)
    bitsieve.Selection(mask).indices()
    bitsieve.nonzero(x)
    bitsieve.nonzero_static(x.t(), size=x.numel())
    bitsieve.masked_select(x[:, :1040], mask[:, :1040])
    bitsieve.masked_select(x.view(-1)[3:], mask.view(-1)[3:])
    bitsieve.masked_select(x.t(), mask.t())
    bitsieve.masked_scatter(x.t(), mask.t(), x)
    bitsieve.masked_scatter_(x.clone(), mask[:, :1], x)
    bitsieve.masked_scatter_(x.clone().t(), mask.t(), x)
    columns, rows = bitsieve.Selection(mask[0]), bitsieve.Selection(mask[:, :9])
    columns.put_(x.clone(), columns.take(x, dim=1), dim=1)
    _ = rows.counts, rows.offsets
    rows.compact(x[:, :9].cdouble(), fill_value=1j)
    put, bits = operators(bitsieve).put, rows._form._bits
    for side in ("left", "right"):
        for data in (x[:, :9], x[:, :360].unflatten(1, (9, 40))):
            packed = rows.compact(data, size=4, side=side)
            put(None, packed, bits, data[0, 0].numel(), data.shape, False, (len(x),), side)
    wide, few = x[:1].expand(9000, -1), x[:5].flatten()[:9000] > 2.5  # These are searched.
    bitsieve.Selection(few).take(wide)
    bitsieve.masked_select(wide, few[:, None])
    bitsieve.masked_select(wide, mask[:1].repeat(9000, 1))
    bitsieve.nonzero_static(few[:, None].expand_as(wide), size=9)
    bitsieve.unpack_bits(bitsieve.pack_bits(mask), 50)
    bitsieve.compaction(x[:, :6], index[:, :6], index)
    operators(bitsieve).spread(x, index, mask)


def gather(bitsieve, x, index):
    scatter_add = operators(bitsieve).scatter_add
    longest = x[:1].float().repeat(1, 8).expand(128, -1)  # of the lines that are staged
    bitsieve.gather(longest, 1, index[:1].repeat(128, 2))
    bitsieve.gather(x.float().repeat(4, 1), 1, index.repeat(4, 1))
    bitsieve.gather(x, 0, index - 1, fill_value=0)
    bitsieve.gather(x[:1].expand(9000, -1), 0, index.repeat(20, 1))
    apart = x.new_empty(2048, 70 * x.shape[1])[:, : 4 * x.shape[1]].fill_(1)  # on many pages
    bitsieve.gather(apart, 0, index[:1].repeat(2048, 4))
    bitsieve.index_select(x[:, :50], 1, index[0])
    rows = index[:, :1].expand(-1, 1000)
    bitsieve.gather(x, 0, rows)
    bitsieve.gather(x.repeat(300, 1), 0, rows[:1].expand(9000, -1))
    for single in (index[:1, :1] * 0, (rows[:1, :1] * 0).expand(1, 1000)):  # each 1 is a constant
        bitsieve.gather(x[:1], 0, single)
    for mode in (True, False):
        for at in (index, index[:1], index[:2, :1], rows):
            with deterministic(mode):
                scatter_add(x[: len(at), : at.shape[1]].contiguous(), 0, at, x.shape)
    many = x[:1].expand(1024, -1)
    scatter_add(many, 1, index[:1].repeat(1024, 1), many.shape)


def add(bitsieve, x, index):
    ids, narrow = index[0], x.t()[:, :3]
    for data in (x.t().contiguous(), narrow, narrow.float(), narrow.to(torch.int8)):
        table = data[: len(x)].clone()
        bitsieve.index_add(table, 0, ids, data, alpha=2)
        bitsieve.index_add_(table, 0, ids[:1], data[:1])
    with deterministic():
        bitsieve.scatter_add_(x.clone(), 1, index, x)
    bitsieve.index_add_(x.clone(), 1, ids[:9], x[:, :9])
    bitsieve.scatter_add(x.float(), 1, index[:, :9], x.float())
    bitsieve.index_add(x[:1, :1], 0, ids[:1] * 0, x[:1, :1])
    bitsieve.Index(index[:3], 5000)  # Its table of counts is scanned.
    skewed = index[:3] * (index[:3] > 30) - (index[:3] == 1).long()
    source = x[:3, :, None].expand(-1, -1, 5)
    for op, size in (("sum", 1), ("mean", 40), ("amax", 2**20)):  # the last takes two passes
        bitsieve.Index(skewed, size).reduce(source, op)
    # The layout of these rows holds a constant among its numbers.
    bitsieve.Index(index[:3, :50], 40).reduce(x[:3, :50], "amin")


def segments(bitsieve, x, index):
    ids, scores = index[0], x.t()[:, :8].contiguous()
    offsets = torch.tensor([1, 1, 900, len(ids) - 3], device=x.device)
    for groups in (bitsieve.Index(ids, 39), bitsieve.Index.from_offsets(offsets, len(ids))):
        groups.argmax(groups.softmax(scores))
    groups.take(groups.reduce(scores[:, :3]))
    bitsieve.torch_scatter.scatter_min(x.t().contiguous(), ids, 0, dim_size=len(x))


def pass_messages(bitsieve, x, index):
    nodes, count = x[:, :256].unflatten(1, (4, 64)), x.shape[1]
    edges = bitsieve.Edges(index[0] - 1, index[1] * (index[1] > 20), len(x))
    weights = edges.dot(nodes, nodes).requires_grad_()
    torch.autograd.grad(edges.aggregate(nodes, weights[:, 0], "amax"), weights, nodes)
    edges.aggregate(nodes[:, :, :4], weights.float())
    edges.aggregate(x[:, :3].float(), x[:1].t().expand(count, 3).float(), "mean")
    many = nodes[:1].expand(90_000, -1, -1)  # These go in panels.
    bitsieve.Edges(index[0], index[1], (len(many), len(x))).dot(many, nodes)
    ends = index[:2].repeat(1, 65)  # These have their weights sorted.
    bitsieve.Edges(*ends, len(x)).aggregate(nodes, x[0].repeat(65))
    one = bitsieve.Edges(index[0, :1] * 0, index[0, :1] * 0, 1)  # Each 1 is a constant.
    one.aggregate(x[0, :1], one.dot(x[:1, :1], x[:1, :1]))


def rank(bitsieve, x, index):
    lines = x.view(1, -1).expand(2, -1)  # No program holds one of these.
    bitsieve.topk(lines, 9, bitmask=bitsieve.pack_bits(lines > 0))
    bitsieve.topk(lines, 5000, largest=False)
    bitsieve.topk(x.float(), 300)
    bitsieve.topk(x.double(), 3, dim=0)
    bitsieve.topk(index[:1, :1], 1)


def route(bitsieve, x, index):
    moe, ops = bitsieve.moe, operators(bitsieve)
    logits, x = x[:, :96].clone(), x[:, : x.shape[1] - 1048].clone()
    moe.route(logits.repeat(30, 1), 6)
    weights, ids = moe.route(logits, 6)
    moe.route(logits[:1, :1], 1, renormalize=False)
    moe.route(logits, 6, num_groups=3, top_groups=2)
    moe.route(logits.float(), 6, score="sigmoid", bias=logits[0], num_groups=8, top_groups=4)
    moe.route(logits.double(), 6, score="sqrt_softplus", bias=logits[0], num_groups=3)
    ops.moe_route_gradient(weights, logits, ids, False, True, 1.0, "sqrt_softplus")
    for softmax in (False, True):
        ops.moe_route_gradient(weights, logits, ids, softmax, softmax, 1.0)
    moe.plan(ids[:1, :1].to(torch.uint32), 1)
    moe.plan(ids.repeat(10, 1).long(), 96, align=16, capacity=9)
    moe.plan(ids.repeat(1000, 1), 256)
    moe.plan(ids.repeat(10, 1), 8, expert_map=ids[0])
    moe.align_block_size(ids, 16, 96)
    moe.align_block_size(ids[:1, :1], 1, 1, ids[0, :1])
    plan = moe.plan(ids, 80)
    y, links = moe.dispatch(x, plan), (plan.slot_to_row, plan.row_to_slot)
    moe.combine(y, plan, weights)
    ops.moe_dispatch(x, weights, *links)
    ops.moe_dots(x, y, *links)
    ops.moe_dispatch_and_dots(x, y, weights, *links)
    column, one = x[:1, :1].double().clone(), moe.plan(ids[:1, :1], 1)
    moe.combine(moe.dispatch(column, one), one)
    ops.moe_dots(column, column, one.slot_to_row, one.row_to_slot)


def multiply(bitsieve, x, index):
    moe, ops = bitsieve.moe, operators(bitsieve)
    # The largest tile comes first, and an odd width makes the tokens and matrices ragged.
    even, x, ids = x[:, :1024], x[:, : x.shape[1] - 1792], index[:, :9] % 4 - 1
    for data, tokens in ((x, 40), (x, 10), (x, 1), (x.float(), 40), (x.float(), 1)):
        matrices, (_, *groups) = data[:32].repeat(2, 1, 1), moe.plan(ids[:tokens], 2)
        rows = ops.moe_project_rows(data[:tokens], matrices, None, *groups[:2], True, True)
        if tokens == 40:
            ops.moe_outer(data[:tokens], rows, *groups, True)
            ops.moe_project_tokens(rows, matrices[:, :16], *groups, False)
    ops.moe_project_rows(rows, matrices[:, :16], matrices[:, 0], groups[0], None, False, False)
    for many in (x[:9], x.repeat(20, 1)):
        ops.moe_outer(many, many, groups[0].new_tensor([len(many)]), None, None, False)
    ops.moe_swiglu_gradient(even, ops.moe_swiglu(even))
    scaling = x[:1, :9], *groups[1:]
    ops.moe_scaled_swiglu_gradient(even[:9], ops.moe_swiglu(even[:9], *scaling), *scaling)
    leaves = x[:1].detach().requires_grad_(), x[:32].repeat(2, 1, 1), None
    bitsieve.moe._swiglu.gated_product((*leaves, *groups, x[:1, :9]), (True,))
    ops.moe_swiglu_slots(x[:3], ids[:3], x[:3, :9], leaves[1], None, leaves[1][:, :8, :16], True)
    for is_gated in (False, True):
        ops.moe_project_slots(x[:3], matrices, None, ids[:3], x[:3, :9], True, is_gated)
    many = x[:2, None, :1].repeat(200, 1, 1)
    ops.moe_project_rows(x[:1, :1], many, None, moe.plan(ids[:1, :1], 400)[1], None, True, False)


def run(bitsieve, rows=40, columns=2048, device="cpu"):
    """Launch every kernel of the package, or fail."""
    x = torch.randn(rows, columns, dtype=torch.bfloat16, device=device)
    index = torch.randint(rows, x.shape, device=device)
    launching = bitsieve._runtime.launch
    kernels = set(_all_kernels(bitsieve._triton, launching.Kernel))
    missed = set(kernels)

    def tick_off(launch, tensors, proceed):
        missed.discard(launch.kernel)
        proceed()

    with launching.watching(tick_off):
        for family in (select, add, gather, segments, pass_messages, rank, route, multiply):
            family(bitsieve, x, index)
    assert not missed, f"never launched: {[kernel.name for kernel in missed]}"
    return kernels


def _all_kernels(package, kernel_class):
    for module in pkgutil.walk_packages(package.__path__, f"{package.__name__}."):
        members = vars(importlib.import_module(module.name)).values()
        yield from (x for x in members if isinstance(x, kernel_class))


def pretend_the_cpu_is_a_gpu(bitsieve, count):
    """Send CPU tensors to the launchers, for a caller that keeps the kernels from running."""
    bitsieve._runtime.devices.INTERPRETED = True

    def read(mailbox):
        mailbox._cell.value = count
        return count

    bitsieve._runtime.mailbox.Mailbox.read = read
    bitsieve._runtime.mailbox.fetch = lambda *_: count


if __name__ == "__main__":
    package = get_kernel("bitsieve/bitsieve", version=1)
    for shape in ((40, 2048), (41, 2047)):
        reached = run(package, *shape, device="cuda")
    torch.cuda.synchronize()
    print(f"ran {len(reached)} kernels")
