"""What each rank runs under torchrun: every function on DTensors, checked against one process."""

import datetime
import itertools

import pytest
import torch
import torch.distributed as dist
from kernels import get_kernel
from torch.distributed.device_mesh import init_device_mesh
from torch.distributed.tensor import DTensor, Partial, Replicate, Shard, distribute_tensor
from torch.distributed.tensor.debug import CommDebugMode

from ..helpers import DEVICE, ON_GPU, assert_same, randint, random_mask
from ..interpreter import spare_every_launch

WHOLE = None


def data(*shape):
    """Small integers, whose sums are exact in any order."""
    return randint(-9, 9, *shape).float()


def moved(b, x, ids, weights):
    plan = b.moe.plan(ids, 3)
    return b.moe.combine(2 * b.moe.dispatch(x, plan), plan, weights)


def rows_of(b, x, mask):
    rows = b.Selection(mask)
    return rows.compact(x, size=2, side="right", fill_value=7), rows.counts


def by_offsets(b, x, offsets):
    groups = b.Index.from_offsets(offsets, 5)
    return groups.softmax(x), groups.argmax(x)


def along_edges(b, x, senders, weights):
    edges = b.Edges(senders, senders - 1, 5)
    return edges.aggregate(x, weights), edges.senders.counts


def cases():
    """A call, its operands, and each way to split them that needs no communication.

    A way has a dim for each operand and then one for the first result. Odd sizes split unevenly.
    """
    x, other, mask, flags = data(5, 4, 3), data(5, 6, 3), random_mask(5, 4), random_mask(4)
    index, ids, table = randint(0, 4, 5, 6, 3), randint(0, 4, 6), data(5, 4)
    choices, words = randint(0, 3, 5, 4), randint(0, 2**31, 5, 3, dtype=torch.int32)
    outer = [(0,) * 4, (2,) * 4]
    by_vector = [(0, WHOLE, 0, 0), (2, WHOLE, 2, 2)]

    yield lambda b, x, i: b.gather(x, -2, i), (x, index), [(0, 0, 0), (2, 2, 2), (WHOLE, 1, 1)]
    yield lambda b, x, i: b.gather(x, 1, i, fill_value=2), (x, index[:3] - 1), [(2, 2, 2)]
    yield lambda b, x, i: b.gather(x, 1, i), (x[:1], index[:1]), [(0, 0, 0)]  # an empty shard
    yield lambda b, x, i: b.index_select(x, 1, i), (x, ids), [(2, WHOLE, 2), (WHOLE, 0, 1)]
    yield lambda b, x, i, y: b.scatter_add(x, 1, i, y), (x, index, other), outer
    yield lambda b, x, i, y: b.scatter_add_(x + 1, 1, i, y), (x, index, other), outer
    yield lambda b, x, i, y: b.index_add(x, 1, i, y, alpha=2), (x, ids, other), by_vector
    yield lambda b, x, i, y: b.index_add_(x + 1, 1, i, y), (x, ids, other), by_vector
    yield lambda b, x, i: b.Index(i, 5).take(x), (x, choices), [(1, WHOLE, 2), (2, WHOLE, 3)]
    yield lambda b, x, i: b.Index(i, 4).reduce(x), (x, choices), [(2, WHOLE, 1)]
    yield lambda b, i: b.Index(i, 4).counts, (choices,), []

    yield lambda b, x, m: b.masked_select(x, m), (table, mask), []
    yield lambda b, x, m: b.masked_select_static(x, m, size=7), (table, mask), []
    yield lambda b, x, m, y: b.masked_scatter(x, m, y), (table, mask, other), []
    yield lambda b, x, m, y: b.masked_scatter_(x + 1, m, y), (table, mask, other), []
    yield lambda b, m: (*b.nonzero(m, as_tuple=True), b.nonzero_static(m, size=3)), (mask,), []
    yield lambda b, m: ((s := b.Selection(m)).count, s.offsets, s.indices()), (mask,), []
    yield lambda b, x, m: b.Selection(m).take(x, size=9), (x, mask), [(2, WHOLE, 1)]
    yield lambda b, x, m: b.Selection(m).take(x, dim=-2), (x, flags), [(0, WHOLE, 0), (2, WHOLE, 2)]
    yield lambda b, x, m, y: b.Selection(m).put(x, y, dim=1), (x, flags, other), by_vector
    yield (
        lambda b, x, m, y: b.Selection(m).put_(x + 1, y),
        (x, mask, data(20, 3)),
        [(2, WHOLE, 1, 2)],
    )
    yield rows_of, (x, mask), [(0, 0, 0), (2, WHOLE, 2)]

    yield lambda b, v, i, w: b.compaction(v, i, w), (table, choices, words), [(0, 0, 0, 0)]
    yield lambda b, v, i, w: b.compaction(v, i, w), (table, choices, words[:1]), [(0, 0, WHOLE, 0)]
    yield lambda b, x: tuple(b.topk(x, 2, 1)), (x,), [(0, 0), (2, 2)]
    yield lambda b, x, w: b.topk(x, 2, bitmask=w).indices, (table, words), [(0, 0, 0)]
    yield lambda b, x, w: b.topk(x, 2, bitmask=w).indices, (table, words[:1]), [(0, WHOLE, 0)]
    yield lambda b, m: b.unpack_bits(b.pack_bits(m), 3), (mask,), [(0, 0)]

    yield lambda b, x, bias: b.moe.route(x, 2, bias=bias), (table, ids[:4] / 4), [(0, WHOLE, 0)]
    yield (
        lambda b, i: (*b.moe.plan(i, 3, align=2), *b.moe.align_block_size(i, 4, 3)),
        (choices,),
        [],
    )
    yield by_offsets, (table, ids[:3].sort().values), [(1, WHOLE, 1)]
    yield along_edges, (x, ids, data(6, 4)), [(1, WHOLE, 1, 1), (2, WHOLE, WHOLE, 2)]
    yield lambda b, x, i, y: b.Edges(i, i, 5).dot(x, y), (x, ids, -x), [(1, WHOLE, 1, 1)]
    yield moved, (data(5, 7), choices, table), [(1, WHOLE, WHOLE, 1)]


def placement(dim):
    return Replicate() if dim is WHOLE else Shard(dim)


def split(x, mesh, *dims):
    return distribute_tensor(x, mesh, [*map(placement, dims)], src_data_rank=None)


def outcome(call, package, operands):
    """The results, the gradients of the first, and whether the call itself communicated."""
    leaves = [x.detach().requires_grad_(x.is_floating_point()) for x in operands]
    with CommDebugMode() as watch:
        results = call(package, *leaves)
    results = results if isinstance(results, tuple) else (results,)
    grads = ()
    if (first := results[0]).requires_grad:
        wanted = [x for x in leaves if x.requires_grad]
        grads = torch.autograd.grad(first, wanted, first.detach(), materialize_grads=True)
    return [*results, *grads], watch.get_total_counts()


def check(bitsieve, call, operands, sharded):
    want, _ = outcome(call, bitsieve.reference, operands)
    got, collectives = outcome(call, bitsieve, sharded)
    assert [x.shape for x in got] == [x.shape for x in want]
    torch.testing.assert_close([x.full_tensor() for x in got], want)
    return got[0].placements, collectives


def check_carried(bitsieve, mesh):
    for call, operands, ways in cases():
        for *dims, result_dim in [[WHOLE] * (len(operands) + 1), *ways]:
            sharded = [split(x, mesh, dim) for x, dim in zip(operands, dims)]
            assert check(bitsieve, call, operands, sharded) == ((placement(result_dim),), 0)


def check_redistributed(bitsieve, mesh):
    for call, operands, _ in cases():
        for turn in range(2):
            dims = [(turn + place) % x.ndim for place, x in enumerate(operands)]
            check(bitsieve, call, operands, [split(x, mesh, d) for x, d in zip(operands, dims)])

    call, (x, index), _ = next(cases())
    grid = init_device_mesh(DEVICE, (1, mesh.size()))
    for dims in itertools.product((WHOLE, 0, 1), repeat=2):
        check(bitsieve, call, (x, index), (split(x, grid, *dims), split(index, grid, 2, 1)))


def partial(x, mesh, op):
    share = x * (mesh.get_local_rank() == 0) if op == "sum" else x
    return DTensor.from_local(share, mesh, [Partial(op)])


def check_partial_operands(bitsieve, mesh):
    for (call, operands, ways), op in itertools.product(cases(), ("sum", "avg", "max")):
        for dims in [[WHOLE] * len(operands), *ways]:
            sharded = [
                partial(x, mesh, op)
                if dim is WHOLE and x.is_floating_point()
                else split(x, mesh, dim)
                for x, dim in zip(operands, dims)
            ]
            check(bitsieve, call, operands, sharded)


def check_partial_destinations(bitsieve, mesh):
    ids, mask = randint(0, 4, 4), random_mask(4)
    writes = [
        (lambda b, x, i, y: b.index_add_(x.clone(), 0, i, y), ids),
        (lambda b, x, i, y: b.scatter_add_(x.clone(), 0, i, y), ids[:, None].repeat(1, 6)),
        (lambda b, x, m, y: b.masked_scatter_(x.clone(), m, y), mask[:, None]),
        (lambda b, x, m, y: b.Selection(m).put_(x.clone(), y), mask),
    ]
    kinds = [("sum", torch.float32), ("avg", torch.float32), ("sum", torch.int64)]
    for (call, selector), (op, dtype) in itertools.product(writes, kinds):
        x, y = data(2, 4, 6).to(dtype)
        sharded = partial(x, mesh, op), split(selector, mesh, WHOLE), split(y, mesh, 1)
        assert check(bitsieve, call, (x, selector, y), sharded)[0] == (Partial(op),)


def check_compiled(bitsieve, mesh):
    everything = list(cases())
    for call, operands, ways in (everything[0], everything[8], everything[21], everything[-1]):
        sharded = [split(x, mesh, dim) for x, dim in zip(operands, ways[0])]
        leaf = sharded[0].requires_grad_()
        whole = torch.compile(call, fullgraph=True, backend="aot_eager")
        results = [function(bitsieve, *sharded) for function in (whole, call)]
        got, want = (y if isinstance(y, DTensor) else y[0] for y in results)
        grads = (torch.autograd.grad(y, leaf, y.detach())[0] for y in (got, want))
        assert_same(got.to_local(), want.to_local())
        assert_same(*(grad.full_tensor() for grad in grads))


def check_refusals(bitsieve, mesh):
    whole, ids = data(4, 4), randint(0, 4, 4, 4)
    x, index, mask = (split(t, mesh, 0) for t in (whole, ids, whole > 0))
    for call in (
        lambda: bitsieve.gather(x, 1, ids),
        lambda: bitsieve.scatter_add_(whole, 1, index, x),
        lambda: bitsieve.Selection(mask).take(whole),
        lambda: bitsieve.Index(index, 4).take(whole),
    ):
        with pytest.raises(TypeError, match="cannot be mixed with a Tensor"):
            call()
    with pytest.raises(ValueError, match="share a mesh"):
        bitsieve.gather(x, 1, split(ids, init_device_mesh(DEVICE, (1, mesh.size())), 0, 0))
    with pytest.raises(NotImplementedError, match="out= does not work with DTensors"):
        bitsieve.gather(x, 1, index, out=x.clone())
    with pytest.raises(IndexError, match="dim must be"):
        bitsieve.index_add_(x, 2, index, x)
    with pytest.raises(RuntimeError, match="no larger than input"):
        bitsieve.gather(split(whole[:3], mesh, 0), 1, index)
    assert_same(x.full_tensor(), whole)


if __name__ == "__main__":
    dist.init_process_group("nccl" if ON_GPU else "gloo", timeout=datetime.timedelta(seconds=120))
    package = get_kernel("bitsieve/bitsieve", version=1)
    line = init_device_mesh(DEVICE, (dist.get_world_size(),))
    torch.manual_seed(0)
    spare_every_launch()
    for part in (check_carried, check_partial_destinations, check_compiled, check_refusals):
        part(package, line)
    if not package._runtime.INTERPRETED:  # which is slow, and would see no other shards than above
        check_redistributed(package, line)
        check_partial_operands(package, line)
    dist.barrier()
    if dist.get_rank() == 0:
        print("all ranks agree")
    dist.destroy_process_group()
