"""Every function past 2^31 elements. These take turns on one worker, to bound the memory."""

import pytest
import torch

from .helpers import assert_same, deterministic, randint, random_bits, random_mask
from .moe.test_experts import EXPERTS, Experts, SwiGLU

pytestmark = [pytest.mark.gpu, pytest.mark.xdist_group("huge")]

N = 2**31 + 100_003


def by_chunks(*tensors, rows):
    return zip(*(x.split(rows) for x in tensors), strict=True)


def test_index_width_follows_the_broadcast_size(bitsieve):
    x, mask = random_bits(65_536, 1, dtype=torch.int8), random_mask(1, 32_769, density=0.01)
    mask[0, -1] = True
    assert torch.equal(bitsieve.masked_select(x, mask), x.repeat_interleave(int(mask.sum())))


def test_selection(bitsieve):
    x, mask = random_bits(N, dtype=torch.int8), torch.ones(N, dtype=torch.bool, device="cuda")
    holes = [5, N - 50_000]
    mask[holes] = False
    want = torch.cat([x[:5], x[6 : holes[1]], x[holes[1] + 1 :]])
    assert torch.equal(bitsieve.masked_select(x, mask), want)
    assert torch.equal(bitsieve.masked_scatter(x, mask, want), x)
    assert torch.equal(bitsieve.masked_scatter_(x.where(~mask, 0), mask, want), x)
    assert bitsieve.nonzero(~mask).flatten().tolist() == holes
    offsets = bitsieve.Selection(mask[: 2**31 - 2].view(2, -1)).offsets
    assert offsets.tolist() == [0, 2**30 - 2, 2**31 - 3]
    with pytest.raises(RuntimeError, match="offsets are int32"):
        _ = bitsieve.Selection(mask).offsets

    rows = x[: N // 48 * 48].view(-1, 48)
    selection = bitsieve.Selection(mask[: len(rows)])
    assert torch.equal(selection.take(rows), torch.cat([rows[:5], rows[6:]]))

    values, count = bitsieve.masked_select_static(x[:9], mask[:9], size=N, fill_value=3)
    assert count == 8 and torch.equal(values[:8], want[:8]) and bool((values[8:] == 3).all())


def test_planes_rows_and_in_place(bitsieve):
    rows, columns = 2**18 + 3, 8193
    x, flags = random_bits(rows, columns, dtype=torch.int8), random_mask(columns, density=0.9999)
    flags[:5], flags[5] = True, False
    selection, kept = bitsieve.Selection(flags), int(flags.sum())
    taken = selection.take(x, dim=1)
    assert torch.equal(taken, x[:, flags])
    assert torch.equal(selection.put_(x.clone(), ~taken, dim=1), x.where(~flags, ~x))

    selection = bitsieve.Selection(flags.repeat(rows, 1))
    assert bool((selection.counts == kept).all())
    flushed = selection.compact(x, side="right", fill_value=3)
    assert torch.equal(flushed[:, -kept:], taken) and bool((flushed[:, :-kept] == 3).all())
    del flushed
    grown = bitsieve.Selection(flags[:5].repeat(rows, 1)).compact(x[:, :5], size=columns)
    assert torch.equal(grown[:, :5], x[:, :5]) and not grown[:, 5:].any()
    del grown

    x, mask = x.view(columns, rows).t(), flags[:, None].repeat(1, rows).t()
    assert torch.equal(bitsieve.masked_select(x, mask), x[:, flags].flatten())


def test_topk_of_one_line(bitsieve):
    x, peaks = randint(-9, 9, N, dtype=torch.int8), [N - 1, 5, 2**31 - 1, 2**31]
    x[peaks[0]], x[peaks[1:]] = 100, 99
    assert bitsieve.topk(x, 4).indices.tolist() == peaks
    assert bitsieve.topk(x[1:], 3).indices.tolist() == [N - 2, 4, 2**31 - 2]
    allowed = torch.zeros(1, N, dtype=torch.bool, device="cuda")
    allowed[0, peaks[::3]] = True
    for line in (x[None], x[None].half()):
        assert bitsieve.topk(line, 3, bitmask=allowed).indices.tolist() == [[N - 1, 2**31, -1]]
    del allowed, line

    values, indices = bitsieve.topk(x, N - 4, largest=False, sorted=False)
    assert bool((indices[1:] > indices[:-1]).all()) and indices[-1] == N - 2
    assert all(torch.equal(v, x[i]) for v, i in by_chunks(values, indices, rows=2**28))
    assert values.max() < 9


@pytest.mark.parametrize(("length", "dim"), [(1, 1), (64, 1), (64, 0), (50_000, 1), (50_000, 0)])
def test_topk_of_many_lines(bitsieve, length, dim):
    lines, k = N // length + 1, min(length, 3)
    x = random_bits(*((lines, length) if dim else (length, lines)), dtype=torch.int8)
    x, values, indices = (t.movedim(dim, 1) for t in (x, *bitsieve.topk(x, k, dim)))
    some = 2**20 // length
    for part in (slice(some), slice(-some, None)):
        assert_same((values[part], indices[part]), bitsieve.reference.topk(x[part], k))
    assert torch.equal(values[:, 0], x.amax(1))


def test_gather_and_compaction(bitsieve):
    rows, columns = 2**18 + 3, 8192
    x = random_bits(rows, columns, dtype=torch.int8)
    order = torch.randperm(columns, device="cuda")
    gathered = bitsieve.gather(x, 1, order.expand(rows, -1))
    assert torch.equal(gathered, x[:, order])
    gathered = bitsieve.gather(x, 0, (order * 0 + rows - 1).expand(rows, -1))
    assert torch.equal(gathered, x[-1].expand(rows, -1))
    yi, flags = order.short().expand(rows, -1), random_mask(1, columns)
    values, indices = bitsieve.compaction(x, yi, flags)
    keep = flags[0, order]
    kept = int(keep.sum())
    assert torch.equal(values[:, :kept], x[:, keep]) and bool((values[:, kept:] == -1).all())
    assert torch.equal(indices, bitsieve.compaction_torch(x[:1], yi[:1], flags)[1].expand(rows, -1))


def test_gather_by_slabs(bitsieve, launches):
    x = random_bits(8191, 2**18 + 67, dtype=torch.int8)
    rows = torch.arange(len(x), dtype=torch.int32, device="cuda")[:, None]
    index = (rows + randint(0, len(x), x.shape[1], dtype=torch.int32)).remainder_(len(x))
    gathered = bitsieve.gather(x, 0, index)
    assert launches[-1] == "_gather_slab" and gathered.numel() > 2**31
    for part, at in by_chunks(gathered, index, rows=512):
        assert torch.equal(part, x.gather(0, at))


def test_moving(bitsieve):
    tokens, k, width = 40_000, 8, 7168
    plan = bitsieve.moe.plan(randint(0, 256, tokens, k), 256)
    x = random_bits(tokens, width, dtype=torch.bfloat16)
    rows = bitsieve.moe.dispatch(x, plan)
    for choice in range(k):
        assert_same(rows[plan.slot_to_row[:, choice]], x)
    del rows

    x = randint(-4, 5, tokens, width, dtype=torch.int8).bfloat16().requires_grad_()
    weights = randint(0, 4, tokens, k).float().requires_grad_()
    out = bitsieve.moe.combine(bitsieve.moe.dispatch(x, plan), plan, weights)
    assert torch.equal(out, x * weights.sum(1, keepdim=True).bfloat16())
    x_grad, weights_grad = torch.autograd.grad(out, (x, weights), x)
    assert torch.equal(x_grad, out)
    assert torch.equal(weights_grad, x.square().sum(1, True, dtype=torch.float32).expand(-1, k))


@pytest.mark.parametrize("n", [2**31 - 1, 2**31, N])
def test_sparse_coordinates_and_transposed_data(bitsieve, n):
    places = torch.cat([randint(0, n, 5000), n - 1 - randint(0, 9, 9)]).unique()
    mask = torch.zeros(n, dtype=torch.bool, device="cuda").index_fill_(0, places, True)
    size = len(places) + 3
    assert torch.equal(bitsieve.Selection(mask).indices(), places)
    assert torch.equal(bitsieve.nonzero_static(mask, size=size)[:-3, 0], places)

    rows = n // 1001
    places, mask = places[places < rows * 1001], mask[: rows * 1001].view(rows, 1001)
    coordinates = torch.stack([places // 1001, places % 1001], 1)
    assert torch.equal(bitsieve.nonzero(mask), coordinates)
    assert torch.equal(bitsieve.nonzero_static(mask, size=len(places)), coordinates)
    x = random_bits(1001, rows, dtype=torch.int8).t()
    assert torch.equal(bitsieve.masked_select(x, mask), x[coordinates.unbind(1)])


def test_more_than_2_to_the_31_coordinates(bitsieve):
    found = bitsieve.nonzero(torch.ones((), device="cuda").expand(N))[:, 0]
    for first, chunk in zip(range(0, N, 2**28), found.split(2**28), strict=True):
        assert torch.equal(chunk, torch.arange(first, first + len(chunk), device="cuda"))


def test_rows_are_put_and_differentiated(bitsieve):
    rows, width = 2**21 + 5, 1031
    x, mask = randint(-9, 9, rows, width, dtype=torch.int8), random_mask(rows, density=0.9999)
    selection = bitsieve.Selection(mask)
    assert torch.equal(selection.put(x, -selection.take(x)), x.where(~mask[:, None], -x))
    x = x.half().requires_grad_()
    taken = selection.take(x)
    assert torch.equal(torch.autograd.grad(taken, x, taken)[0], x.where(mask[:, None], 0))


@pytest.mark.parametrize("shape", [(N,), (2**21 + 5, 1031)])
def test_bits(bitsieve, shape):
    mask = random_bits(*shape, dtype=torch.int8) > 0
    words = bitsieve.pack_bits(mask)
    assert torch.equal(bitsieve.unpack_bits(words, shape[-1]), mask)
    tail = mask[-9:] if len(shape) == 2 else mask[2**31 - 64 :]
    want = bitsieve.reference.pack_bits(tail)
    assert torch.equal(words[-len(want) :], want)


def test_gather_from_one_long_line(bitsieve):
    x, index = random_bits(N, dtype=torch.int8), N - 1 - randint(0, 300_000, 9001)
    assert torch.equal(bitsieve.gather(x, 0, index), x[index])


@pytest.mark.parametrize("is_deterministic", [False, True])
@pytest.mark.parametrize("dim", [0, 1])
def test_gather_gradient(bitsieve, dim, is_deterministic):
    shape = 2**19 + 3, 4099
    grad = randint(-9, 9, *shape, dtype=torch.int8).half()
    x, order = (
        grad[:1, :1].expand(shape).requires_grad_(),
        torch.randperm(shape[dim], device="cuda"),
    )
    gathered = bitsieve.gather(x, dim, order.unsqueeze(1 - dim).expand(shape))
    with deterministic(is_deterministic):
        (result,) = torch.autograd.grad(gathered, x, grad)
    assert torch.equal(result[:, order] if dim else result[order], grad)


@pytest.mark.parametrize("width", [1031, 3])
def test_rows_by_index(bitsieve, width):
    """Each target gets three rows, so the sums are exact."""
    size = N // 3 // width + 1
    order = torch.randperm(size, dtype=torch.int32, device="cuda")
    x, index = randint(-9, 9, size, width, dtype=torch.int8), order.repeat(3)
    rows = bitsieve.index_select(x, 0, index)
    assert rows.numel() > 2**31 and all(torch.equal(part, x[order]) for part in rows.split(size))
    assert torch.equal(bitsieve.index_add(x, 0, index, rows), 4 * x)
    assert torch.equal(bitsieve.scatter_add(x, 0, index[:, None].expand_as(rows), rows), 4 * x)
    groups = bitsieve.Index(index, size)
    assert torch.equal(groups.take(x), rows) and torch.equal(groups.reduce(rows, "amin"), x)
    assert bool((groups.counts == 3).all())
    del groups

    last = len(rows) - 1 - torch.arange(9, device="cuda")
    want = rows[last] + x[:9]
    assert torch.equal(bitsieve.index_add_(rows, 0, last, x[:9])[last], want)
    bitsieve.scatter_add_(rows, 0, last[:, None].expand(9, width), x[:9])
    assert torch.equal(rows[last], want + x[:9])


def test_an_index_of_more_than_2_to_the_31_entries(bitsieve):
    """Sorting it takes 32 bytes an entry, which nearly fills 80 GB."""
    if torch.cuda.mem_get_info()[0] < 33 * N:
        pytest.skip("too little free memory")
    index = torch.tensor([2, 0, 2], dtype=torch.int32, device="cuda").expand(N // 3, 3)
    pairs, starts = bitsieve._indexing.sorted_operators.sort_index(index, 3)
    third = len(index)
    assert starts.tolist() == [0, third, third, 3 * third, 3 * third]
    assert pairs[[0, third - 1, third, -1]].tolist() == [
        *([0, 1], [0, 3 * third - 2]),
        *([2, 0], [2, 3 * third - 1]),
    ]
    source = torch.tensor([1, 2, 4], device="cuda").expand_as(index)
    sums = bitsieve._indexing.sorted_operators.reduce_rows(source, index, pairs, starts, "sum")
    assert sums.tolist() == [2 * third, 0, 5 * third]


def test_edges_between_rows_past_2_to_the_31(bitsieve):
    width = 1024
    x = randint(-3, 4, N // width, width, dtype=torch.int8).half()
    last = len(x) - 1 - torch.arange(9, device="cuda")
    edges, weights = bitsieve.Edges(last, last.flip(0), len(x)), randint(1, 4, 9).half()
    assert torch.equal(edges.dot(x, x), (x[last].float() * x[last.flip(0)]).sum(1).half())
    result = edges.aggregate(x, weights.requires_grad_(), "amax")
    assert torch.equal(result[last.flip(0)], x[last] * weights[:, None])
    assert not result[: len(x) - 9].any()
    assert torch.equal(torch.autograd.grad(result, weights, x)[0], edges.dot(x, x))


def test_edges_whose_weights_pass_2_to_the_31(bitsieve):
    width, nodes = 512, 1001
    weights = randint(-3, 4, N // width, width, dtype=torch.int8).half().requires_grad_()
    senders, receivers = randint(0, nodes, 2, len(weights))
    x = randint(-3, 4, nodes, width).half()
    result = bitsieve.Edges(senders, receivers, nodes).aggregate(x, weights)
    (grad,), want = (
        torch.autograd.grad(result, weights, x),
        torch.zeros_like(x, dtype=torch.float32),
    )
    for near, far, some, grads in by_chunks(receivers, senders, weights.detach(), grad, rows=2**19):
        want.index_add_(0, near, (x[far] * some).float())
        assert torch.equal(grads, x[far] * x[near])
    assert torch.equal(result, want.half())


def test_segments(bitsieve):
    scores = torch.zeros(N // 64, 64, dtype=torch.half, device="cuda")
    scores[-1], count = 30, len(scores)
    index = (torch.arange(count, device="cuda") >= count - 4).int()
    offsets = torch.tensor([0, count - 4, count], device="cuda")
    for groups in (bitsieve.Index(index, 2), bitsieve.Index.from_offsets(offsets, count)):
        assert groups.softmax(scores)[-2:, -1].tolist() == [0, 1]
        assert groups.argmax(scores)[:, -1].tolist() == [0, count - 1]


def test_offsets_of_more_than_2_to_the_31_entries(bitsieve):
    x = torch.zeros(N, dtype=torch.int8, device="cuda")
    x[-3] = 5
    groups = bitsieve.Index.from_offsets(torch.tensor([2, N - 9, N - 1], device="cuda"), N)
    assert (groups.reduce(x).tolist(), groups.argmax(x).tolist()) == ([0, 5], [2, N - 3])


def test_the_switch(bitsieve):
    x, ids = random_bits(N, dtype=torch.int8), -1 - randint(0, 300_000, 9001, dtype=torch.int32)
    rows, mask = x[: N // 48 * 48].view(-1, 48), random_mask(N // 48, density=0.9999)

    def program():
        changed = rows.clone()
        changed[mask] = ~(taken := rows[mask])
        return taken, changed, x[ids], x.clone().index_put_((ids,), x[:9001], accumulate=True)

    with bitsieve.accelerate(always=True) as switch:
        got = program()
    assert (switch.calls["index"], switch.calls["index_put"]) == ((2, 0), (2, 0))
    assert all(map(torch.equal, got, program()))


def test_compaction_gradient(bitsieve):
    rows, k = 2**28 + 3, 9
    yv = randint(-9, 9, rows, k, dtype=torch.int8).half().requires_grad_()
    yi, flags = torch.arange(k, device="cuda").short(), random_mask(1, k)
    values, _ = bitsieve.compaction(yv, yi.expand(rows, k), flags)
    assert torch.equal(torch.autograd.grad(values, yv, values)[0], yv.where(flags, 0))


def test_route_and_its_gradient(bitsieve):
    logits = torch.randn(2**23 + 5, 257, dtype=torch.bfloat16, device="cuda").requires_grad_()
    weights, ids = bitsieve.moe.route(logits, 6)
    (grad,) = torch.autograd.grad(weights, logits, weights)
    for part, *results in by_chunks(logits.detach(), weights, ids, grad, rows=2**21):
        own_weights, own_ids = bitsieve.moe.route(part.requires_grad_(), 6)
        own_grad = torch.autograd.grad(own_weights, part, own_weights)[0]
        # The last part is small, and so has its own tiles and order of summation.
        torch.testing.assert_close(results, [own_weights, own_ids, own_grad])
    torch.testing.assert_close((weights[-5:], ids[-5:]), bitsieve.reference.moe.route(part, 6))


def test_the_largest_plan(bitsieve):
    tokens = (2**31 - 2**16) // 2
    ids = torch.tensor([[1, 0]], dtype=torch.int8, device="cuda").expand(tokens, 2)
    token = torch.arange(tokens, dtype=torch.int32, device="cuda")
    plan = bitsieve.moe.plan(ids, 2)
    assert plan.offsets.tolist() == [tokens, 2 * tokens]
    for choice, first in enumerate((tokens, 0)):
        assert torch.equal(plan.slot_to_row[:, choice], token + first)
        assert torch.equal(plan.row_to_slot[first : first + tokens], 2 * token + choice)
    del plan

    used = tokens - 64
    slots, labels, total = bitsieve.moe.align_block_size(ids[:used], 64, 2)
    assert total == 2 * used and torch.equal(slots[used : 2 * used], 2 * token[:used])
    assert (labels + 1).bincount().tolist() == [2, used // 64, used // 64]


def test_a_layer(bitsieve):
    tokens, module = 2**19 + 3, Experts(2048, 8).bfloat16()
    x = torch.randn(tokens, 2048, dtype=torch.bfloat16, device="cuda")
    ids, weights = randint(0, EXPERTS, tokens, 2), x[:, :2]
    with torch.no_grad():
        out = bitsieve.moe.experts_forward(module, x, ids, weights)
        for part, *inputs in by_chunks(out, x, ids, weights, rows=2**17):
            want = bitsieve.moe.experts_forward(module, *inputs)
            assert (part - want).float().norm() < 1e-2 * want.float().norm()


def test_a_layer_in_training(bitsieve):
    tokens, module = 2**19 + 3, SwiGLU(16, 1024).bfloat16()
    x = torch.randn(tokens, 16, dtype=torch.bfloat16, device="cuda")
    ids, weights = randint(0, EXPERTS, tokens, 2), x[:, :2]

    def both_ways(x, *selector):
        out = bitsieve.moe.experts_forward(module, x := x.detach().requires_grad_(), *selector)
        return torch.cat([out, *torch.autograd.grad(out, x, x)], 1).float()

    for part, *inputs in by_chunks(both_ways(x, ids, weights), x, ids, weights, rows=2**17):
        assert (part - (want := both_ways(*inputs))).norm() < 1e-2 * want.norm()
