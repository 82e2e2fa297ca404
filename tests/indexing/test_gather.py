from functools import partial

import pytest
import torch

from ..helpers import (
    DTYPES,
    LAYOUTS,
    ON_GPU,
    as_bytes,
    assert_same,
    deterministic,
    far_apart,
    from_bytes,
    gradients,
    randint,
    randn,
    random_bits,
    slow,
    tensor,
)

pytestmark = pytest.mark.usefixtures("small_gpu")

# input shape, dim, index shape
DIRECT, STAGED = ((137, 50), 1, (135, 61)), ((3, 4501), -1, (2, 2503))
PANELS, SLABS = ((900, 150), 0, (160, 141)), ((100, 150), 0, (61, 141))
CASES = [
    DIRECT,
    STAGED,
    PANELS,
    SLABS,
    ((1, 70, 9, 33), 1, (1, 90, 7, 30)),
    ((2, 1100), 1, (2, 9001)),
    ((3, 17_001), 1, (3, 6001)),
    ((2, 3, 2048), 2, (2, 2, 2048)),
    ((1100, 1), 0, (700, 1)),
    ((3, 4501), 1, (3, 1)),
    ((50, 137), 0, (61, 135)),
    ((5, 9, 7, 11), -3, (4, 13, 7, 10)),
    ((3000,), 0, (2500,)),
    ((), 0, ()),
    ((), -1, (2,)),
    ((2,), 0, ()),
    ((2, 3), 1, (5, 0, 7)),
]


def problem(shape, dim, index_shape):
    return randn(*shape), dim, randint(0, (shape or (1,))[dim], *index_shape)


@pytest.mark.kernels_ci
@pytest.mark.compiler
@pytest.mark.parametrize("case", CASES)
@pytest.mark.parametrize("dtype", [torch.int32, torch.int64])
def test_shapes(impl, case, dtype):
    x, dim, index = problem(*case)
    assert_same(impl.gather(x, dim, index.to(dtype)), x.gather(dim, index))


def test_paths(bitsieve, launches):
    for case in (DIRECT, STAGED, PANELS, SLABS):
        bitsieve.gather(*problem(*case))
    slabs = ["_copy_slab", "_gather_slab"] * 3
    assert launches == ["_gather_direct", "_gather_staged", "_gather_direct", *slabs]
    x, dim, index = problem(*PANELS)
    sizes = x.shape, x.stride(), x.itemsize, dim, index.shape, index.stride()
    geometry = bitsieve._triton.indexing.walk.Geometry(bitsieve._runtime.devices.caches(x), *sizes)
    assert geometry.tiling(index.numel(), 256)[2] == 16


@pytest.mark.parametrize("case", CASES)
def test_gradient(impl, case, either_mode):
    x, dim, index = problem(*case)
    assert_same(
        gradients(lambda x: impl.gather(x, dim, index), x),
        # On the CPU, since torch's deterministic GPU backward fails on a 0-dim input.
        gradients(lambda x: x.cpu().gather(dim, index.cpu()).to(x.device), x),
    )


@pytest.mark.parametrize("dtype", DTYPES)
@pytest.mark.parametrize("case", [DIRECT, STAGED])
def test_values_move_bit_for_bit(impl, dtype, case):
    _, _, index = problem(*case)
    x = random_bits(*case[0], dtype=dtype)
    want = as_bytes(x)[: len(index)].take_along_dim(index[..., None], 1)
    assert_same(impl.gather(x, 1, index), from_bytes(want, dtype))


@pytest.mark.parametrize("dtype", DTYPES)
def test_slabs_move_values_bit_for_bit_and_fill(bitsieve, dtype):
    x, index = random_bits(100, 330, dtype=dtype), randint(-1, 101, 50, 330)
    ours, twin = (b.gather(x, 0, index, fill_value=1) for b in (bitsieve, bitsieve.reference))
    assert_same(ours, twin)


@pytest.mark.parametrize("layout", LAYOUTS)
@pytest.mark.parametrize("case", [DIRECT, STAGED, PANELS, SLABS])
def test_layouts(impl, layout, case):
    x, dim, index = problem(*case)
    assert_same(impl.gather(layout(x), dim, layout(index)), x.gather(dim, index))
    assert_same(impl.gather(x, dim, layout(index)), x.gather(dim, index))


@pytest.mark.parametrize("dim", range(4))
@pytest.mark.parametrize("cut", range(1, 4))
def test_an_index_and_an_input_that_fold_at_different_dims(bitsieve, dim, cut, either_mode):
    x = randn(3, 4, 5, 6)
    index = randint(0, 3, *x.shape).repeat_interleave(2, cut).narrow(cut, 1, x.shape[cut])
    ours, twin = (partial(b.gather, dim=dim, index=index) for b in (bitsieve, torch))
    assert_same((ours(x), gradients(ours, x)), (twin(x), gradients(twin, x)))


# input shape, dim, index shape, and the shape that it is expanded from
ROWS = [
    ((9, 64), 0, (70, 64), (70, 1)),
    ((3, 9, 1100), 1, (2, 5, 1100), (2, 5, 1)),
    ((3, 9, 40), 1, (3, 20, 24), (1, 20, 1)),
    ((9, 3, 5, 7), 0, (20, 3, 5, 7), (20, 1, 1, 1)),
    ((9, 3, 5, 11), 0, (20, 3, 4, 9), (20, 1, 1, 1)),
    ((9, 3, 33), 0, (20, 3, 33), (20, 3, 1)),
    ((9, 33), 0, (1, 33), (1, 1)),
    ((4, 2500), 0, (7, 2500), (7, 1)),
]


@pytest.mark.parametrize("case", ROWS)
def test_an_expanded_index_moves_whole_rows(bitsieve, launches, case, either_mode):
    shape, dim, index_shape, compact = case
    x, index = randn(*shape), randint(0, shape[dim], *compact).expand(index_shape)
    assert_same(bitsieve.gather(x, dim, index), x.gather(dim, index))
    assert launches == ["_gather_rows"]
    for layout in LAYOUTS:
        assert_same(bitsieve.gather(layout(x), dim, index), x.gather(dim, index))

    padded = (index[tuple(map(slice, compact))] - 1).expand(index_shape)
    for at, fill in ((index, None), (padded, 7)):
        ours, twin = (
            partial(module.gather, dim=dim, index=at, fill_value=fill)
            for module in (bitsieve, bitsieve.reference)
        )
        assert_same(ours(x), twin(x))
        assert_same(gradients(ours, x), gradients(twin, x))


@pytest.mark.compiler
def test_the_deterministic_gradient_of_wide_rows(bitsieve, launches):
    x, index = randn(3, 300), randint(0, 3, 9, 1).expand(9, 300)
    with deterministic():
        got = gradients(lambda x: bitsieve.gather(x, 0, index), x)
    assert_same(got, gradients(lambda x: x[index[:, 0]], x))
    assert launches[-1] == "_reduce_runs"


def test_gradient_of_an_expanded_index_narrower_than_the_input(impl):
    x, index = randn(9, 40), randint(0, 9, 20, 1).expand(20, 32)
    assert_same(
        gradients(lambda x: impl.gather(x, 0, index), x),
        gradients(lambda x: x[index[:, 0], :32], x),
    )


def test_expanded_and_conjugate_views(impl):
    x = randn(3, 5, 2, dtype=torch.complex64)
    first = tensor([0, 0, 0]).view(3, 1, 1).expand(3, 1, 2)
    for view in (x, x.conj(), x.conj().imag, x[:1].expand(3, 5, 2)):
        assert_same(impl.gather(view, -2, first), view[:, :1])


@pytest.mark.parametrize(("dim", "columns"), [(0, 5), (1, 5), (1, 4200)])
def test_offsets_past_32_bits(bitsieve, dim, columns):
    x = random_bits(3, columns, dtype=torch.int8)
    index = randint(0, x.shape[dim], 3, columns)
    assert_same(bitsieve.gather(far_apart(x), dim, index.int()), x.gather(dim, index))


@pytest.mark.parametrize("case", [DIRECT, STAGED])
def test_fill_value(impl, case, either_mode):
    x, dim, index = problem(*case)
    wild = index.clone()
    wild[1, :5] = tensor([-1, -100, x.shape[dim], 2**32, -(2**63)])

    def with_torch(x):
        return x.gather(dim, index).masked_fill(wild != index, -torch.inf)

    def ours(x):
        return impl.gather(x, dim, wild, fill_value=-torch.inf)

    assert_same(ours(x), with_torch(x))
    assert_same(gradients(ours, x), gradients(with_torch, x))


def test_fill_value_on_an_empty_dim(impl):
    assert impl.gather(randn(2, 0), 1, tensor([[0], [1]]), fill_value=4).tolist() == [[4], [4]]


@pytest.mark.skipif(ON_GPU, reason="a device-side assertion; see test_gpu.py")
@pytest.mark.parametrize("bad", [-1, 3, 2**32])
def test_index_out_of_range(impl, bad):
    with pytest.raises(RuntimeError, match=f"index {bad} is out of bounds for dimension 1"):
        impl.gather(randn(2, 3), 1, tensor([[0, bad]]))


def test_half_precision_gradients_accumulate_in_float32(bitsieve, either_mode):
    x = tensor([1.0], torch.bfloat16).requires_grad_()
    bitsieve.gather(x, 0, tensor([0] * 1000)).sum().backward()
    assert x.grad.item() == 1000


@pytest.mark.parametrize("size", [1, 20_000])
def test_a_bf16_gradient_is_rounded_to_nearest(impl, size, either_mode):
    x = randn(size).bfloat16().requires_grad_()
    impl.gather(x, 0, tensor([0] * 259)).sum().backward()
    assert x.grad[0].item() == 260


def gradient_of(bitsieve, x, dim, index, grad):
    x = x.detach().requires_grad_()
    return torch.autograd.grad(bitsieve.gather(x, dim, index), x, grad)[0]


@pytest.mark.parametrize(("size", "width"), [(3, 1), (20_000, 1), (3, 48), (3, 300)])
@pytest.mark.parametrize("layout", [torch.clone, *map(slow, LAYOUTS)])
def test_long_runs_of_one_index(bitsieve, size, width, layout, either_mode):
    index = tensor([0] * 70 + [1] * 300 + [2] * 14)[torch.randperm(384), None].expand(-1, width)
    x, grad = randn(size, width), randint(-9, 9, 384, width).float()
    want = torch.zeros_like(x).index_add(0, index[:, 0], grad)
    assert_same(gradient_of(bitsieve, x, 0, index, layout(grad)), want)


@pytest.mark.parametrize("layout", [torch.clone, *LAYOUTS])
@pytest.mark.parametrize("dtype", [torch.float32, torch.bfloat16, torch.float64])
def test_a_program_owns_each_long_line(bitsieve, launches, layout, dtype):
    x, index = randn(2, 3, 1101, dtype=dtype), randint(-1, 1102, 2, 3, 1500)
    ours, twin = (
        partial(module.gather, dim=2, index=layout(index), fill_value=0)
        for module in (bitsieve, bitsieve.reference)
    )
    assert_same(gradients(ours, x), gradients(twin, x))
    last = ["_add_by_lines", "_finish"] if dtype is torch.bfloat16 else ["_add_by_lines"]
    assert launches[-len(last) :] == last


@pytest.mark.compiler
@pytest.mark.parametrize("size", [10, 1000])
def test_gradients_of_any_magnitude(bitsieve, size, either_mode):
    inf, nan = torch.inf, torch.nan
    addends = [
        *([1e-30, 2e-30], [1e30, 2e30], [1.0, -1.0], [3e38, 3e38], [1.0, 2.0**-23]),
        *([inf, 1.0], [-inf, -inf], [inf, -inf], [nan, inf], [-1e-37, 0.0]),
    ]
    grad, index = tensor(addends), tensor(range(10)).repeat_interleave(2)
    result = gradient_of(bitsieve, randn(size), 0, index, grad.flatten())
    torch.testing.assert_close(result[:10], grad.sum(1), rtol=0, atol=0, equal_nan=True)
    assert not result[10:].any()


def test_the_error_of_a_long_sum(bitsieve, either_mode):
    index = randint(0, 5, 8, 2000)
    grad = randn(8, 2000) * 1e6 ** (index - 2.0)
    zeros = grad.new_zeros(8, 5, dtype=torch.float64)
    exact, scale = (zeros.scatter_add(1, index, g.double()) for g in (grad, grad.abs()))
    error = (gradient_of(bitsieve, zeros.float(), 1, index, grad) - exact).abs() / scale
    assert error.max() < (2**-24 if torch.are_deterministic_algorithms_enabled() else 2**-20)


@pytest.mark.parametrize(("taken", "kernel"), [(1, "_send"), (5, "_reduce_runs")])
def test_a_sparse_16_bit_gradient_needs_no_wide_buffer(bitsieve, launches, taken, kernel):
    x = tensor(0, torch.bfloat16).expand(128, 2**17)
    index = randint(0, 3, 128, taken) * 65_000
    result = gradient_of(bitsieve, x, 1, index, torch.ones_like(index, dtype=x.dtype))
    assert launches[-1] == kernel
    assert_same(result, x.scatter_add(1, index, x[:, :taken] + 1))


@pytest.mark.parametrize(
    "dtype", [torch.float16, torch.float64, torch.complex64, torch.float8_e5m2]
)
def test_gradient_dtypes(impl, dtype, either_mode):
    x, index = randn(3).to(dtype), tensor([2, 2, 0])
    assert_same(gradients(lambda x: impl.gather(x, 0, index), x)[0], tensor([3.0, 0, 3]).to(dtype))


@pytest.mark.parametrize(("fill", "last"), [(None, 0), (0, -100)])
@pytest.mark.parametrize("dtype", [torch.float32, torch.bfloat16])
def test_sparse_gradient(impl, fill, last, dtype):
    index = tensor([[2, 2, last]], torch.int32)
    (grad,) = gradients(
        lambda x: impl.gather(x, 1, index, sparse_grad=True, fill_value=fill),
        randn(2, 3, dtype=dtype),
    )
    assert grad.is_sparse
    assert grad.to_dense().tolist() == [[3 if last == 0 else 0, 0, 3], [0, 0, 0]]


def test_out(impl):
    x, index = tensor([[1, 2, 3], [4, 5, 6]]), tensor([[2, 1], [0, 1]])
    for out in (x.new_empty(0), x.new_empty(2, 2), x.new_empty(2, 2).t(), index):
        assert impl.gather(x, 1, index, out=out) is out
        assert out.tolist() == [[3, 2], [4, 5]]


def test_out_is_never_resized_over_an_operand(impl, launches):
    x, index = tensor([5, 6, 7]), tensor([2, 1, 0, 9, 9])
    for out in (x[:0], index[:1], index[2:3]):
        with pytest.raises(RuntimeError, match="once it is resized"):
            impl.gather(x, 0, index[1:3], out=out)
    assert (x.tolist(), index.tolist(), launches) == ([5, 6, 7], [2, 1, 0, 9, 9], [])
    assert impl.gather(x, 0, index[1:3], out=index[3:3]).tolist() == [6, 5]


def test_writing_to_out_is_seen_by_autograd(impl):
    out, scale = randn(2), randn(2).requires_grad_()
    product = (out * scale).sum()
    impl.gather(randn(3), 0, tensor([2, 0]), out=out)
    with pytest.raises(RuntimeError, match="modified by an inplace operation"):
        product.backward()


def test_an_empty_index_may_have_any_dtype(impl):
    assert_same(impl.gather(randn(2, 3), 1, randn(0)), randn(0))


def test_bad_arguments(impl, launches):
    x, index = randn(2, 3), tensor([[0]])
    for error, message, arguments in [
        (IndexError, r"dim must be in the range \[-2, 1\], got 2", (x, 2, index)),
        (IndexError, "dim must be", (x, 5, index[:0])),
        (TypeError, "dim must be an int", (x, None, index)),
        (TypeError, "index must be a Tensor", (x, 0, [[0]])),
        (RuntimeError, "index must be int32 or int64", (x, 0, index.short())),
        (RuntimeError, "same number of dimensions", (x, 0, index[0])),
        (RuntimeError, "no larger than input", (x, 1, index.expand(3, 1))),
        (RuntimeError, "out of bounds for dimension 1 with size 0", (x[:, :0], 1, index)),
    ]:
        with pytest.raises(error, match=message):
            impl.gather(*arguments)
    with pytest.raises(RuntimeError, match="share memory"):
        impl.gather(x, 0, index, out=x)
    assert not launches
