import pytest
import torch

from ..helpers import (
    DTYPES,
    LARGE,
    LAYOUTS,
    ON_GPU,
    SMALL,
    as_bytes,
    assert_same,
    far_apart,
    from_bytes,
    gradients,
    randn,
    random_bits,
    random_mask,
    tensor,
)
from .test_masked_select import BROADCASTS


@pytest.mark.kernels_ci
@pytest.mark.parametrize("n", [1, SMALL, 16_384, LARGE])
@pytest.mark.parametrize("density", [0, 0.5, 1])
def test_source_of_the_exact_length(impl, n, density):
    x, mask = randn(n), random_mask(n, density=density)
    source = randn(int(mask.sum()))
    assert_same(impl.masked_scatter(x, mask, source), x.masked_scatter(mask, source))


@pytest.mark.parametrize("dtype", DTYPES)
@pytest.mark.parametrize("n", [SMALL, 5003])
def test_values_move_bit_for_bit(impl, dtype, n):
    x, mask, source = random_bits(n, dtype=dtype), random_mask(n), random_bits(n, dtype=dtype)
    want = as_bytes(x).index_put((mask,), as_bytes(source)[: int(mask.sum())])
    assert_same(impl.masked_scatter(x, mask, source), from_bytes(want, dtype))


@pytest.mark.parametrize("layout", LAYOUTS)
@pytest.mark.parametrize("mask_shape", [(7, 48), (170, 48), (170, 1)])
def test_layouts(impl, layout, mask_shape):
    rows = mask_shape[0]
    x, mask, source = randn(rows, 48), random_mask(*mask_shape), randn(3, rows, 16)
    result = impl.masked_scatter(layout(x), layout(mask), layout(source))
    assert_same(result, x.masked_scatter(mask, source))
    assert result.is_contiguous()


@pytest.mark.parametrize(("x_shape", "mask_shape"), BROADCASTS)
def test_broadcasting_and_gradients(impl, x_shape, mask_shape):
    x, mask = randn(*x_shape), random_mask(*mask_shape, density=0.7)
    source = randn(torch.broadcast_shapes(x_shape, mask_shape).numel() + 8, 1)
    assert_same(impl.masked_scatter(x, mask, source), x.masked_scatter(mask, source))
    assert_same(
        gradients(lambda x, source: impl.masked_scatter(x, mask, source), x, source),
        gradients(lambda x, source: x.masked_scatter(mask, source), x, source),
    )


@pytest.mark.parametrize("n", [SMALL, 5003])
def test_expanded_and_conjugate_sources(impl, n):
    x, mask = randn(n, dtype=torch.complex64), random_mask(n)
    for source in (x[:1].expand(n), x.conj()):
        assert_same(impl.masked_scatter(x, mask, source), x.masked_scatter(mask, source))


@pytest.mark.parametrize("columns", [5, 2000])
def test_offsets_past_32_bits(bitsieve, columns):
    x, source = (random_bits(3, columns, dtype=torch.int8) for _ in range(2))
    mask = random_mask(3, columns, density=0.95)
    result = bitsieve.masked_scatter(far_apart(x), mask, far_apart(source))
    assert_same(result, x.masked_scatter(mask, source))


@pytest.mark.skipif(ON_GPU, reason="a device-side assertion; see test_gpu.py")
@pytest.mark.parametrize("rows", [2, 5000])
def test_short_source_is_judged_after_broadcasting(impl, rows):
    for mask in (tensor([[True, True]]), tensor([[True]] * rows)):
        for length in (0, 2, 2 * rows - 1):
            with pytest.raises(RuntimeError, match="source must have an entry"):
                impl.masked_scatter(randn(rows, 2), mask, randn(length))


def test_bad_arguments(impl, launches):
    x, mask = randn(2, 3), random_mask(2, 3)
    with pytest.raises(RuntimeError, match="source must have the data's dtype"):
        impl.masked_scatter(x, mask, x.double())
    with pytest.raises(TypeError, match="source must be a Tensor"):
        impl.masked_scatter(x, mask, 1.0)
    with pytest.raises(RuntimeError, match="mask must have dtype"):
        impl.masked_scatter(x, mask.byte(), x)
    assert not launches
