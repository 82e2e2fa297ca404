"""`index_add` and `scatter_add`. Small whole numbers sum exactly, in any order."""

import math

import pytest
import torch

from ..helpers import (
    LAYOUTS,
    ON_GPU,
    RUNS_KERNELS,
    assert_same,
    deterministic,
    far_apart,
    gradients,
    randint,
    randn,
    random_bits,
    slow,
    tensor,
)

pytestmark = pytest.mark.usefixtures("small_gpu")

F32, BF16 = torch.float32, torch.bfloat16
# shape, dim, entries, dtype, and the last kernel of the sum: one case for each way
ROWS, NARROW = ((7, 40), 0, 30, F32, "_reduce_runs"), ((7, 3), 0, 30, F32, "_send")
WAYS = [
    ROWS,
    NARROW,
    ((3, 40), 0, 300, BF16, "_join_pieces"),
    ((90, 33), 0, 5, BF16, "_reduce_runs"),
    ((2, 5, 24), 1, 9, torch.float16, "_reduce_runs"),
    ((35, 6), 1, 9, F32, "_reduce_runs"),
    ((7, 3), 0, 30, BF16, "_finish"),
    ((3, 7), 1, 30, F32, "_add_by_lines"),
    ((7, 40), 0, 1, BF16, "_send"),
]
SUMMABLE = [
    *(torch.bool, torch.uint8, torch.int8, torch.int16, torch.int32, torch.int64),
    *(torch.float8_e4m3fn, torch.float16, BF16, F32, torch.float64),
    *(torch.complex32, torch.complex64, torch.complex128),
]


def whole(*shape, dtype=F32):
    x = randint(-3, 4, *shape)
    return (x + 1j * x.flip(0) if dtype.is_complex else x).to(dtype)


def problem(shape, dim, entries, dtype, _=None):
    source_shape = (*shape[:dim], entries, *shape[dim + 1 :])
    index = randint(0, shape[dim] - 1, entries)  # the last target gets nothing
    return whole(*shape, dtype=dtype), dim, index, whole(*source_shape, dtype=dtype)


def exact(x, dim, index, source, alpha=1):
    wide = torch.complex128 if x.is_complex() else torch.float64
    wide = wide if x.is_floating_point() or x.is_complex() else torch.int64
    return x.to(wide).index_add(dim, index, source.to(wide) * alpha).to(x.dtype)


def assert_equal(actual, expected):
    """As `assert_same`, but a zero may have either sign."""
    assert (actual.shape, actual.dtype) == (expected.shape, expected.dtype)
    wide = torch.complex128 if actual.is_complex() else torch.float64
    assert torch.equal(actual.to(wide), expected.to(wide))


@pytest.mark.kernels_ci
@pytest.mark.compiler
@pytest.mark.parametrize("case", WAYS)
def test_each_way_to_sum(bitsieve, launches, case):
    operands = problem(*case)
    assert_equal(bitsieve.index_add(*operands, alpha=-2), exact(*operands, -2))
    assert not RUNS_KERNELS or launches[-1] == case[-1]


@pytest.mark.parametrize("case", WAYS)
@pytest.mark.parametrize("layout", LAYOUTS)
def test_layouts(impl, case, layout):
    x, dim, index, source = operands = problem(*case)
    result = impl.index_add(layout(x), dim, layout(index.int()), layout(source))
    assert_equal(result, exact(*operands))
    assert result.is_contiguous()


@pytest.mark.parametrize("case", WAYS)
def test_in_place_writes_through_a_view_and_nothing_else(impl, case, either_mode):
    x, dim, index, source = operands = problem(*case)
    around = torch.stack([x, x + 1, x], -1)
    view = around[..., 1].sub_(1)
    assert impl.index_add_(view, dim, index, source, alpha=3) is view
    assert_equal(around, torch.stack([x, exact(*operands, 3), x], -1))


@pytest.mark.parametrize("dtype", SUMMABLE)
@pytest.mark.parametrize("case", [ROWS, NARROW])
def test_dtypes(impl, dtype, case):
    x, *others = operands = problem(*case[:3], dtype)
    alpha = 2 - 1j if dtype.is_complex else 1 if dtype is torch.bool else 50
    alpha = 2 if dtype.itemsize == 1 and dtype.is_floating_point else alpha
    assert_equal(impl.index_add(*operands, alpha=alpha), exact(*operands, alpha))
    assert_equal(impl.index_add_(x.clone(), *others), exact(*operands))


@pytest.mark.parametrize("width", [1, 32])
def test_int64_sums_are_exact(impl, width):
    source = tensor([2**62, 1, 2**53])[:, None].expand(3, width)
    result = impl.index_add(source[:1] * 0 - 7, 0, tensor([0, 0, 0]), source)
    assert result.tolist() == [[2**62 + 2**53 - 6] * width]


@pytest.mark.parametrize("case", WAYS)
def test_a_target_with_no_entries_keeps_its_bits(bitsieve, case, either_mode):
    x, dim, index, source = problem(*case)
    x.select(dim, -1).copy_(kept := random_bits(*x.select(dim, -1).shape, dtype=x.dtype))
    assert_same(bitsieve.index_add(x, dim, index, source).select(dim, -1), kept)


# The input's shape, dim, the index's shape and what it is expanded from, and src's shape
SCATTERS = [
    ((5, 6), 0, (9, 6), (9, 6), (9, 6)),
    ((5, 6), 1, (4, 9), (4, 9), (7, 11)),
    ((3, 5, 40), 1, (3, 9, 40), (3, 9, 1), (3, 9, 40)),
    ((3, 5, 40), 1, (2, 9, 33), (2, 9, 1), (3, 10, 41)),
    ((40, 3, 5), 2, (40, 3, 300), (1, 3, 300), (40, 3, 300)),
    ((2, 90, 32), 1, (2, 4, 32), (2, 1, 1), (2, 4, 32)),
    ((), 0, (), (), ()),
    ((), 0, (3,), (3,), (4,)),
    ((3, 4), 1, (3, 9001), (3, 9001), (3, 9001)),
    ((4,), 0, (), (), (2,)),
    ((4,), 0, (1,), (1,), ()),
    ((2, 3), 1, (5, 0, 7), (5, 0, 7), (1,)),
]


@pytest.mark.parametrize("case", SCATTERS)
def test_scatter_add(impl, case, either_mode):
    shape, dim, index_shape, compact, src_shape = case
    x, src = whole(*shape), whole(*src_shape)
    index = randint(0, (shape or (1,))[dim], *compact).expand(index_shape)
    want = x.cpu().scatter_add(dim, index.cpu().contiguous(), src.cpu()).to(x.device)
    assert_equal(impl.scatter_add(x, dim, index.int(), src), want)
    assert_equal(impl.scatter_add_(x, dim, index, src), want)
    assert_equal(x, want)


def test_the_gradient_of_a_src_that_is_larger_than_the_index(impl):
    def add(x, src):
        return impl.scatter_add(x, 1, tensor([[2, 0]]), src)

    by_input, by_src = gradients(add, randn(2, 3), randn(2, 3))
    assert (by_input.tolist(), by_src.tolist()) == ([[1, 2, 3], [4, 5, 6]], [[3, 1, 0], [0, 0, 0]])


@pytest.mark.parametrize(("dtype", "alpha"), [(F32, 1), (BF16, -2), (torch.complex64, 1 + 2j)])
@pytest.mark.parametrize("name", ["index_add", "index_add_"])
def test_gradients(impl, name, dtype, alpha):
    x, dim, index, source = problem(*ROWS[:3], dtype)

    def through_a_view(owner, scale, alpha):
        def add(x, source):
            around = x.repeat(1, 2)
            result = getattr(owner, name)(around[:, 40:], dim, index, source * scale, alpha=alpha)
            return torch.cat([around, result], 1)

        return gradients(add, x, source)

    # torch's own gradient forgets to conjugate alpha.
    for pair in zip(through_a_view(impl, 1, alpha), through_a_view(torch.Tensor, alpha, 1)):
        assert_equal(*pair)


def test_an_in_place_sum_is_seen_by_autograd(impl):
    x, scale = randn(2), randn(2).requires_grad_()
    product = (x * scale).sum()
    impl.index_add_(x, 0, tensor([0]), randn(1))
    with pytest.raises(RuntimeError, match="modified by an inplace operation"):
        product.backward()


def test_a_leaf_is_only_updated_without_gradients(impl):
    leaf, operands = tensor([1.0, 2.0]).requires_grad_(), (0, tensor([1]), tensor([5.0]))
    for destination in (leaf, leaf[:]):
        with pytest.raises(RuntimeError, match="leaf Variable"):
            impl.index_add_(destination, *operands)
    assert leaf.tolist() == [1, 2]
    with torch.no_grad():
        assert impl.index_add_(leaf, *operands).tolist() == [1, 7]
    assert leaf.is_leaf


def test_an_inference_tensor_is_only_updated_in_its_mode(impl):
    with torch.inference_mode():
        x, *others = tensor([1.0]), 0, tensor([0]), tensor([1.0])
        for _ in range(3):
            impl.index_add_(x, *others)
    assert x.item() == 4
    with pytest.raises(RuntimeError, match="inference"):
        impl.index_add_(x, *others)


def test_a_destination_beside_its_source(impl):
    x = tensor([[1, 2], [3, 4], [5, 6]])
    impl.index_add_(x[1:, 0], 0, tensor([1, 0]), x[:2, 0])
    assert x.tolist() == [[1, 2], [6, 4], [6, 6]]


@pytest.mark.parametrize("width", [1, slow(128)])
def test_70000_bf16_ones_are_rounded_once(impl, width, either_mode):
    ones = tensor(1, BF16).expand(70_000, width)
    result = impl.index_add(ones[:2] * 0, 0, tensor(1).expand(70_000), ones)
    assert_same(result, tensor([[0], [70_000]], BF16).expand(2, width))


@pytest.mark.parametrize("width", [1, 32])
def test_the_input_joins_the_sum_before_it_is_rounded(impl, width, either_mode):
    source = tensor([256, 1], BF16)[:, None].expand(2, width)
    assert impl.index_add(source[1:], 0, tensor([0, 0]), source).tolist() == [[258] * width]


def test_empty_operands(impl):
    x, none = randn(3, 40), tensor([], torch.int64)
    assert_same(impl.index_add(x, 0, none, x[:0]), x)
    assert_same(impl.index_add(x[:0], 0, none, x[:0]), x[:0])
    assert_same(impl.index_add(x[:, :0], 0, tensor([2]), x[:1, :0]), x[:, :0])
    assert impl.index_add(x, 0, none, x[:0]).data_ptr() != x.data_ptr()
    by_input, by_source = gradients(
        lambda x, y: impl.index_add(x, 0, none, y), x[:1, :2], x[:0, :2]
    )
    assert (by_input.tolist(), by_source.shape) == ([[1, 2]], (0, 2))


def test_0_dim_operands(impl):
    assert impl.index_add(tensor([[1], [2]]), 0, tensor(1), tensor([[5]])).tolist() == [[1], [7]]
    assert_same(impl.index_add_(tensor(1), -1, tensor([0]), tensor(5)), tensor(6))


@pytest.mark.parametrize(
    ("dtype", "alpha"),
    [(torch.int32, 2.9), (torch.uint8, -3), (F32, True), (torch.bool, 0), (F32, torch.tensor(0.5))],
)
def test_alpha_is_read_as_torch_reads_it(impl, dtype, alpha):
    operands = tensor([9, 0], dtype), 0, tensor([1, 0]), tensor([1, 2], dtype)
    assert_same(impl.index_add(*operands, alpha=alpha), torch.index_add(*operands, alpha=alpha))


@pytest.mark.parametrize("case", [((3, 40), 0, 3), ((3, 3), 0, 3), ((3, 40), 1, 40)])
@pytest.mark.parametrize("dtype", [torch.int8, torch.int32])
def test_offsets_past_32_bits(bitsieve, case, dtype):
    x, dim, index, source = operands = problem(*case, dtype)
    got = bitsieve.index_add_(far_apart(x), dim, index.int(), far_apart(source))
    assert_same(got, exact(*operands))


@pytest.mark.parametrize("entries", [300, slow(300_007)])
def test_rows_have_the_same_bits_in_every_layout_and_mode(bitsieve, entries):
    x, source = randn(5, 6, 8), randn(entries, 6, 8)
    index = randint(-20, 5, entries).clamp(min=0)
    want = bitsieve.index_add(x, 0, index, source, alpha=0.3)
    torch.testing.assert_close(want, exact(x, 0, index, source, 0.3), rtol=1e-5, atol=1e-3)
    for turn, layout in enumerate(LAYOUTS):
        with deterministic(turn % 2 == 0):
            assert_same(bitsieve.index_add_(layout(x), 0, index, layout(source), alpha=0.3), want)


def test_the_error_bound_of_the_fixed_point(bitsieve, launches):
    """Each addend may lose 2^-54 of the largest, times the line's length as a power of two."""
    cancelling = tensor([1e10, -1e10, *[1e-4] * 1022])
    index = torch.stack([tensor([0] * 1024), randint(0, 5, 1024)])
    src = torch.stack([cancelling, randn(1024) * 1e6 ** (index[1] - 2.0)])
    zeros = src.new_zeros(2, 5)
    with deterministic():
        got = bitsieve.scatter_add(zeros, 1, index, src)
    assert launches == ["_send", "_send", "_finish"]
    for line, target in [(0, 0), *((1, target) for target in range(5))]:
        addends = src[line, index[line] == target].tolist()
        want, largest = math.fsum(addends), max(map(abs, addends))
        allowed = len(addends) * 1024 * 2**-54 * largest + abs(want) * 2**-24
        assert abs(got[line, target].item() - want) <= allowed
    assert got[0, 0] == 0  # where the true sum is 0.1022


@pytest.mark.parametrize(("entries", "last"), [(2**15, "_finish"), (2**15 + 1, "_join_pieces")])
def test_a_deterministic_sum_loses_under_one_rounding_of_its_largest_addend(
    bitsieve, launches, entries, last
):
    """The small addends are just under half of the fixed point's step, which is its worst case."""
    source = tensor([1.0, -1.0, *[0.999 * 2**-39] * (entries - 2)])
    with deterministic():
        got = bitsieve.index_add(source[:1] * 0, 0, tensor(0).expand(entries), source)
    assert abs(got.item() - math.fsum(source.tolist())) < 2**-24
    assert launches[-1] == last


@pytest.mark.parametrize("dtype", [slow(BF16), torch.float16, slow(F32)])
@pytest.mark.parametrize(("width", "mode"), [(32, False), (1, True), (1, False)])
def test_subnormals(bitsieve, dtype, width, mode):
    least = tensor(1, torch.int32 if dtype is F32 else torch.int16).view(dtype)
    source = least.expand(3, width)
    with deterministic(mode):
        got = bitsieve.index_add(source[:1] * 0, 0, tensor([0, 0, 0]), source)
    is_flushed = width == 1 and not mode and dtype is not torch.float16  # by a float32 atomic
    assert_same(got, source[:1] * (0 if is_flushed else 3))


@pytest.mark.skipif(ON_GPU, reason="a device-side assertion; see test_gpu.py")
@pytest.mark.parametrize("bad", [-1, 3, 2**32])
@pytest.mark.parametrize("width", [1, 32])
def test_a_bad_index_changes_nothing(impl, bad, width):
    x, index = randn(3, width), tensor([0, 1, bad])
    before, spread = x.clone(), index[:, None].expand_as(x)
    for name, at in [("index_add", index), ("scatter_add", spread)]:
        for function in (getattr(impl, name), getattr(impl, name + "_")):
            with pytest.raises(RuntimeError, match=f"index {bad} is out of bounds for dimension 0"):
                function(x, 0, at, before)
    assert_same(x, before)


def test_bad_arguments(impl, launches):
    x, index, at = randn(2, 3), tensor([0, 1]), tensor([[0, 1]])
    y, wide = x.clone(), x.to(torch.uint16)
    for error, message, function, arguments in [
        (IndexError, "dim must be", "index_add", (x, 2, index, y)),
        (IndexError, "index must be a vector", "index_add", (x, 0, at, y)),
        (RuntimeError, "index must be int32 or int64", "index_add", (x, 0, index.float(), y)),
        (RuntimeError, r"\[2, 2\], got \[2, 3\]", "index_add", (x, 1, index, y)),
        (RuntimeError, "source must have the data's dtype", "index_add", (x, 0, index, y.half())),
        (RuntimeError, "with size 0", "index_add", (x[:0], 0, index, y)),
        (NotImplementedError, "no arithmetic in torch.uint16", "index_add", (wide, 0, index, wide)),
        (TypeError, "src must be a Tensor", "scatter_add", (x, 0, at, 1.0)),
        (RuntimeError, "number of dimensions as src", "scatter_add", (x, 0, at, y[0])),
        (RuntimeError, "no larger than src", "scatter_add", (x, 0, at, y[:, :1])),
        (RuntimeError, "no larger than input", "scatter_add", (x[:, :1], 0, at, y)),
        (RuntimeError, "must not be expanded", "index_add_", (x[:1].expand(2, 3), 0, index, y)),
        (RuntimeError, "must not share memory", "index_add_", (x, 0, index, x)),
        (RuntimeError, "must not share memory", "scatter_add_", (at, 1, at, at + 1)),
        (TypeError, "input must be a Tensor", "scatter_add_", ([1], 0, at, y)),
    ]:
        with pytest.raises(error, match=message):
            getattr(impl, function)(*arguments)
    for error, alpha in [(RuntimeError, 1j), (RuntimeError, 1e39), (TypeError, "2")]:
        with pytest.raises(error, match="alpha must be"):
            impl.index_add_(x, 0, index, y, alpha=alpha)
    assert_same(x, y)
    assert not launches
