"""`Index`. Small whole numbers sum exactly, in any order."""

import pytest
import torch

from ..helpers import (
    DTYPES,
    LAYOUTS,
    as_bytes,
    assert_equal,
    assert_same,
    from_bytes,
    gradients,
    randint,
    randn,
    random_bits,
    slow,
    tensor,
)

OPS = ["sum", "mean", "amax", "amin"]
INF, NAN = torch.inf, torch.nan


def by_loop(source, index, size, op):
    rows = [source[index == target].double() for target in range(size)]
    reduced = [getattr(x, op)(0) if len(x) else x.sum(0) for x in rows]
    return torch.stack(reduced).to(source.dtype)


@pytest.mark.kernels_ci
def test_by_hand(impl):
    groups = impl.Index(tensor([2, 0, -1, 2, 4, 2**32]), 4)
    source = tensor([1, 2, NAN, 5, NAN, NAN])
    assert_same(groups.counts, tensor([1, 0, 2, 0]))
    assert groups.take(tensor([5, 6, 7, 8]), fill_value=-1).tolist() == [7, 5, -1, 7, -1, -1]
    results = [groups.reduce(source, op).tolist() for op in OPS]
    assert results == [[2, 0, 6, 0], [2, 0, 3, 0], [2, 0, 5, 0], [2, 0, 1, 0]]
    by_op = [gradients(lambda x: groups.reduce(x, op), source)[0].tolist() for op in OPS]  # noqa: B023
    assert [row[:4] for row in by_op] == [
        [3, 1, 0, 3],
        [1.5, 1, 0, 1.5],
        [0, 1, 0, 3],
        [3, 1, 0, 0],
    ]
    assert gradients(groups.take, randn(4))[0].tolist() == [2, 0, 5, 0]


@pytest.mark.compiler
@pytest.mark.parametrize("op", OPS)
@pytest.mark.parametrize(("shape", "row"), [((300,), (20,)), ((6, 7), ()), ((), (3, 2))])
def test_reduce(impl, op, shape, row):
    index = randint(-1, 12, *shape).clamp(max=5) * 2  # 10 is frequent, and odd targets are empty
    source = randint(-99, 99, *shape, *row).float()
    assert_equal(impl.Index(index, 11).reduce(source, op), by_loop(source, index, 11, op))


@pytest.mark.parametrize("op", ["sum", "amin"])
def test_runs_of_every_length_around_a_chunk(bitsieve, op):
    lengths = tensor([31, 33, 32, 1, 64, 0, 65, 63, 32 * 32 + 1, 34, 32 * 33, 2])
    index = torch.repeat_interleave(lengths)[torch.randperm(int(lengths.sum()))]
    for each in (index, 11 - index):
        source = randint(1, 999, len(index), 3)
        assert_same(bitsieve.Index(each, 12).reduce(source, op), by_loop(source, each, 12, op))


@pytest.mark.parametrize("entries", [1500, slow(70_000), slow(5_000_011)])
def test_every_entry_on_one_target(impl, entries):
    groups, ones = impl.Index(tensor(1).expand(entries), 3), tensor(1.0).expand(entries, 2)
    assert groups.counts.tolist() == [0, entries, 0]
    assert_same(groups.reduce(ones.bfloat16())[:, 1], tensor([0, entries, 0]).bfloat16())
    assert groups.reduce(ones.half(), "mean")[:, 1].tolist() == [0, 1, 0]


def test_the_gradient_of_a_mean_of_more_entries_than_bf16_can_count(impl):
    groups, source = impl.Index(tensor([0] * 257), 1), tensor([1] * 257, torch.bfloat16)
    for op in ("mean", "amax"):
        (grad,) = gradients(lambda x: groups.reduce(x, op), source)  # noqa: B023
        assert_same(grad, tensor([1 / 257] * 257, torch.bfloat16))


@pytest.mark.parametrize("layout", LAYOUTS)
def test_layouts_give_the_same_bits(impl, layout):
    index, source, x = randint(-1, 4, 9, 31), randn(9, 31, 3, 8), randn(4, 3, 8)
    clean, groups = impl.Index(index, 4), impl.Index(layout(index), 4)
    assert_same(groups.take(layout(x)), clean.take(x))
    compare = torch.testing.assert_close if impl.__name__.endswith("reference") else assert_same
    compare(groups.reduce(layout(source)), clean.reduce(source))


@pytest.mark.parametrize("layout", [torch.clone, *LAYOUTS])
def test_a_table_larger_than_l2_is_taken_in_order(bitsieve, small_gpu, layout):
    x, index = randn(200, 5, 8), randint(-1, 201, 3, 150)
    ours, twin = (package.Index(index, 200) for package in (bitsieve, bitsieve.reference))
    assert_same(ours.take(layout(x), fill_value=3), twin.take(x, fill_value=3))


@pytest.mark.parametrize("op", OPS)
def test_far_more_targets_than_entries(bitsieve, op):
    index, source = randint(-1, 9, 300) ** 3 // 200 * 1500, randint(-99, 99, 300, 2).float()
    ours, twin = (package.Index(index, 3001) for package in (bitsieve, bitsieve.reference))
    assert_equal(ours.reduce(source, op), twin.reduce(source, op))


@pytest.mark.parametrize("dtype", DTYPES)
def test_take_moves_bits(impl, dtype):
    x, index = random_bits(5, 9, dtype=dtype), randint(0, 5, 2, 3, dtype=torch.int32)
    assert_same(impl.Index(index, 5).take(x), from_bytes(as_bytes(x)[index], dtype))


@pytest.mark.parametrize("dtype", [dtype for dtype in DTYPES if dtype is not torch.uint32])
def test_reduce_in_every_dtype(impl, dtype):
    groups, source = impl.Index(tensor([0, 2, 0]), 3), tensor([1, 0, 2]).to(dtype)
    wanted = {"sum": [3, 0, 0]}
    if not dtype.is_complex:
        wanted |= {"amax": [2, 0, 0], "amin": [1, 0, 0]}
    for op, values in wanted.items():
        assert_same(groups.reduce(source, op), tensor(values).to(dtype))


@pytest.mark.parametrize("dtype", [torch.float32, torch.bfloat16, torch.float64])
def test_extremes_pass_nan_on_and_share_their_gradient(impl, dtype):
    groups = impl.Index(tensor([0, 0, 0, 1, 1, 2, 2, 3, 3]), 4)
    source = tensor([0, -1, 0, NAN, 5, -INF, -INF, INF, 1], dtype)
    for op, sign in (("amax", 1), ("amin", -1)):
        assert_equal(groups.reduce(sign * source, op), sign * tensor([0, NAN, -INF, INF], dtype))
        (grad,) = gradients(lambda x: groups.reduce(x, op), sign * source)  # noqa: B023
        assert grad.tolist() == [0.5, 0, 0.5, 2, 0, 1.5, 1.5, 4, 0]


def test_the_index_is_read_once_and_counts_are_a_copy(impl):
    index = tensor([1, 1, 0])
    groups = impl.Index(index, 2)
    index.zero_()
    groups.counts.zero_()
    assert groups.counts.tolist() == [1, 2]
    assert groups.take(tensor([5, 6])).tolist() == [6, 6, 5]
    assert groups.reduce(tensor([1, 2, 4])).tolist() == [4, 3]


@pytest.mark.parametrize(("entries", "size", "width"), [(0, 3, 2), (2, 0, 2), (0, 0, 2), (2, 3, 0)])
def test_empty_operands(impl, entries, size, width):
    groups = impl.Index(randint(0, 1, entries), size)
    x, source = randn(size, width), randn(entries, width)
    assert groups.counts.tolist() == [entries, 0, 0][:size]
    assert_same(groups.take(x, fill_value=7), torch.full_like(source, 7))
    assert_equal(gradients(groups.take, x)[0], torch.zeros_like(x))
    for op in OPS:
        assert_same(groups.reduce(source, op), torch.zeros_like(x))
        (grad,) = gradients(lambda x: groups.reduce(x, op), source)  # noqa: B023
        assert_equal(grad, torch.zeros_like(source))


def test_positions_in_64_bits(bitsieve, wide_positions):
    index, source = randint(-1, 3, 2103), randint(0, 99, 2103, 2)
    assert_same(bitsieve.Index(index, 3).reduce(source), by_loop(source, index, 3, "sum"))


def test_bad_arguments(impl, launches):
    index, x = tensor([0, 1]), randn(2)
    groups = impl.Index(index, 3)
    launches.clear()
    for error, message, call in [
        (TypeError, "index must be a Tensor", lambda: impl.Index([0], 3)),
        (RuntimeError, "index must be int32 or int64", lambda: impl.Index(x, 3)),
        (RuntimeError, "size must be a non-negative", lambda: impl.Index(index, -1)),
        (TypeError, "size must be an int", lambda: impl.Index(index, 2.0)),
        (RuntimeError, "a row for each of 3 targets", lambda: groups.take(x)),
        (RuntimeError, "a row for each of 3 targets", lambda: groups.take(x[0])),
        (RuntimeError, "fill_value must be", lambda: groups.take(randn(3), fill_value=1j)),
        (TypeError, "source must be a Tensor", lambda: groups.reduce([1, 2])),
        (RuntimeError, r"the index's shape, \[2\]", lambda: groups.reduce(x[:1])),
        (ValueError, "op must be one of sum, mean", lambda: groups.reduce(x, "max")),
        (RuntimeError, "takes floating-point data", lambda: groups.reduce(index, "mean")),
        (RuntimeError, "needs an order", lambda: groups.reduce(x * 1j, "amax")),
    ]:
        with pytest.raises(error, match=message):
            call()
    assert not launches
