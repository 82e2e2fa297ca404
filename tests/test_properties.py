"""Random shapes, strides, offsets, dtypes and densities across tile edges, compared with torch.

Each property draws a problem, and returns the check of one case of it. Compiling takes far longer
than a case, so a long run checks many sizes and densities of each problem. `make fuzz` sets CASES.
"""

import math
import os
from functools import partial
from types import SimpleNamespace

import pytest
import torch
from hypothesis import HealthCheck, Phase, given, seed, settings
from hypothesis import strategies as st
from torch.utils._pytree import tree_map_only

from .helpers import (
    DTYPES,
    ON_GPU,
    as_bytes,
    assert_equal,
    assert_same,
    deterministic,
    from_bytes,
    gradients,
    padded,
    randn,
)
from .strategies import Shapes, layouts, rounds, shapes

FLOATS = [torch.bfloat16, torch.float32, torch.float16, torch.float64]
_ROUNDING = {torch.bfloat16: 2**-6, torch.float16: 2**-9, torch.float32: 1e-4, torch.float64: 1e-10}
# A sum may sort each line in a program of its own, which the interpreter is slow at.
SUMMED_LINES = math.inf if ON_GPU else 70
# It is as slow at a program for every few targets, so some problems shrink by this factor.
SPARED = 1 if ON_GPU else 16


def one_of(draw, *choices):
    return draw(st.sampled_from(choices))


def problem(draw, operands, *dims):
    family = draw(shapes(*dims))
    ndim = len(family.near(0))
    return family, *(draw(layouts(ndim)) for _ in range(operands))


def masked_select(bitsieve, draw):
    (family, data, flags), dtype = problem(draw, 2), one_of(draw, *DTYPES)
    share = one_of(draw, None, 0.3, None, 1.2)  # of the elements, for a static size

    def check(case):
        shape = family.near(case.elements)
        x, mask = data.bits(shape, dtype), flags.mask(shape, case.density, case.run)
        want = as_bytes(x)[mask.view(torch.uint8) != 0]
        if share is None:
            assert_same(bitsieve.masked_select(x, mask), from_bytes(want, dtype))
        else:
            size = int(x.numel() * share)
            values, count = bitsieve.masked_select_static(x, mask, size=size)
            assert_same(values, from_bytes(padded(want, size, 0), dtype))
            assert count == len(want)

    return check


def masked_scatter(bitsieve, draw):
    (family, data, flags, other), dtype = problem(draw, 3), one_of(draw, *DTYPES)

    def check(case):
        shape = family.near(case.elements)
        x, source = data.bits(shape, dtype), other.bits(shape, dtype)
        mask = flags.mask(shape, case.density, case.run)
        byte_mask = mask.view(torch.uint8)[..., None] != 0
        want = as_bytes(x).masked_scatter(byte_mask, as_bytes(source))
        assert_same(bitsieve.masked_scatter(x, mask, source), from_bytes(want, dtype))
        if not data.expanded:
            assert_same(bitsieve.masked_scatter_(x, mask, source), from_bytes(want, dtype))

    return check


def nonzero(bitsieve, draw):
    (family, data), share = problem(draw, 1), one_of(draw, None, 0.3, None, 1.2)
    dtype = one_of(draw, torch.bool, torch.int8, torch.int64, torch.complex128, *FLOATS)

    def check(case):
        def sparse(n):  # the product leaves some zeros negative
            flat = data._replace(order=(0,), step=1, gap=0, offset=0, expanded=())
            flags = flat.mask((n,), case.density, case.run).view(torch.uint8) != 0
            return flat.integers((n,), -9, 9, dtype) * flags

        x = data.of(family.near(case.elements), sparse)
        if share is None:
            assert_same(bitsieve.nonzero(x), x.nonzero())
        else:
            size = int(x.numel() * share)
            assert_same(bitsieve.nonzero_static(x, size=size), padded(x.nonzero(), size, -1))

    return check


def selection_both_ways(bitsieve, draw):
    (family, data, other), dtype = problem(draw, 2), one_of(draw, *FLOATS)
    dim = draw(st.integers(0, len(data.order) - 1))
    stop = draw(st.integers(dim + 1, len(data.order)))
    flags, method = draw(layouts(stop - dim)), one_of(draw, "take", "put", "put_")

    def check(case):
        shape = family.near(case.elements)
        x, y = (layout.integers(shape, -9, 9, dtype) for layout in (data, other))
        mask = flags.mask(shape[dim:stop], case.density, case.run)
        selection, mask = bitsieve.Selection(mask), mask.view(torch.uint8) != 0
        assert_same(selection.indices(), mask.flatten().nonzero()[:, 0])
        at = *[slice(None)] * dim, mask

        def ours(x, *source):
            if method == "put_":
                x = data._replace(expanded=()).integers(shape, 0, 1, dtype).copy_(x)
            return getattr(selection, method)(x, *source, dim=dim)

        def twin(x, *source):
            if not source:
                return x[at]
            (x := x.clone())[at] = source[0].narrow(dim, 0, int(mask.sum()))
            return x

        inputs = (x,) if method == "take" else (x, y.flatten(dim, stop - 1))
        assert_same(*((f(*inputs), gradients(f, *inputs)) for f in (ours, twin)))

    return check


def compact(bitsieve, draw):
    (family, data), dtype = problem(draw, 1), one_of(draw, *FLOATS)
    covered, side = draw(st.integers(1, len(data.order))), one_of(draw, "left", "right")
    flags, share = draw(layouts(covered)), one_of(draw, 0.5, 1, 0.1, 1.3)

    def check(case):
        shape = family.near(case.elements)
        x, mask = data.integers(shape, -9, 9, dtype), flags.mask(shape[:covered], *case[1:3])
        selection, mask = bitsieve.Selection(mask), mask.view(torch.uint8) != 0
        options = {"size": int(mask.shape[-1] * share), "fill_value": 11, "side": side}
        ours, twin = (
            partial(s.compact, **options) for s in (selection, bitsieve.reference.Selection(mask))
        )
        assert_same(*((f(x), gradients(f, x)) for f in (ours, twin)))
        assert_same(selection.counts, mask.sum(-1))
        assert_same(selection.offsets.diff(), mask.sum(-1).flatten().int())

    return check


def _gather_problem(draw, most_lines=math.inf):
    family, data, at = problem(draw, 2)
    dim, dtype = draw(st.integers(0, len(data.order) - 1)), one_of(draw, torch.int64, torch.int32)
    more, narrower = one_of(draw, 0, -16, 16, 33), draw(st.booleans())

    def operands(case, spill):
        shape = [max(size, 1) for size in family.near(case.elements)]
        index_shape = [size - (narrower and size > 2) for size in shape]
        index_shape[dim] = 1
        while math.prod(index_shape) > most_lines:
            index_shape[index_shape.index(max(index_shape))] //= 2
        index_shape[dim] = abs(shape[dim] + more)
        reach = max(int(shape[dim] * case.density), 1)  # a short reach makes long runs
        index = at.integers(index_shape, shape[dim] - reach - spill, shape[dim] + spill, dtype)
        return shape, index, (index >= 0) & (index < shape[dim])

    return data, dim, operands


def gather(bitsieve, draw):
    (data, dim, operands), dtype = _gather_problem(draw), one_of(draw, *DTYPES)
    fill = one_of(draw, None, 0)

    def check(case):
        shape, index, valid = operands(case, spill=0 if fill is None else 2)
        x, safe = data.bits(shape, dtype), index.long() * valid
        want = as_bytes(x).gather(dim, safe[..., None].expand(*index.shape, dtype.itemsize))
        got = bitsieve.gather(x, dim, index, fill_value=fill)
        assert_same(got, from_bytes(want * valid[..., None], dtype))

    return check


def gather_gradient(bitsieve, draw):
    (data, dim, operands), dtype = _gather_problem(draw, SUMMED_LINES), one_of(draw, *FLOATS)
    is_deterministic = draw(st.booleans())

    def check(case):
        shape, index, valid = operands(case, spill=2)
        grad = data.integers(index.shape, -2, 3, dtype)  # whose sums are exact in float32
        x = grad.new_zeros(shape, requires_grad=True)
        gathered = bitsieve.gather(x, dim, index, fill_value=0)
        with deterministic(is_deterministic):
            (got,) = torch.autograd.grad(gathered, x, grad)
        want = x.detach().double().scatter_add(dim, index.long() * valid, grad.double() * valid)
        assert_same(got, want.float().to(dtype))

    return check


def _rows_problem(draw):
    """A table and rows that differ along one dim, and an index with long runs and empty targets."""
    (family, data, other), at = problem(draw, 2), draw(layouts(1))
    dtype, dim = one_of(draw, torch.int64, torch.int32), len(family.before)
    ratio = one_of(draw, 0.3, 0.01, 1, 11)

    def operands(case, spill=0):
        shape = family.near(case.elements)
        size = int(shape[dim] * ratio) // 16 * 16 + 3
        index = at.integers(shape[dim : dim + 1], -spill, size + spill, dtype)
        if not at.expanded & {0}:
            index.masked_fill_(index >= size * case.density, size // 2)
        return (*shape[:dim], size, *shape[dim + 1 :]), shape, index

    return data, other, dim, operands


def index_select(bitsieve, draw):
    (data, _, dim, operands), dtype = _rows_problem(draw), one_of(draw, *DTYPES)
    fill = one_of(draw, None, None, 0)

    def check(case):
        shape, _, index = operands(case, spill=0 if fill is None else 2)
        x, valid = data.bits(shape, dtype), (index >= 0) & (index < shape[dim])
        want = as_bytes(x).index_select(dim, index * valid)
        want = want * valid.view(-1, *[1] * (x.ndim - dim))
        assert_same(bitsieve.index_select(x, dim, index, fill_value=fill), from_bytes(want, dtype))

    return check


def _sums(draw, data):
    """Return the dtype, and what checks a function against torch's in float64."""
    dtype = one_of(draw, *FLOATS, torch.int16, torch.int32, torch.int64)
    in_place, is_deterministic = draw(st.booleans()), draw(st.booleans())

    def check(bitsieve, name, shape, dim, index, source, **options):
        x = (data._replace(expanded=()) if in_place else data).integers(shape, -9, 9, dtype)
        want = getattr(x.double(), name)(dim, index.long().contiguous(), source.double(), **options)
        with deterministic(is_deterministic):
            got = getattr(bitsieve, name + "_" * in_place)(x, dim, index, source, **options)
        assert_same(got + 0, want.long().to(dtype))  # a zero may have either sign

    return dtype, check


def index_add(bitsieve, draw):
    data, other, dim, operands = _rows_problem(draw)
    (dtype, check_sum), alpha = _sums(draw, data), one_of(draw, 1, -3)

    def check(case):
        shape, source_shape, index = operands(case)
        source = other.integers(source_shape, -2, 3, dtype)
        check_sum(bitsieve, "index_add", shape, dim, index, source, alpha=alpha)

    return check


def scatter_add(bitsieve, draw):
    data, dim, operands = _gather_problem(draw, SUMMED_LINES)
    (dtype, check_sum), spare = _sums(draw, data), one_of(draw, 0, 0, 1)

    def check(case):
        shape, index, _ = operands(case, spill=0)
        src = data.integers([size + spare for size in index.shape], -2, 3, dtype)
        check_sum(bitsieve, "scatter_add", shape, dim, index, src)

    return check


def sorted_index(bitsieve, draw):
    data, other, dim, operands = _rows_problem(draw)
    op, dtype = one_of(draw, "sum", "amax", "mean", "amin"), one_of(draw, *FLOATS)
    is_backward = ON_GPU and one_of(draw, False, False, True)  # too slow for the interpreter

    def check(case):
        shape, source_shape, index = operands(case, spill=2)
        x = data.integers(shape, -9, 9, dtype).movedim(dim, 0)
        source = other.integers(source_shape, -2, 3, dtype).movedim(dim, 0)

        def results(package):
            groups = package.Index(index, len(x))
            take, reduce = partial(groups.take, fill_value=1), partial(groups.reduce, op=op)
            if is_backward:
                return gradients(take, x), gradients(reduce, source)
            return groups.counts, take(x), reduce(source)

        exactly = {} if is_backward else {"rtol": 0, "atol": 0}  # a gradient is divided
        torch.testing.assert_close(results(bitsieve), results(bitsieve.reference), **exactly)

    return check


def segments(bitsieve, draw):
    data, _, dim, operands = _rows_problem(draw)
    dtype, by_offsets = one_of(draw, *FLOATS), draw(st.booleans())

    def check(case):
        shape, source_shape, index = operands(case._replace(elements=case.elements // SPARED), 2)
        source = data.integers(source_shape, -4, 5, dtype).movedim(dim, 0)
        offsets = torch.searchsorted(index.sort().values, torch.arange(shape[dim] + 1).to(index))

        def results(package, source):
            groups = package.Index(index, shape[dim])
            if by_offsets:
                groups = package.Index.from_offsets(offsets, len(index))
            sums = groups.reduce(source), groups.softmax(source), groups.reduce(source, "logsumexp")
            return groups.argmax(source), *(x.to(dtype) for x in sums)

        # The reference adds a long run's exponentials one by one, which float32 cannot bear.
        got, want = results(bitsieve, source), results(bitsieve.reference, source.double())
        assert_equal(got[:2], want[:2])
        torch.testing.assert_close(got[2:], want[2:], rtol=_ROUNDING[dtype], atol=1e-6)

    return check


def edges(bitsieve, draw):
    row = tuple(draw(st.lists(st.sampled_from([2, 1, 3, 8, 20, 64]), max_size=2)))
    weighed = tuple(one_of(draw, size, 1) for size in row[: draw(st.integers(0, len(row)))])
    data, other, factors = (draw(layouts(1 + len(dims))) for dims in (row, row, weighed))
    ends, index_dtype = draw(layouts(1)), one_of(draw, torch.int64, torch.int32)
    op, dtype = one_of(draw, "sum", "amax", "mean", "amin", "dot"), one_of(draw, *FLOATS)
    degree, is_backward = one_of(draw, 9, 1, 400), ON_GPU and draw(st.booleans())

    def check(case):
        (count,) = Shapes((), 1, ()).near(case.elements / max(math.prod(row) / 8, 1) / SPARED)
        size = count // degree + 2, count // degree + 1
        pair = [ends.integers((count,), -1, nodes + 1, index_dtype) for nodes in size]
        x = data.integers((size[0], *row), -2, 3, dtype)
        is_dot = op == "dot" and row
        shape = (size[1], *row) if is_dot else (count, *weighed)
        y = (other if is_dot else factors).integers(shape, -2, 3, dtype)

        def results(package):
            graph = package.Edges(*pair, size)
            call = graph.dot if is_dot else partial(graph.aggregate, op=op.replace("dot", "sum"))
            return gradients(call, x, y) if is_backward else (call(x, y),)

        for got, want in zip(results(bitsieve), results(bitsieve.reference)):
            if is_backward and op not in ("sum", "dot"):  # It is divided before it is summed.
                error = (got.double() - want).where(got != want, 0).norm()
                assert error <= _ROUNDING[dtype] * (want.double().norm() + 30)
            else:
                assert_equal(got, want)

    return check


def compaction(bitsieve, draw):
    (family, data, at, flags), dtype = problem(draw, 3, 2, 2), one_of(draw, *DTYPES)
    index_dtype = one_of(draw, torch.int32, torch.int64, torch.int16)
    n, is_packed = one_of(draw, 33, 1, 128), draw(st.booleans())

    def check(case):
        shape = family.near(min(case.elements, 2**17))
        yv, yi = data.bits(shape, dtype), at.integers(shape, -2, n + 40, index_dtype)
        mask = flags.mask((shape[0], n), case.density, case.run)
        if is_packed:
            mask = bitsieve.pack_bits(mask)
        assert_same(*(b.compaction(yv, yi, mask) for b in (bitsieve, bitsieve.reference)))

    return check


def ranked_problem(draw, *dims):
    """Also return what makes its data: any bits, or a few values with many ties."""
    family, data = problem(draw, 1, *dims)
    dtype = one_of(draw, *FLOATS, torch.uint8, torch.int8, torch.int16, torch.int32, torch.int64)
    share, most = one_of(draw, 1, 0.4, 0.02), one_of(draw, 1, 7, 100, 600, math.inf)
    order = {"largest": draw(st.booleans()), "sorted": draw(st.booleans())}

    def make(case, dim):
        shape = family.near(case.elements)
        x = data.bits(shape, dtype) if case.run == 1 else data.integers(shape, -3, case.run, dtype)
        return x, min(math.ceil(shape[dim] * share), most)

    return len(data.order), make, order


def topk(bitsieve, draw):
    ndim, make, order = ranked_problem(draw)
    dim = draw(st.integers(-ndim, ndim - 1))

    def check(case):
        x, k = make(case, dim)
        assert_same(*(b.topk(x, k, dim, **order) for b in (bitsieve, bitsieve.reference)))

    return check


def masked_topk(bitsieve, draw):
    (_, make, order), flags = ranked_problem(draw, 2, 2), draw(layouts(2))
    is_packed, is_shared, longer = (
        draw(st.booleans()),
        draw(st.booleans()),
        one_of(draw, 0, -40, 40),
    )

    def check(case):
        x, k = make(case, 1)
        shape = 1 if is_shared else len(x), max(x.shape[1] + longer, 0)
        mask = flags.mask(shape, case.density, case.run)
        mask = bitsieve.reference.pack_bits(mask) if is_packed else mask
        assert_same(*(b.topk(x, k, bitmask=mask, **order) for b in (bitsieve, bitsieve.reference)))

    return check


def bits(bitsieve, draw):
    family, flags = problem(draw, 1)

    def check(case):
        mask = flags.mask(family.near(case.elements), case.density, case.run)
        words = bitsieve.pack_bits(mask)
        got = words, bitsieve.unpack_bits(words, mask.shape[-1])
        assert_same(got, (bitsieve.reference.pack_bits(mask), mask.view(torch.uint8) != 0))

    return check


def route(bitsieve, draw):
    data, dtype, residue = draw(layouts(2)), one_of(draw, *FLOATS), one_of(draw, 1, 0, -1)
    groups, members = one_of(draw, 1, 1, 3, 8), one_of(draw, 8, 1, 20, 33, 128)
    top_groups = draw(st.integers(1, groups))
    k = draw(st.integers(1, min(top_groups * members, 10)))
    score = one_of(draw, "softmax", "sigmoid", "sqrt_softplus")
    options = {"score": score, "renormalize": draw(st.booleans())}
    options |= {"num_groups": groups, "top_groups": top_groups}

    def check(case):
        shape = Shapes((), residue, (groups * members,)).near(case.elements / 2)
        logits = data.integers(shape, -9, 2 + int(20 * case.density), dtype)  # with many ties
        got, want = (b.moe.route(logits, k, **options) for b in (bitsieve, bitsieve.reference))
        torch.testing.assert_close(got, want, rtol=2e-5, atol=1e-7)

    return check


def plan(bitsieve, draw):
    data, dtype = draw(layouts(2)), one_of(draw, torch.int32, torch.int64, torch.int16)
    unsigned = {torch.int16: torch.uint16, torch.int32: torch.uint32, torch.int64: torch.uint64}
    shown = one_of(draw, dtype, unsigned[dtype])
    k, experts, residue = one_of(draw, 3, 1, 8), one_of(draw, 33, 1, 8, 256), one_of(draw, 1, 0, -1)
    align, as_blocks, entries = one_of(draw, 1, 5, 64), draw(st.booleans()), draw(layouts(1))
    is_mapped, is_capped, is_padded = (draw(st.booleans()) for _ in range(3))

    def check(case):
        tokens, _ = Shapes((), residue, (k,)).near(case.elements / 4)
        ids = data.integers((tokens, k), -1, int(experts * case.density) + 2, dtype).view(shown)
        expert_map = (
            entries.integers((experts,), -1, experts, dtype).view(shown) if is_mapped else None
        )
        capacity = tokens // 4 if is_capped else None
        got, want = (
            moe.align_block_size(ids, align, experts, expert_map, pad_sorted_ids=is_padded)
            if as_blocks
            else moe.plan(ids, experts, align=align, capacity=capacity, expert_map=expert_map)
            for moe in (bitsieve.moe, bitsieve.reference.moe)
        )
        assert_same(got, want)

    return check


def moving_both_ways(bitsieve, draw):
    (family, data, factors), dtype = problem(draw, 2, 2, 2), one_of(draw, *FLOATS)
    k, align, combines = one_of(draw, 3, 1, 8), one_of(draw, 1, 4), draw(st.booleans())

    def check(case):
        tokens, width = family.near(case.elements // 4)
        ids = factors._replace(expanded=()).integers((tokens, k), 0, 40, torch.int32)
        made = bitsieve.reference.moe.plan(ids, int(39 * case.density) + 1, align=align)
        x = data.integers((len(made.row_to_slot) if combines else tokens, width), -3, 4, dtype)
        inputs = (x, factors.integers((tokens, k), 0, 4, torch.float32)) if combines else (x,)

        def results(moe):
            def move(x, *weights):
                return (moe.combine if combines else moe.dispatch)(x, made, *weights)

            return move(*inputs), *gradients(move, *inputs)

        got, want = results(bitsieve.moe), results(bitsieve.reference.moe)
        torch.testing.assert_close(got, want, rtol=0, atol=0)

    return check


def _expert_ids(layout, shape, experts, density):
    return layout.integers(shape, -1, int(experts * density) + 2, torch.int64)


def inference(bitsieve, draw):
    """Small integers and a bounded activation keep every step exact, even in bf16."""
    tokens, choices, matrices = (draw(layouts(ndim)) for ndim in (2, 2, 3))
    width, inner = one_of(draw, 33, 1, 64, 257), one_of(draw, 16, 1, 7, 33)
    k, experts, dtype = one_of(draw, 3, 1), one_of(draw, 3, 1, 8), one_of(draw, *FLOATS[:3])
    flags = {"has_bias": draw(st.booleans()), "is_transposed": draw(st.booleans())}

    def check(case):
        module = SimpleNamespace(has_gate=False, act_fn=torch.sign, **flags)
        for name, shape in (("up_proj", (inner, width)), ("down_proj", (width, inner))):
            stored = shape[::-1] if module.is_transposed else shape
            setattr(module, name, matrices.integers((experts, *stored), -1, 2, dtype))
            setattr(module, f"{name}_bias", choices.integers((experts, shape[0]), -1, 2, dtype))
        count = case.elements // 256
        x = tokens.integers((count, width), -1, 2, dtype)
        ids = _expert_ids(choices, (count, k), experts, case.density)
        weights = choices.integers((count, k), 0, 3, torch.float32)
        with torch.no_grad():
            got = bitsieve.moe.experts_forward(module, x, ids, weights)
            wide = SimpleNamespace(**tree_map_only(torch.Tensor, torch.Tensor.float, vars(module)))
            want = bitsieve.reference.moe.experts_forward(wide, x, ids, weights)
        torch.testing.assert_close(got, want, rtol=0, atol=0)

    return check


def gated_layer(bitsieve, draw):
    """With transformers' own SwiGLU, which the kernels take over, in training and in inference."""
    from .moe.test_experts import SwiGLU

    tokens, choices, k = draw(layouts(2)), draw(layouts(2)), one_of(draw, 2, 1, 3)
    width, inner, trains = one_of(draw, 33, 8, 64), one_of(draw, 16, 1, 7, 129), draw(st.booleans())
    flags = {"has_bias": draw(st.booleans()), "is_transposed": draw(st.booleans())}

    def check(case):
        module, count = SwiGLU(width, inner, **flags), case.elements // 512
        x = tokens.of((count, width), randn).requires_grad_()
        weights = choices.of((count, k), randn).requires_grad_()
        ids = _expert_ids(choices, (count, k), module.num_experts, case.density)

        def results(forward):
            with torch.set_grad_enabled(trains):
                out = forward(x, ids, weights)
            leaves = x, weights, *module.parameters()
            return out, *(torch.autograd.grad(out, leaves, x.detach()) if trains else ())

        ours = partial(bitsieve.moe.experts_forward, module)
        for got, want in zip(results(ours), results(module), strict=True):
            assert (got - want).norm() <= 1e-4 * want.norm() + 1e-5

    return check


PROPERTIES = [
    *(masked_select, masked_scatter, nonzero, selection_both_ways, compact),
    *(gather, gather_gradient, index_select, index_add, scatter_add, sorted_index),
    *(segments, edges),
    *(compaction, bits, topk, masked_topk, route, plan, moving_both_ways, inference, gated_layer),
]
CASES = int(os.environ.get("CASES", 0))
SHARDS, ROUNDS = (6, 64) if CASES else (1, 1)
PROBLEMS = math.ceil(CASES / (len(PROPERTIES) * SHARDS * ROUNDS)) or (20 if ON_GPU else 8)


@pytest.mark.parametrize("draw_problem", PROPERTIES, ids=lambda function: function.__name__)
@pytest.mark.parametrize("shard", range(SHARDS))
def test_matches_torch(bitsieve, request, draw_problem, shard):
    if shard % 2 == 0:
        request.getfixturevalue("small_gpu")
    checked = []

    @seed(f"{os.environ.get('SEED', 0)} {shard}")
    @settings(
        max_examples=PROBLEMS,
        deadline=None,
        database=None,
        suppress_health_check=list(HealthCheck),
        phases=[Phase.generate],  # each step of shrinking would compile more kernels
    )
    @given(st.data())
    def run(data):
        check = draw_problem(bitsieve, data.draw)
        for _ in range(ROUNDS):
            case = data.draw(rounds)
            torch.manual_seed(case.seed + len(checked))
            check(case)
            checked.append(case)

    run()
    assert len(checked) >= PROBLEMS * ROUNDS
