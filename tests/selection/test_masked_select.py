import pytest
import torch

from ..helpers import (
    DTYPES,
    LARGE,
    LAYOUTS,
    SMALL,
    as_bytes,
    assert_same,
    far_apart,
    from_bytes,
    gradients,
    padded,
    randint,
    randn,
    random_bits,
    random_mask,
    tensor,
)

BROADCASTS = [
    ((), ()),
    ((), (2, 3)),
    ((70, 99), ()),
    ((2, 1), (3,)),
    ((70, 1), (1, 99)),
    ((70, 99), (99,)),
    ((70, 99), (70, 1)),
    ((1, 48), (170, 1)),
    ((9, 31, 24), (9, 31, 1)),
    ((9, 31, 24), (9, 1, 24)),
    ((3, 5000), (3, 1)),
    ((17_000, 2), (17_000, 1)),
    ((0, 3), (3,)),
    ((5, 0), (5, 1)),
]


@pytest.mark.kernels_ci
@pytest.mark.compiler
@pytest.mark.parametrize("n", [1, SMALL, 4096, 4097, 16_384, 35_011])
@pytest.mark.parametrize("density", [0, 0.01, 0.5, 1])
def test_sizes_and_densities(impl, n, density):
    x, mask = randn(n), random_mask(n, density=density)
    assert_same(impl.masked_select(x, mask), x.masked_select(mask))


def test_clustered_mask(impl):
    x, mask = randn(50_003), random_mask(50_003, density=0)
    mask[100:400] = mask[20_000:29_000] = mask[-70:] = True
    assert_same(impl.masked_select(x, mask), x.masked_select(mask))


@pytest.mark.parametrize("dtype", DTYPES)
@pytest.mark.parametrize(("rows", "width"), [(SMALL, 1), (LARGE, 1), (201, 24)])
def test_values_move_bit_for_bit(impl, dtype, rows, width):
    x, mask = random_bits(rows, width, dtype=dtype), random_mask(rows, 1)
    want = from_bytes(as_bytes(x)[mask[:, 0]], dtype).flatten()
    assert_same(impl.masked_select(x, mask), want)


@pytest.mark.parametrize("layout", LAYOUTS)
@pytest.mark.parametrize("shape", [(3, 7, 11), (3, 70, 101)])
def test_layouts(impl, layout, shape):
    x, mask = randn(*shape), random_mask(*shape)
    assert_same(impl.masked_select(layout(x), layout(mask)), x.masked_select(mask))
    assert_same(impl.masked_select(layout(x), mask[..., :1]), x.masked_select(mask[..., :1]))


@pytest.mark.parametrize("shape", [(9, 32), (131, 33), (17, 1031), (2, 9, 70)])
def test_transposed_data_and_masks(bitsieve, launches, shape):
    x, mask = (t.mT.contiguous().mT for t in (randn(*shape), random_mask(*shape)))
    assert_same(bitsieve.Selection(mask).take(x), x[mask])
    assert launches == ["_pack_rows", "_pack", "_take_tiles"]


@pytest.mark.parametrize("n", [1, 14, 47, 16_384, 16_389])
def test_a_mask_at_any_address(bitsieve, n):
    flags = random_mask(n + 16, density=0.05)
    flags[:17:2] = flags[-17::3] = True
    for start in (1, 4, 15):
        mask = flags[start:][:n]
        assert_same(bitsieve.Selection(mask).indices(), mask.nonzero()[:, 0])


@pytest.mark.parametrize("columns", [16, 48])
def test_a_mask_sliced_at_whole_vectors(bitsieve, columns):
    mask = random_mask(343, 64)[:, :columns]
    assert_same(bitsieve.nonzero(mask), mask.nonzero())


def test_a_mask_that_repeats_along_leading_dims_is_ranked_once(bitsieve):
    x, mask, saved = randn(3, 16_000).requires_grad_(), random_mask(16_000), []
    with torch.autograd.graph.saved_tensors_hooks(saved.append, lambda _: None):
        result = bitsieve.masked_select(x, mask)
    assert saved[0].nbytes < 0.19 * 16_384 and result._base is None


def test_order_is_logical_not_physical(impl):
    x = tensor([[0, 1], [2, 3]]).t()
    assert impl.masked_select(x, x >= 0).tolist() == [0, 2, 1, 3]


@pytest.mark.parametrize(("x_shape", "mask_shape"), BROADCASTS)
def test_broadcasting_and_gradient(impl, x_shape, mask_shape):
    x, mask = randn(*x_shape), random_mask(*mask_shape, density=0.7)
    assert_same(impl.masked_select(x, mask), x.masked_select(mask))
    assert_same(
        gradients(lambda x: impl.masked_select(x, mask), x),
        gradients(lambda x: x.masked_select(mask), x),
    )


@pytest.mark.parametrize("n", [SMALL, LARGE])
def test_any_nonzero_byte_is_true(impl, n):
    x, raw = randn(n), randint(0, 256, n, dtype=torch.uint8) * random_mask(n)
    assert_same(impl.masked_select(x, raw.view(torch.bool)), x[raw != 0])


@pytest.mark.parametrize("n", [SMALL, LARGE])
@pytest.mark.parametrize("dtype", [torch.complex64, torch.complex128])
def test_conjugate_and_negative_views(impl, n, dtype):
    x, mask = randn(n, dtype=dtype).conj(), random_mask(n)
    assert_same(impl.masked_select(x, mask), x[mask])
    assert_same(impl.masked_select(x.imag, mask), x.imag[mask])


@pytest.mark.parametrize("dtype", [torch.float8_e5m2, torch.bfloat16, torch.complex128])
def test_gradient_dtypes(impl, dtype):
    x, mask = randn(SMALL), random_mask(SMALL)
    (want,) = gradients(lambda x: x[mask], x)
    assert_same(gradients(lambda x: impl.masked_select(x, mask), x.to(dtype))[0], want.to(dtype))


@pytest.mark.parametrize("columns", [5, 6000])
def test_offsets_past_32_bits(bitsieve, columns):
    x, mask = random_bits(3, columns, dtype=torch.int8), random_mask(3, columns)
    assert_same(bitsieve.masked_select(far_apart(x), far_apart(mask)), x[mask])
    assert_same(bitsieve.masked_select(far_apart(x), tensor([[True]] * 3)), x.flatten())


@pytest.mark.parametrize("shapes", [((SMALL,),) * 2, ((LARGE,),) * 2, ((301, 24), (301, 1))])
@pytest.mark.parametrize("size", [None, 0, 1, 333, 4096, 21_003])
def test_static_pads_and_truncates(impl, shapes, size):
    x, mask = randn(*shapes[0]), random_mask(*shapes[1])

    def with_torch(x):
        return padded(x.masked_select(mask), x.numel() if size is None else size, -2.5)

    def ours(x):
        return impl.masked_select_static(x, mask, size=size, fill_value=-2.5)

    assert_same(ours(x), (with_torch(x), mask.expand_as(x).sum()))
    assert_same(gradients(lambda x: ours(x)[0], x), gradients(with_torch, x))


@pytest.mark.parametrize("n", [0, 5, 5000])
@pytest.mark.parametrize(
    ("dtype", "fill"),
    [(torch.bool, True), (torch.uint8, 255), (torch.int64, -(2**63)),
     (torch.bfloat16, -torch.inf), (torch.float64, 0.1), (torch.complex64, 1 - 2j),
     (torch.complex128, 1 - 2j)],
)  # fmt: skip
def test_static_fill_values(impl, n, dtype, fill):
    x, mask = randn(n).to(dtype), random_mask(n)
    values, _ = impl.masked_select_static(x, mask, size=n + 3, fill_value=fill)
    assert_same(values, padded(x[mask], n + 3, fill))


def test_too_many_flags_are_refused_at_once(bitsieve, launches):
    with pytest.raises(RuntimeError, match=r"fewer than 2\^38 flags"):
        bitsieve.masked_select(randn(2**19, 1), random_mask(2, 1, 2**18))
    assert not launches


def test_out(impl):
    x, mask = tensor([1.0, 2.0, 3.0]), tensor([True, False, True])
    for out in (randn(0), randn(2), randn(4)[::2]):
        assert impl.masked_select(x, mask, out=out) is out
        assert out.tolist() == [1, 3]
    with pytest.warns(UserWarning, match="resized"):
        assert impl.masked_select(x, mask, out=randn(7)).tolist() == [1, 3]


@pytest.mark.parametrize("n", [4, LARGE])
def test_out_must_not_grow_over_the_input(impl, n):
    a, all_true = randn(n + 2), random_mask(n, density=1)
    before, out = a.clone(), a[:0]
    with pytest.raises(RuntimeError, match="share memory"):
        impl.masked_select(a[2:], all_true, out=out)
    assert_same(a, before)
    assert out.shape == (0,)


def test_a_broadcast_past_the_limits_is_refused(bitsieve):
    one = randn(1, 1)
    with pytest.raises(RuntimeError, match=r"fewer than 2\^38 flags"):
        bitsieve.masked_select(one.expand(2**20, 1), random_mask(2, 1, 2**17))
    with pytest.raises(RuntimeError, match=r"at most 2\^31 tiles"):
        bitsieve.masked_select_static(one.expand(4, 2**40), random_mask(4, 1), size=9)


def test_bad_arguments(impl, launches):
    x, mask = randn(2, 3), random_mask(2, 3)
    no_inf = x.to(torch.float8_e4m3fn)
    select, static = impl.masked_select, impl.masked_select_static
    for error, message, call in [
        (TypeError, "input must be a Tensor, got list", lambda: select([1], mask)),
        (TypeError, "mask must be a Tensor, got bool", lambda: select(x, True)),
        (RuntimeError, "got torch.uint8", lambda: select(x, mask.byte())),
        (RuntimeError, "must broadcast", lambda: select(x, mask[:, :2])),
        (RuntimeError, "same device", lambda: select(x, mask.to("meta"))),
        (NotImplementedError, "dense", lambda: select(x.to_sparse(), mask)),
        (RuntimeError, "out must have", lambda: select(x, mask, out=x.double())),
        (RuntimeError, "expanded", lambda: select(x, mask, out=randn(1).expand(3))),
        (RuntimeError, "share memory", lambda: select(x, mask, out=x[1])),
        (RuntimeError, "requires grad", lambda: select(x.clone().requires_grad_(), mask, out=x)),
        (RuntimeError, "size must be a non-negative", lambda: static(x, mask, size=-1)),
        (TypeError, "size must be an int", lambda: static(x, mask, size=2.0)),
        (TypeError, "fill_value must be a number", lambda: static(x, mask, fill_value=None)),
        (RuntimeError, "can hold", lambda: static(x.int(), mask, fill_value=0.5)),
        (RuntimeError, "can hold", lambda: static(x.half(), mask, fill_value=1e9)),
        (RuntimeError, "can hold", lambda: static(x, mask, fill_value=1j)),
        (RuntimeError, "can hold", lambda: static(no_inf, mask, fill_value=-torch.inf)),
    ]:
        with pytest.raises(error, match=message):
            call()
    assert not launches
