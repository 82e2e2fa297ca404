import pytest
import torch

from ..helpers import (
    DTYPES,
    LAYOUTS,
    ON_GPU,
    as_bytes,
    assert_same,
    from_bytes,
    gradients,
    randint,
    randn,
    random_bits,
    tensor,
)


@pytest.mark.kernels_ci
@pytest.mark.parametrize("dim", [0, 1, -1])
@pytest.mark.parametrize("layout", [torch.clone, *LAYOUTS])
def test_values_and_gradients(impl, dim, layout):
    x, index = randn(5, 7, 12), randint(0, 5, 9)
    ours, twin = (lambda x, m=m: m.index_select(x, dim, layout(index)) for m in (impl, torch))
    assert_same(ours(layout(x)), twin(x))
    assert ours(layout(x)).is_contiguous()
    assert_same(gradients(ours, layout(x)), gradients(twin, x))


@pytest.mark.parametrize(
    "layout", [pytest.param(torch.clone, marks=pytest.mark.compiler), *LAYOUTS]
)
@pytest.mark.parametrize(
    ("shape", "dim", "kernel"),
    [
        ((2, 3, 9), 2, "_gather_planes"),
        ((5, 9, 2), 1, "_gather_planes"),
        ((240, 128), 0, "_sort_blocks"),
        ((100, 128), 0, "_gather_rows"),
    ],
)
def test_paths(bitsieve, launches, small_gpu, shape, dim, kernel, layout):
    x, index = randn(*shape), randint(-1, shape[dim] + 1, 1001)
    want = bitsieve.reference.index_select(x, dim, index, fill_value=2)
    assert_same(bitsieve.index_select(layout(x), dim, layout(index), fill_value=2), want)
    assert launches[0] == kernel or layout is not torch.clone


@pytest.mark.parametrize("dtype", DTYPES)
def test_values_move_bit_for_bit(impl, dtype):
    x, index = random_bits(5, 40, dtype=dtype), randint(0, 5, 9, dtype=torch.int32)
    assert_same(impl.index_select(x, 0, index), from_bytes(as_bytes(x)[index], dtype))


@pytest.mark.parametrize("dim", [0, 1])
def test_sizes_that_change_from_call_to_call(bitsieve, dim):
    for rows, taken in [(9, 5), (7, 5), (8, 30), (1, 3), (6, 1), (6, 0), (0, 0), (9, 5), (9, 6)]:
        x = randn(rows, 16)
        index = randint(0, x.shape[dim] or 1, taken)
        assert_same(bitsieve.index_select(x, dim, index), x.index_select(dim, index))
    with pytest.raises(RuntimeError, match="with size 0"):
        bitsieve.index_select(randn(0, 16), 0, tensor([0] * 5))


def test_0_dim_operands(impl):
    assert impl.index_select(tensor([[1, 2], [3, 4]]), 1, tensor(1)).tolist() == [[2], [4]]
    for index in (tensor(0), tensor([0])):
        assert_same(impl.index_select(tensor(7), 0, index), tensor(7))


def test_fill_value(impl):
    def select(x):
        return impl.index_select(x, 0, tensor([1, -1, 2, 1]), fill_value=9)

    x = tensor([[1.0], [2.0]])
    assert select(x).tolist() == [[2], [9], [9], [2]]
    assert gradients(select, x)[0].tolist() == [[0], [5]]
    assert select(x[:0]).tolist() == [[9]] * 4


def test_out(impl):
    x = tensor([[1, 2, 3], [4, 5, 6]])
    for out in (x.new_empty(0), x.new_empty(2, 2), x.new_empty(2, 2).t()):
        assert impl.index_select(x, 1, tensor([2, 0]), out=out) is out
        assert out.tolist() == [[3, 1], [6, 4]]


@pytest.mark.skipif(ON_GPU, reason="a device-side assertion; see test_gpu.py")
@pytest.mark.parametrize("bad", [-1, 3, 2**32])
def test_index_out_of_range(impl, bad):
    with pytest.raises(RuntimeError, match=f"index {bad} is out of bounds for dimension 0"):
        impl.index_select(randn(3, 16), 0, tensor([0, bad]))


def test_bad_arguments(impl, launches):
    x, index = randn(2, 3), tensor([0])
    for error, message, arguments in [
        (IndexError, r"dim must be in the range \[-2, 1\], got 2", (x, 2, index)),
        (IndexError, "index must be a vector", (x, 0, index[None])),
        (TypeError, "index must be a Tensor", (x, 0, [0])),
        (RuntimeError, "index must be int32 or int64", (x, 0, randn(0))),
        (RuntimeError, "one element for a 0-dim input", (x[0, 0], 0, index.repeat(2))),
        (RuntimeError, "out of bounds for dimension 1 with size 0", (x[:, :0], 1, index)),
    ]:
        with pytest.raises(error, match=message):
            impl.index_select(*arguments)
    assert not launches
