"""All that a program can see of a call is torch's, whether it is taken or handed back."""

import math
import os

import pytest
import torch
from hypothesis import HealthCheck, Phase, given, seed, settings
from hypothesis import strategies as st

from ..helpers import ON_GPU, assert_same, deterministic, randint, randn, random_mask, slow, tensor
from ..strategies import layouts
from .compare import compare

pytestmark = pytest.mark.framework


def put(x, key, values):
    x[key] = values


def add(x, index, values):
    return x.index_put_((index,), values, accumulate=True)


def untied(x):
    """torch leaves the order of equal values open."""
    return x + torch.arange(x.numel(), device=x.device).view_as(x) / 16


def operands():
    mask = tensor([[1, 0, 1], [0, 0, 1], [1, 1, 0], [0, 0, 0]]).bool()
    return randint(-4, 5, 4, 3).float(), mask, tensor([3, 0, 3, 1])


class Marked(torch.Tensor):
    pass


# Each takes x [4, 3], a mask of its shape with 5 true flags and 2 in column 0, and ids [4].
TAKEN = {
    "masked_select": [
        lambda x, m, i: x.masked_select(m),
        lambda x, m, i: torch.masked_select(x[:, :1], m[0]),
        lambda x, m, i: x.masked_select(m & False),
    ],
    "masked_scatter": [
        lambda x, m, i: x.T.masked_scatter(m.T, -x),
        lambda x, m, i: x[0].masked_scatter(m, -x),
        lambda x, m, i: x.T.masked_scatter_(m[:, 0], -x),
    ],
    "nonzero": [
        lambda x, m, i: x.nonzero(),
        lambda x, m, i: torch.where(m.T),
        lambda x, m, i: m[3].nonzero(),
        lambda x, m, i: (m & False).nonzero(),
        lambda x, m, i: m[1].nonzero(),
        lambda x, m, i: m[1:2].argwhere(),
    ],
    "gather": [
        lambda x, m, i: x.T.gather(-1, i.repeat(3, 1).T.contiguous().T),
        lambda x, m, i: torch.gather(x, 0, i[:, None].int(), sparse_grad=True),
    ],
    "index_select": [
        lambda x, m, i: x.T.index_select(1, i),
        lambda x, m, i: x.index_select(0, i[0]),
        lambda x, m, i: (x * 1j).conj().index_select(0, i),
        lambda x, m, i: torch.nn.functional.embedding(i, x),
    ],
    "index_add": [
        lambda x, m, i: x.T.index_add(1, i, x.T, alpha=-2),
        lambda x, m, i: x.T.index_add_(1, i, 2 * x.T),
        lambda x, m, i: x[:, ::2].index_add_(0, i, -x[:, 1:]),
        lambda x, m, i: x.requires_grad_().clone().index_add_(0, i, x),
    ],
    "scatter_add": [
        lambda x, m, i: x.T.scatter_add(1, i[None], x.T),
        lambda x, m, i: m.scatter_add_(0, i[:, None], ~m),
    ],
    "scatter_reduce": [
        lambda x, m, i: x.T.scatter_reduce(1, i.expand(3, 4), 1 - x.T, "amax"),
        lambda x, m, i: x.scatter_reduce_(0, m.long(), 1 - x, "amin", include_self=False),
        lambda x, m, i: x.scatter_reduce(-1, m[:, :2].long(), x, "sum", include_self=False),
        lambda x, m, i: x[:, 0].scatter_reduce_(0, i, x[:, 1] + 1, "sum"),
        lambda x, m, i: x.long().scatter_reduce(0, m.long(), x.long() - 1, "mean"),
        lambda x, m, i: x.scatter_reduce(0, m.long(), x, "mean", include_self=False),
    ],
    "index": [
        lambda x, m, i: x[m],
        lambda x, m, i: x[m[:, 0]],
        lambda x, m, i: x[:, m[0]],
        lambda x, m, i: x[..., m[3]],
        lambda x, m, i: x[i - 4],
        lambda x, m, i: x.T[:, i.view(2, 2).int() - 2],
        lambda x, m, i: x[[0, -1]],
        lambda x, m, i: torch.nn.Parameter(x)[i],
    ],
    "index_put": [
        lambda x, m, i: put(x, m[:, 0], -x[:2]),
        lambda x, m, i: put(x, m[:, 0], -x[0]),
        lambda x, m, i: put(x, m[:, 0] & False, -x[0]),
        lambda x, m, i: put(x.T, (..., m[:, 0]), -x.T[:, :1]),
        lambda x, m, i: add(x, m, -x[0, 0]),
        lambda x, m, i: add(x, i - 4, -x),
        lambda x, m, i: add(x, i.view(2, 2), -x[0]),
    ],
    "topk": [
        lambda x, m, i: untied(x).topk(2),
        lambda x, m, i: untied(x).T.topk(3, 0, largest=False),
        lambda x, m, i: untied(x).requires_grad_().topk(1, sorted=False),
    ],
}

HANDED_BACK = {
    "masked_select": [
        lambda x, m, i: x.masked_select(m.byte()),
        lambda x, m, i: x.masked_select(m.T),
    ],
    "masked_scatter": [
        lambda x, m, i: x.masked_scatter_(m, x.double()),
        lambda x, m, i: x[:1].masked_scatter_(m, -x),
        lambda x, m, i: x[:1].expand(4, 3).masked_scatter_(m, -x),
        lambda x, m, i: x.to(torch.float8_e5m2).masked_scatter(m, x.to(torch.float8_e5m2)),
    ],
    "nonzero": [lambda x, m, i: x[0, 0].nonzero(), lambda x, m, i: x[:0].nonzero()],
    "gather": [
        lambda x, m, i: x.gather(2, i[None]),
        lambda x, m, i: x.gather(0, i),
        lambda x, m, i: x.gather(0, i[:, None].short()),
        lambda x, m, i: x.as_subclass(Marked).gather(0, i[:, None]),
    ],
    "index_select": [lambda x, m, i: x.index_select(0, i[None])],
    "index_add": [
        lambda x, m, i: x.index_add_(0, i, x),
        lambda x, m, i: x.index_add(0, i[:2], x),
        lambda x, m, i: x.index_add(0, i, x, alpha=1j),
        lambda x, m, i: x.view(-1).unfold(0, 3, 1).index_add_(0, i, -x),
    ],
    "scatter_add": [lambda x, m, i: x.scatter_add_(0, i[:, None], x.double())],
    "scatter_reduce": [
        lambda x, m, i: x.scatter_reduce(0, m.long(), x, "prod"),
        lambda x, m, i: x.scatter_reduce(0, m.long(), x, "median"),
        lambda x, m, i: x.scatter_reduce_(0, i[:, None], -x, "amax"),
        lambda x, m, i: x.scatter_reduce(0, m.long(), x.double(), "amax"),
    ],
    "index": [
        lambda x, m, i: x[m[0]],
        lambda x, m, i: x[m.byte()],
        lambda x, m, i: x[:, :, None][:, m[3]],
        lambda x, m, i: x[i, i % 3],
        lambda x, m, i: x[i.float()],
        lambda x, m, i: x[i.view(2, 2).T],
        lambda x, m, i: x.view(2, 2, 3).mT[i % 2],
    ],
    "index_put": [
        lambda x, m, i: x.index_put_((m,), tensor(7.0)),
        lambda x, m, i: put(x, i[1:], -x[1:]),
        lambda x, m, i: put(x, m[:, 0], -x[:3]),
        lambda x, m, i: put(x, m, -x[0]),
        lambda x, m, i: put(x, m[:, 0], x[:2]),
        lambda x, m, i: put(x, m[:, 0], x[:2].double()),
        lambda x, m, i: put(m, m, ~m[0, :1]),
        lambda x, m, i: add(x, i, -x[:3]),
    ],
    "topk": [
        lambda x, m, i: x.topk(4),
        lambda x, m, i: x.topk(1, 2),
        lambda x, m, i: m.topk(1),
        lambda x, m, i: x[0, 0].topk(1),
    ],
}


def numbered(table):
    return [
        pytest.param(name, call, id=f"{name} {number}")
        for name, calls in table.items()
        for number, call in enumerate(calls)
    ]


@pytest.mark.parametrize(("name", "call"), numbered(TAKEN))
def test_taken(bitsieve, launches, name, call):
    assert compare(bitsieve, call, *operands()) == {name: (1, 0)}
    assert launches


@pytest.mark.parametrize(("name", "call"), numbered(HANDED_BACK))
def test_handed_back(bitsieve, name, call):
    assert compare(bitsieve, call, *operands())[name] == (0, 1)


@pytest.mark.parametrize(
    "call",
    [
        lambda x, m, i: torch.masked_select(x, m, out=x.new_empty(10)[::2]),
        lambda x, m, i: torch.nonzero(m, out=i.new_empty(1)),
        lambda x, m, i: torch.gather(x, 0, i[:, None].expand(4, 3), out=x),
        lambda x, m, i: torch.index_select(x, 0, i, out=x.new_empty(3, 4).T),
        lambda x, m, i: torch.scatter_add(x, 0, i[:, None], -x, out=x),
    ],
)
def test_out_stays_with_torch(bitsieve, call):
    assert compare(bitsieve, call, *operands()).keys() <= {"nonzero"}


@pytest.mark.skipif(ON_GPU, reason="a GPU asserts, which test_gpu.py checks")
@pytest.mark.parametrize(
    "call",
    [
        lambda x, m, i: x[i + 1],
        lambda x, m, i: x[i - 5],
        lambda x, m, i: add(x, i - 5, -x),
        lambda x, m, i: x.index_select(0, i - 1),
        lambda x, m, i: x.index_add_(0, i - 1, -x),
        lambda x, m, i: x.gather(0, i[:, None] - 1),
        lambda x, m, i: x.scatter_reduce_(0, -m.long(), -x, "amax"),
        lambda x, m, i: x.masked_scatter_(m, -x[0]),
    ],
)
def test_bad_data_raises_torchs_error(bitsieve, call):
    assert set(compare(bitsieve, call, *operands()).values()) == {(0, 1)}


@pytest.mark.gpu
@pytest.mark.parametrize(
    "call",
    [
        lambda x, m, i: x[i.cpu()],
        lambda x, m, i: x[m.cpu()],
        lambda x, m, i: x.cpu()[i],
        lambda x, m, i: x.index_add_(0, i.cpu(), -x),
        lambda x, m, i: add(x, i, torch.tensor(2.0)),
    ],
)
def test_two_devices_are_handed_back(bitsieve, call):
    assert list(compare(bitsieve, call, *operands()).values()) == [(0, 1)]


def test_a_saved_tensor_that_is_written_is_still_noticed(bitsieve):
    x, _, ids = operands()
    with bitsieve.accelerate(always=True), pytest.raises(RuntimeError, match="inplace operation"):
        x.requires_grad_().exp().index_add_(0, ids, x).sum().backward()


@pytest.mark.parametrize("width", [1, 40])
def test_the_gradient_of_ids_has_the_same_bits_every_time(bitsieve, launches, width):
    count = 1_000_000 if ON_GPU else 50
    x, ids, grad = randn(5, width).requires_grad_(), randint(-5, 5, count), randn(count, width)
    with bitsieve.accelerate(["index_put"], always=True):
        first, second = (torch.autograd.grad(x[ids], x, grad) for _ in range(2))
    assert_same(first, second)
    assert "_reduce_runs" in launches and "_send" not in launches


@pytest.mark.parametrize(("count", "mode"), [(1000, False), slow(2**19, False), slow(2**19, True)])
def test_the_gradient_of_ids_keeps_small_addends_beside_large_ones(bitsieve, count, mode):
    w, grad = randn(3).requires_grad_(), tensor([1e9, -1e9, *[1e-2] * (count - 2)])
    with deterministic(mode), bitsieve.accelerate(always=count < 2**19) as switch:
        (got,) = torch.autograd.grad(w[tensor([1] * count)], w, grad)
    assert got.tolist() == pytest.approx([0, (count - 2) / 100, 0], rel=1e-5)
    assert switch.calls["index_put"] == (1, 0)


@pytest.mark.parametrize("name", ["index_add", "index_add_", "scatter_add", "scatter_add_"])
@pytest.mark.parametrize("is_expanded", [False, True])
def test_deterministic_sums_take_negative_ids_as_on_a_gpu(bitsieve, name, is_expanded):
    x, _, ids = operands()
    index = ids - 2 if name.startswith("index") else (ids - 2)[:, None].expand(4, 3)
    index = index if is_expanded else index.contiguous()
    with deterministic():
        want = getattr(x.clone(), name)(0, index if ON_GPU else index % 4, -x)
        with bitsieve.accelerate(always=True) as switch:
            assert_same(getattr(x.clone(), name)(0, index, -x), want)
    assert switch.calls == {name.rstrip("_"): (1, 0)}


@pytest.mark.parametrize(("name", "call"), numbered(TAKEN))
def test_no_rule_trips_on_a_good_call(bitsieve, monkeypatch, either_mode, name, call):
    """With no threshold on sizes, each rule runs past its first comparison."""
    tuning = bitsieve._wins.thresholds
    for policy, thresholds in [
        (tuning.PickWins, ["ROWS", "ELEMENTS"]),
        (tuning.SumWins, ["FEWEST", "SORTED_ROWS"]),
    ]:
        for threshold in thresholds:
            monkeypatch.setattr(policy, threshold, 0)
    assert sum(compare(bitsieve, call, *operands(), always=False)[name]) == 1


@st.composite
def subscripts(draw, kinds):
    """`x`, a key, and values to put there. Some are wrong, or not covered."""
    sizes = st.sampled_from([3, 1, 2, 5, *[33, 150] * ON_GPU])
    shape = draw(st.lists(sizes, min_size=1, max_size=4).filter(lambda s: math.prod(s) < 10**6))
    dtype = draw(st.sampled_from([torch.float32, torch.int16, torch.float64, torch.complex64]))
    x = draw(layouts(len(shape))).integers(shape, -9, 10, dtype)
    dim = draw(st.integers(0, len(shape) - 1))
    if draw(st.sampled_from(kinds)) == "mask":
        stop = draw(st.integers(dim + 1, len(shape)))
        flags = random_mask(10**6 if ON_GPU else 999, density=draw(st.sampled_from([0.5, 0, 1])))
        index = draw(layouts(stop - dim)).of(shape[dim:stop], lambda n: flags.repeat(5)[:n])
    else:
        ids_shape = draw(st.lists(sizes, min_size=1, max_size=2))
        ids_dtype = draw(st.sampled_from([torch.int64, torch.int32]))
        index = draw(layouts(len(ids_shape))).integers(
            ids_shape, -shape[dim], shape[dim], ids_dtype
        )
    after = draw(st.sampled_from([(), (), (...,), (None,)]))
    key = (*[slice(None)] * dim, index, *after)
    taken = x[key].shape
    kept = [draw(st.sampled_from([size] * 6 + [1, size + 1])) for size in taken]
    kept = kept[draw(st.sampled_from([0, 0, 0, 1])) :]
    return x, key, draw(layouts(len(kept) or 1)).integers(kept or [1], -9, 10, dtype)


def take_and_back(x, key, _):
    if x.dtype is torch.int16:
        return x[key]
    taken = x.requires_grad_()[key]
    return taken, torch.autograd.grad(taken, x, taken.detach())


def put_by_mask(x, key, values):
    x = x.clone() if 0 in x.stride() else x  # what lands in an expanded tensor is not defined
    x[key] = values
    return x, x[key]


@pytest.mark.parametrize(
    ("use", "kinds"),
    [(take_and_back, ["mask", "ids"]), (put_by_mask, ["mask"])],
    ids=["take", "put"],
)
@pytest.mark.parametrize("shard", range(int(os.environ.get("CASES", 0)) // 20_000 or 1))
def test_drawn_subscripts(bitsieve, use, kinds, shard):
    taken = []

    @seed(1000 * int(os.environ.get("SEED", 0)) + shard)
    @settings(
        max_examples=60,  # nearly each one compiles kernels
        deadline=None,
        database=None,
        suppress_health_check=list(HealthCheck),
        phases=[Phase.generate],
    )
    @given(subscripts(kinds))
    def run(drawn):
        calls = compare(bitsieve, use, *drawn)
        taken.extend(name for name, (count, _) in calls.items() if count)

    run()
    assert min(taken.count("index"), taken.count("index_put")) >= 10
