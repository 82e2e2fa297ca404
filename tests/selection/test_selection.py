import copy
from functools import partial
from pickle import dumps, loads

import pytest
import torch

from ..helpers import LARGE, LAYOUTS, ON_GPU, assert_same, gradients, padded, randn, random_mask

MASK_AND_ROW_SHAPES = [
    ((), (3,)),
    ((LARGE,), ()),
    ((9, 31), ()),
    ((9, 31), (3,)),
    ((9, 31), (2, 24)),
    ((0,), (3,)),
    ((5,), (0,)),
]


@pytest.mark.kernels_ci
@pytest.mark.parametrize(("mask_shape", "row_shape"), MASK_AND_ROW_SHAPES)
def test_matches_indexing(impl, mask_shape, row_shape):
    mask, x = random_mask(*mask_shape), randn(*mask_shape, *row_shape)
    selection, positions = impl.Selection(mask), mask.flatten().nonzero()[:, 0]
    source = randn(len(positions) + 2, *row_shape)

    def put_with_torch(x, source):
        rows = x.reshape(mask.numel(), *row_shape)
        return rows.index_copy(0, positions, source[:-2]).view(x.shape)

    assert_same(selection.count, mask.sum())
    assert_same(selection.indices(), positions)
    assert_same(selection.take(x), x[mask])
    assert_same(selection.put(x, source), put_with_torch(x, source))
    assert_same(gradients(selection.take, x), gradients(lambda x: x[mask], x))
    assert_same(gradients(selection.put, x, source), gradients(put_with_torch, x, source))
    for size in (0, 3, 301):
        assert_same(selection.take(x, size=size, fill_value=7), padded(x[mask], size, 7))
        assert_same(selection.indices(size=size), padded(positions, size, -1))


@pytest.mark.parametrize("layout", LAYOUTS)
def test_layouts(impl, layout):
    mask, x, source = random_mask(9, 31), randn(9, 31, 2, 16), randn(279, 2, 16)
    selection = impl.Selection(layout(mask))
    assert_same(selection.take(layout(x)), x[mask])
    want = x.index_put((mask,), source[: int(mask.sum())])
    assert_same(selection.put(layout(x), layout(source)), want)


@pytest.mark.parametrize(
    ("plane_shape", "mask_shape", "row_shape"),
    [
        ((2,), (5003,), ()),
        ((3, 100), (7,), ()),
        ((3,), (4, 9), (3,)),
        ((2, 1), (21,), (2, 24)),
        ((3,), (), (2,)),
        ((0,), (5,), ()),
        ((3,), (0,), (2,)),
    ],
)
def test_along_a_dim(impl, plane_shape, mask_shape, row_shape):
    mask, dim = random_mask(*mask_shape, density=0.7), len(plane_shape)
    x, selection = randn(*plane_shape, *mask_shape, *row_shape), impl.Selection(mask)
    at, count = (*[slice(None)] * dim, mask), int(mask.sum())
    source = randn(*plane_shape, count + 2, *row_shape)

    def put_with_torch(x, source):
        (x := x.clone())[at] = source.narrow(dim, 0, count)
        return x

    for ours, twin, inputs in [
        (partial(selection.take, dim=dim - x.ndim), lambda x: x[at], (x,)),
        (partial(selection.put, dim=dim), put_with_torch, (x, source)),
        (lambda x, source: selection.put_(x * 1, source, dim=dim), put_with_torch, (x, source)),
    ]:
        assert_same(*((f(*inputs), gradients(f, *inputs)) for f in (ours, twin)))
    for size in (3, count + 30):
        want = padded(x[at].movedim(dim, 0), size, 7).movedim(0, dim)
        assert_same(selection.take(x, size=size, fill_value=7, dim=dim), want)


@pytest.mark.parametrize("layout", LAYOUTS)
@pytest.mark.parametrize("row_shape", [(), (40,)])
def test_layouts_along_a_dim(impl, layout, row_shape):
    mask, x = random_mask(35), randn(3, 2, 35, *row_shape)
    selection, want = impl.Selection(mask), x.clone()
    want[:, :, mask] *= -1
    assert_same(selection.take(layout(x), dim=2), x[:, :, mask])
    assert_same(selection.put(layout(x), layout(-x[:, :, mask]), dim=2), want)
    assert_same(selection.put_(layout(x), layout(-x[:, :, mask]), dim=2), want)


@pytest.mark.gpu
def test_a_cpu_mask_selects_from_a_gpu_tensor(bitsieve, impl, launches):
    mask, x = random_mask(9, 31), randn(9, 31, 3)
    on_cpu, on_gpu = impl.Selection(stored := mask.cpu()), bitsieve.reference.Selection(mask)
    stored.logical_not_()
    for call in (
        lambda selection, x: selection.take(x),
        lambda selection, x: selection.take(x[None], size=200, dim=1),
        lambda selection, x: selection.compact(x, side="right"),
        lambda selection, x: selection.put(x, -x.view(-1, 3)),
        lambda selection, x: selection.put_(x * 1, -x.view(-1, 3)),
    ):
        ours, twin = partial(call, on_cpu), partial(call, on_gpu)
        assert_same((ours(x), gradients(ours, x)), (twin(x), gradients(twin, x)))
    assert launches.count("_pack") == (impl is bitsieve)
    assert_same((on_cpu.take(x.cpu()), on_cpu.counts), (x[mask].cpu(), mask.sum(1).cpu()))
    compiled = torch.compile(
        lambda m, x: impl.Selection(m).take(x), fullgraph=True, backend="eager"
    )
    assert_same(compiled(mask.cpu(), x), x[mask])
    with pytest.raises(RuntimeError, match="same device"):
        impl.Selection(mask).take(x.cpu())


def test_expanded_mask(impl):
    mask, x = random_mask(90, 1).expand(90, 31), randn(90, 31, 3)
    selection, positions = impl.Selection(mask), mask.flatten().nonzero()[:, 0]
    assert_same(selection.count, mask.sum())
    assert_same(selection.take(x), x[mask])
    assert_same(selection.take(x, size=40), x[mask][:40])
    assert_same(selection.indices(), positions)
    assert_same(selection.indices(size=2000), padded(positions, 2000, -1))


def test_later_changes_to_mask_and_count_have_no_effect(impl):
    mask, x = random_mask(100), randn(100)
    selection, want = impl.Selection(mask), x[mask]
    mask.logical_not_()
    selection.count.add_(5)
    assert_same(selection.take(x), want)


def test_mask_is_read_and_count_is_fetched_once(bitsieve, launches, monkeypatch):
    mailbox, fetches = bitsieve._runtime.mailbox, []
    fetch = mailbox.fetch
    monkeypatch.setattr(mailbox, "fetch", lambda *count: fetches.append(count) or fetch(*count))
    selection = bitsieve.Selection(random_mask(100))
    selection.take(randn(100), size=5)
    assert not fetches
    selection.take(randn(100)), selection.take(randn(100, 2)), selection.indices()
    assert len(fetches) == launches.count("_pack") == 1


def test_many_selections_keep_their_own_counts(impl):
    masks, x = [random_mask(20, density=n / 40) for n in range(40)], randn(20)
    for mask in masks[:3]:
        impl.Selection(mask)  # dropped with its count unread
    selections = [impl.Selection(mask) for mask in masks]
    impl.masked_select(x, masks[-1])
    for selection, mask in zip(selections, masks):
        assert_same(selection.take(x), x[mask])


@pytest.mark.parametrize("duplicate", [copy.copy, copy.deepcopy, lambda x: loads(dumps(x))])
def test_a_copy_outlives_its_original(impl, duplicate):
    mask, x = random_mask(50), randn(50)
    selection = duplicate(impl.Selection(mask))
    impl.Selection(~mask).take(x)
    assert_same(selection.take(x), x[mask])


def test_one_made_in_eager_mode_serves_compiled_code(impl):
    mask, x = random_mask(50), randn(50, 3)
    selection = impl.Selection(mask)
    take = torch.compile(lambda x: selection.take(x), fullgraph=True, backend="aot_eager")
    assert_same((take(x), selection.take(x)), (x[mask], x[mask]))


@pytest.mark.skipif(ON_GPU, reason="a device-side assertion; see test_gpu.py")
def test_short_source(impl):
    with pytest.raises(RuntimeError, match="source must have an entry"):
        impl.Selection(random_mask(4, density=1)).put(randn(4, 3), randn(3, 3))


def test_bad_arguments(impl):
    with pytest.raises(RuntimeError, match="mask must have dtype"):
        impl.Selection(randn(4))
    with pytest.raises(RuntimeError, match=r"got torch.int64: pass mask.bool\(\)"):
        impl.Selection(random_mask(4).long())
    with pytest.raises(RuntimeError, match=r"int32: pass unpack_bits\(mask, n\) for packed words"):
        impl.Selection(impl.pack_bits(random_mask(4)))
    selection = impl.Selection(random_mask(4))
    with pytest.raises(IndexError, match=r"from dim 1 on, the mask's shape \[4\], got \[4, 5\]"):
        selection.take(randn(4, 5), dim=1)
    with pytest.raises(IndexError, match=r"dim must be in the range \[-2, 1\], got -3"):
        selection.take(randn(4, 4), dim=-3)
    with pytest.raises(TypeError, match="dim must be an int"):
        selection.take(randn(4, 4), dim=1.0)
    with pytest.raises(RuntimeError, match=r"source must start with \[2\]"):
        selection.put(randn(2, 4), randn(3, 4), dim=1)
    with pytest.raises(IndexError, match=r"x must start with the mask's shape \[4\]"):
        selection.take(randn(5, 4))
    with pytest.raises(RuntimeError, match="same device"):
        selection.take(randn(4).to("meta"))
    with pytest.raises(RuntimeError, match=r"rows of shape \[3\]"):
        selection.put(randn(4, 3), randn(4, 2))
    with pytest.raises(RuntimeError, match="size must be a non-negative"):
        selection.indices(size=-1)
