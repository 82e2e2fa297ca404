"""masked_scatter_ and Selection.put_."""

import pytest
import torch

from ..helpers import (
    DEVICE,
    DTYPES,
    ON_GPU,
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


@pytest.fixture(params=["masked_scatter_", "put_"])
def write(request, impl):
    """`x[mask] = source[:count]`, by either function."""
    if request.param == "put_":
        return lambda x, mask, source: impl.Selection(mask).put_(x, source)
    return lambda x, mask, source: impl.masked_scatter_(
        x, mask[(..., *[None] * (x.ndim - mask.ndim))], source
    )


VIEWS = {
    "sliced": lambda x: x[1:-1, 3:43],
    "stepped": lambda x: x[1::2, ::2],
    "transposed": lambda x: x[1:, 1:-1].t(),
    "misaligned": lambda x: x.view(-1)[1:-47].view(-1, 48),
    "narrow": lambda x: x[:, 5:8],
}


@pytest.mark.kernels_ci
@pytest.mark.parametrize("view", VIEWS)
@pytest.mark.parametrize("mask_dims", [1, 2])
def test_writes_through_a_view_and_nothing_else(write, view, mask_dims):
    whole = randn(50, 48)
    want, x = whole.clone(), VIEWS[view](whole)
    mask = random_mask(*x.shape[:mask_dims])
    source = randn(int(mask.sum()) + 1, *x.shape[mask_dims:])
    VIEWS[view](want)[mask] = source[:-1]
    assert write(x, mask, source) is x
    assert_same(whole, want)


@pytest.mark.parametrize("dtype", DTYPES)
def test_values_move_bit_for_bit(write, dtype):
    x, source = (random_bits(9, 6, dtype=dtype)[:, ::2] for _ in range(2))
    mask = random_mask(9)
    want = as_bytes(x).index_put((mask,), as_bytes(source)[: int(mask.sum())])
    assert_same(write(x, mask, source), from_bytes(want, dtype))


@pytest.mark.parametrize(
    ("shape", "mask_shape"),
    [((), ()), ((3, 5), ()), ((7, 9), (9,)), ((3, 7, 9), (3, 1, 9)), ((0, 3), (3,))],
)
def test_the_mask_broadcasts(impl, shape, mask_shape):
    x, mask, source = randn(*shape), random_mask(*mask_shape, density=0.7), randn(20, 10)
    assert_same(impl.masked_scatter_(x.clone(), mask, source), x.masked_scatter(mask, source))


def test_gradients_through_a_view(write):
    mask, inputs = random_mask(9), (randn(9, 8), randn(9, 4))

    def through(write):
        def function(x, source):
            write((y := x * 2)[:, ::2], mask, source)
            return y

        return gradients(function, *inputs)

    assert_same(through(write), through(lambda x, m, s: x.masked_scatter_(m[:, None], s)))


def test_autograd_sees_the_change(write):
    mask, source = tensor([False, True]), tensor([7.0])
    x, weight = randn(2), randn(2).requires_grad_()
    product = x * weight
    write(x, mask, source)
    with pytest.raises(RuntimeError, match="modified by an inplace operation"):
        product.sum().backward()

    leaf = tensor([1.0, 2.0]).requires_grad_()
    with pytest.raises(RuntimeError, match="leaf"):
        write(leaf, mask, source)
    assert leaf.tolist() == [1, 2]
    with torch.no_grad():
        assert write(leaf, mask, source).tolist() == [1, 7]
    assert write(x, mask, source.requires_grad_()).requires_grad


def test_a_conjugated_destination(write):
    x = tensor([1j, 2j])
    write(x.conj(), tensor([False, True]), tensor([3j]))
    assert x.tolist() == [1j, -3j]


def test_a_source_in_the_gaps_is_read_first(write):
    x = torch.arange(6000, device=DEVICE).view(-1, 2)
    want = x[:-1, 0].clone()
    write(x[1:, 0], random_mask(2999, density=1), x[:-1, 0])
    assert_same(x[1:, 0], want)


def test_offsets_past_32_bits(bitsieve):
    x, source = (random_bits(3, 50, dtype=torch.int8) for _ in range(2))
    mask = random_mask(3, 50, density=0.95)
    got = bitsieve.masked_scatter_(far_apart(x), mask, far_apart(source))
    assert_same(got, x.masked_scatter(mask, source))


@pytest.mark.skipif(ON_GPU, reason="a device-side assertion; see test_gpu.py")
def test_a_short_source_changes_nothing(write):
    x = randn(4, 3)
    before = x.clone()
    with pytest.raises(RuntimeError, match="source must have an entry"):
        write(x, random_mask(4, density=1), randn(3, 3))
    assert_same(x, before)


def test_a_refused_call_changes_nothing(write):
    x, mask = randn(4, 3), random_mask(4, density=1)
    before = x.clone()
    for error, message, arguments in [
        (RuntimeError, "must not share memory", (x, mask, x)),
        (RuntimeError, "must not share memory", (x[1:], mask[1:], x[:-1])),
        (RuntimeError, "must not be expanded", (x[:1].expand(4, 3), mask, before)),
        (RuntimeError, "source must have the data's dtype", (x, mask, before.double())),
        (RuntimeError, r"pass mask.bool\(\)", (x, mask.long(), before)),
        (TypeError, "source must be a Tensor", (x, mask, 1.0)),
    ]:
        with pytest.raises(error, match=message):
            write(*arguments)
    assert_same(x, before)
    assert x._version == 0


def test_an_empty_destination_is_never_expanded(write):
    x = randn(1, 0).expand(3, 0)
    assert write(x, random_mask(3), randn(3, 0)) is x


def test_the_destination_does_not_broadcast(impl):
    for mask in (random_mask(2, 3), random_mask(1, 2, 1)):
        with pytest.raises(RuntimeError, match=r"mask must broadcast to input \[2, 1\]"):
            impl.masked_scatter_(randn(2, 1), mask, randn(6))
    with pytest.raises(RuntimeError, match="must not share memory"):
        impl.masked_scatter_(mask, mask, mask.clone())
