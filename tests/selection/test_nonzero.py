import pytest
import torch

from ..helpers import (
    LARGE,
    LAYOUTS,
    SMALL,
    assert_same,
    far_apart,
    padded,
    randn,
    random_mask,
    tensor,
)

SHAPES = [(), (1,), (SMALL,), (LARGE,), (7, 11), (171, 103), (5, 1, 33, 40), (0,), (2, 0, 3)]


@pytest.mark.kernels_ci
@pytest.mark.parametrize("shape", SHAPES)
@pytest.mark.parametrize("density", [0, 0.03, 0.5, 1])
def test_shapes(impl, shape, density):
    mask = random_mask(*shape, density=density)
    found = impl.nonzero(mask)
    assert_same(found, mask.nonzero())
    assert found.t().is_contiguous()
    assert_same(impl.nonzero(mask, as_tuple=True), mask.nonzero(as_tuple=True))


@pytest.mark.parametrize("shape", SHAPES)
@pytest.mark.parametrize(("size", "fill"), [(0, -1), (30, -1), (11_001, 2**40)])
def test_static(impl, shape, size, fill):
    mask = random_mask(*shape)
    found = impl.nonzero_static(mask, size=size, fill_value=fill)
    assert_same(found, padded(mask.nonzero(), size, fill))
    assert found.is_contiguous()


@pytest.mark.parametrize("repeats", [1, 1000])
@pytest.mark.parametrize(
    "dtype",
    [torch.float8_e4m3fn, torch.float8_e5m2, torch.float16, torch.bfloat16, torch.float32,
     torch.float64],
)  # fmt: skip
def test_nan_and_subnormals_count_but_negative_zero_does_not(impl, repeats, dtype):
    subnormal = torch.finfo(dtype).smallest_normal / 4
    x = torch.tensor([0.0, -0.0, torch.nan, subnormal, -1.0] * repeats, dtype=torch.float64)
    want = tensor([False, False, True, True, True] * repeats).nonzero()
    assert_same(impl.nonzero(x.to(dtype).to(want.device)), want)


@pytest.mark.parametrize("repeats", [1, 1000])
@pytest.mark.parametrize(
    ("dtype", "values", "flags"),
    [
        (torch.uint8, [0, 128, 255, 0, 1], "01101"),
        (torch.uint32, [0, 2**31, 256, 0, 1], "01101"),
        (torch.int64, [0, -(2**63), 2**32, 0, 1], "01101"),
        (torch.complex32, [0, 1j, 1, complex(-0.0, -0.0), complex(0, torch.nan)], "01101"),
        (torch.complex64, [0, 1j, 1, complex(-0.0, -0.0), complex(0, torch.nan)], "01101"),
        (torch.complex128, [0, 1j, 1, complex(-0.0, -0.0), complex(0, torch.nan)], "01101"),
        (torch.float8_e4m3fnuz, [0, torch.nan, 1, 0, -1], "01101"),
        (torch.float8_e8m0fnu, [2**-127, 1, 2, 4, 8], "11111"),
    ],
)
def test_other_dtypes(impl, repeats, dtype, values, flags):
    want = tensor([flag == "1" for flag in flags * repeats]).nonzero()
    assert_same(impl.nonzero(tensor(values * repeats, dtype)), want)


@pytest.mark.parametrize("layout", LAYOUTS)
@pytest.mark.parametrize("rows", [7, 171])
def test_layouts(impl, layout, rows):
    x = randn(rows, 103).relu()
    assert_same(impl.nonzero(layout(x)), x.nonzero())


def test_views(impl):
    x = randn(171, 40, dtype=torch.complex128) * random_mask(171, 40)
    expanded = (x[:, :1].expand(-1, 48), x[:1].expand(171, -1))
    for view in (x.conj(), x.conj().imag, x.clone().requires_grad_(), *expanded):
        assert_same(impl.nonzero(view), view.nonzero())


def test_offsets_past_32_bits(bitsieve):
    mask = random_mask(3, 2000)
    assert_same(bitsieve.nonzero(far_apart(mask)), mask.nonzero())


def test_size_may_be_a_tensor(impl):
    assert impl.nonzero_static(tensor([0, 3]), size=torch.tensor(2)).tolist() == [[1], [-1]]


def test_bad_arguments(impl, launches):
    with pytest.raises(TypeError, match="input must be a Tensor"):
        impl.nonzero([1])
    with pytest.raises(RuntimeError, match="size must be a non-negative"):
        impl.nonzero_static(randn(3), size=-1)
    with pytest.raises(TypeError, match="fill_value must be an int, got float"):
        impl.nonzero_static(randn(3), size=1, fill_value=1.5)
    assert not launches
