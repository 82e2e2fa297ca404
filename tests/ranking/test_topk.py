import math
from types import SimpleNamespace

import pytest
import torch

from ..helpers import (
    DEVICE,
    LAYOUTS,
    as_bytes,
    assert_equal,
    assert_same,
    deterministic,
    far_apart,
    gradients,
    randint,
    randn,
    random_bits,
    random_mask,
    slow,
    tensor,
)

NAN, INF = math.nan, math.inf
FLOATS = [torch.float16, torch.bfloat16, torch.float32, torch.float64]
INTEGERS = [torch.uint8, torch.int8, torch.int16, torch.int32, torch.int64]

# A length and a k for each path under `small_gpu`, and a kernel that only that path launches.
PATHS = {
    "a short line": (70, 9, "_choose_in_lines"),
    "a line for several warps": (2000, 300, "_order"),
    "groups": (9008, 20, "_find_maxima"),
    "digits": (9001, 600, "_reorder"),
    "groups, then digits": (12_000, 300, "_count_digit"),
}
ON_EVERY_PATH = pytest.mark.parametrize(("length", "k", "kernel"), PATHS.values(), ids=PATHS)


def best_indices(x, k, largest=True, allowed=None):
    """In plain Python, for rows."""

    def rank(number):
        return (True, 0) if number != number else (False, number)

    rows = []
    for row, numbers in enumerate(x.tolist()):
        flags = [True] * len(numbers) if allowed is None else allowed[row].tolist()
        candidates = [(index, n) for index, (n, flag) in enumerate(zip(numbers, flags)) if flag]
        in_order = sorted(candidates, key=lambda pair: rank(pair[1]), reverse=largest)
        rows.append(([index for index, _ in in_order] + [-1] * k)[:k])
    return tensor(rows)


def check(impl, x, k, largest=True, allowed=None):
    values, indices = impl.topk(x, k, largest=largest, bitmask=allowed)
    assert_same(indices, best_indices(x, k, largest, allowed))
    row, found = torch.arange(len(x), device=DEVICE)[:, None], indices >= 0
    assert torch.equal(as_bytes(values)[found], as_bytes(x)[row, indices][found])
    if x.is_floating_point():
        worst = -INF if largest else INF
    else:
        worst = torch.iinfo(x.dtype).min if largest else torch.iinfo(x.dtype).max
    assert values[~found].tolist() == [worst] * int((~found).sum())


@pytest.mark.kernels_ci
def test_nan_is_the_greatest_and_the_first_tie_wins(impl):
    x = tensor([1, NAN, 3, 3, -INF])
    best = impl.topk(x, 3)
    assert type(best) is torch.return_types.topk
    assert_equal(best.values, tensor([NAN, 3, 3]))
    assert best.indices.tolist() == [1, 2, 3]
    assert impl.topk(x, 3, largest=False).indices.tolist() == [4, 0, 2]


@pytest.mark.kernels_ci
def test_a_row_with_too_few_allowed_is_padded(impl):
    x, word = tensor([[5.0, 9, 7, 8]]), tensor([0b0101], torch.int32)
    values, indices = impl.topk(x, 3, bitmask=word)
    assert (values.tolist(), indices.tolist()) == ([[7, 5, -INF]], [[2, 0, -1]])
    assert impl.topk(x, 3, sorted=False, bitmask=word).indices.tolist() == [[0, 2, -1]]


@pytest.mark.parametrize("dtype", FLOATS + INTEGERS, ids=str)
def test_the_order_of_any_bits(impl, small_gpu, dtype):
    x = random_bits(2, 600, dtype=dtype)
    if dtype.is_floating_point:
        tiny = torch.finfo(dtype).smallest_normal / 4
        x[:, :9] = tensor([0.0, -0.0, 0.0, tiny, -tiny, -INF, INF, NAN, NAN], dtype)
        as_bytes(x)[:, 7] = 0xFF  # This NaN has its sign set,
        as_bytes(x)[:, 9:11] = as_bytes(x)[:, 5:7]
        as_bytes(x)[:, 9:11, 0] = 1  # and these are next to the infinities.
    else:
        x[:, :4] = tensor([torch.iinfo(dtype).min, torch.iinfo(dtype).max] * 2, dtype)
    for largest in (True, False):
        check(impl, x, 600, largest)
        check(impl, x[:, :30], 29, largest, allowed=random_mask(2, 30, density=0.95))
    check(impl, x, 599, largest=False, allowed=random_mask(2, 600))


@pytest.mark.parametrize("largest", [True, False])
@pytest.mark.parametrize("dtype", [torch.float16, torch.bfloat16, slow(torch.float32)], ids=str)
def test_groups_are_ranked_by_nans_and_subnormals_too(
    bitsieve, small_gpu, launches, dtype, largest
):
    """The odd values lie far apart and late in the row, where a tie would lose."""
    tiny = torch.finfo(dtype).smallest_normal / 4
    x = torch.zeros(2, 9008, dtype=dtype, device=DEVICE)
    x[0, 4000::501] = tensor([tiny, -tiny, 2 * tiny, -2 * tiny, -0.0] * 2, dtype)
    x[1], x[1, 4000::501] = INF if largest else NAN, NAN if largest else INF
    as_bytes(x)[1, 4501] = 0xFF  # This NaN has its sign set.
    check(bitsieve, x, 6, largest)
    check(bitsieve, x, 6, largest, allowed=random_mask(2, 9008, density=0.8))
    assert launches.count("_find_maxima") == 2


@pytest.mark.compiler
@ON_EVERY_PATH
@pytest.mark.parametrize("dtype", [torch.bfloat16, torch.float64, slow(torch.float32)], ids=str)
def test_sorted_constant_and_tied_rows(bitsieve, small_gpu, launches, length, k, kernel, dtype):
    rising = randn(length).sort().values
    x = torch.stack([rising, rising * 0, randn(length).mul(2).round()]).to(dtype)
    check(bitsieve, x, k, largest=dtype is not torch.float64)
    assert kernel in launches


@ON_EVERY_PATH
@pytest.mark.parametrize(
    ("dtype", "largest", "last"),
    [(torch.float32, True, -INF), (torch.float16, False, NAN), (torch.int8, True, -128)],
    ids=str,
)
def test_an_allowed_element_beats_any_other(
    bitsieve, small_gpu, length, k, kernel, dtype, largest, last
):
    """Also one that ranks last, behind groups and blocks with nothing allowed."""
    x, allowed = randint(-99, 99, 2, length).to(dtype), random_mask(2, length - 9)
    x[1, length // 2 :], allowed[1, : -k // 2] = last, False
    check(bitsieve, x, k, largest, allowed)


@ON_EVERY_PATH
def test_unsorted_results_are_the_same_elements(impl, small_gpu, length, k, kernel):
    x = randint(-50, 50, 1, length, dtype=torch.int16)
    values, indices = impl.topk(x, k, sorted=False)
    assert_same(indices.sort().values, best_indices(x, k).sort().values)
    assert_same(values, x.gather(1, indices))


def test_groups_of_groups(bitsieve, small_gpu, launches):
    check(bitsieve, randn(1, 300_000, dtype=torch.bfloat16), 5)
    assert launches.count("_find_maxima") == 2


@pytest.mark.parametrize("layout", LAYOUTS)
@pytest.mark.parametrize(("shape", "dim", "k"), [((3, 40, 5), 1, 7), ((2100, 3), 0, 4)])
def test_any_dim_and_layout(bitsieve, small_gpu, layout, shape, dim, k):
    x = randn(*shape)
    result = bitsieve.topk(layout(x), k, dim)
    assert_same(result, x.topk(k, dim))
    assert all(part.is_contiguous() for part in result)


def test_expanded_dims(impl):
    x = randn(3, 1, 4).expand(3, 50, 4)
    assert impl.topk(x, 2, 1).indices.tolist() == [[[0] * 4, [1] * 4]] * 3
    assert_same(impl.topk(x, 2), x.topk(2))


def test_offsets_past_32_bits(bitsieve):
    x = randint(-99, 99, 3, 40, dtype=torch.int8)
    for dim in (0, 1):
        assert_same(bitsieve.topk(far_apart(x), 2, dim), bitsieve.reference.topk(x, 2, dim))


@pytest.mark.parametrize(("shape", "k"), [((0, 5), 2), ((3, 0), 0), ((3, 5), 0), ((), 1), ((), 0)])
def test_empty_and_0_dim(impl, shape, k):
    x = randn(*shape)
    assert_same([part.cpu() for part in impl.topk(x, k)], x.cpu().topk(k))


def test_every_form_of_bitmask(bitsieve, impl):
    x, allowed = randn(3, 50), random_mask(4, 32)
    words, want = bitsieve.reference.pack_bits(allowed), best_indices(x, 20, allowed=allowed)
    forms = [
        *(allowed, words, words[:, 0], words.view(torch.uint32), words.long() + 2**32),
        *(words.repeat(1, 2)[:, ::2], SimpleNamespace(storage=SimpleNamespace(data=words))),
    ]
    for bitmask in forms:
        assert_same(impl.topk(x, 20, bitmask=bitmask).indices, want)
    for shared in (allowed[:1], words[:1]):
        want = best_indices(x, 20, allowed=allowed[:1].expand(3, -1))
        assert_same(impl.topk(x, 20, bitmask=shared).indices, want)
    for empty in (allowed[:, :0], words[:, :0]):
        assert impl.topk(x, 1, bitmask=empty).indices.tolist() == [[-1]] * 3
    assert_same(impl.topk(x, 50, bitmask=words.new_full((1, 9), -1)), x.topk(50))


@pytest.mark.parametrize("is_deterministic", [False, True])
def test_padding_has_no_gradient(impl, is_deterministic):
    x, word = tensor([[5.0, 9, 7, 8]]), tensor([0b0101], torch.int32)

    def values(x):
        return impl.topk(x, 3, bitmask=word).values

    with deterministic(is_deterministic):
        assert gradients(values, x)[0].tolist() == [[2, 0, 1, 0]]
    assert torch.func.jvp(values, (x,), (x,))[1].tolist() == [[7, 5, 0]]


@pytest.mark.parametrize(("shape", "dim"), [((9, 3), 0), ((), 0)])
def test_the_gradient_is_torchs(impl, shape, dim):
    x, k = randn(*shape), 2 if shape else 1
    assert_same(*(gradients(lambda x, b=b: b.topk(x, k, dim).values, x) for b in (impl, torch)))


@pytest.mark.parametrize(
    ("call", "error", "message"),
    [
        (lambda f, x, m: f(x, 5), RuntimeError, "from 0 to 4, got 5"),
        (lambda f, x, m: f(x, -1), RuntimeError, "k out of range"),
        (lambda f, x, m: f(x, 1.0), TypeError, "k must be an int"),
        (lambda f, x, m: f(x, 1, 2), IndexError, "dim must be in the range"),
        (lambda f, x, m: f(x, 1, 0, 1), TypeError, "largest must be a bool"),
        (lambda f, x, m: f(m, 1), RuntimeError, "got torch.bool"),
        (lambda f, x, m: f(x.cfloat(), 1), RuntimeError, "got torch.complex64"),
        (lambda f, x, m: f(x.tolist(), 1), TypeError, "input must be a Tensor"),
        (lambda f, x, m: f(x[0, :1].expand(2**31), 2**31), RuntimeError, "unless sorted=False"),
        (lambda f, x, m: f(x, 1, 0, bitmask=m), ValueError, "its last dim"),
        (lambda f, x, m: f(x[0], 1, bitmask=m), ValueError, "a 2-D input"),
        (lambda f, x, m: f(x, 1, bitmask=m[:2]), ValueError, "too few rows"),
        (lambda f, x, m: f(x, 1, bitmask=m[0]), ValueError, "bitmask must be words"),
        (lambda f, x, m: f(x, 1, bitmask=x), TypeError, "bitmask must be int32"),
        (lambda f, x, m: f(x, 1, bitmask=[1]), TypeError, "bitmask must be a Tensor"),
    ],
)
def test_bad_arguments(impl, launches, call, error, message):
    with pytest.raises(error, match=message):
        call(impl.topk, randn(3, 4), random_mask(3, 4))
    assert not launches


@pytest.mark.gpu
@pytest.mark.parametrize("dtype", [torch.bfloat16, torch.float32, torch.int8, torch.int64], ids=str)
@pytest.mark.parametrize(
    ("rows", "length", "k"),
    [(300, 151_936, 50), (300, 32_768, 32_768), (2, 5_000_001, 300_000), (1, 2**26, 9000)],
)
def test_large_rows_give_the_same_bits_each_time(bitsieve, dtype, rows, length, k):
    x = randn(rows, length).mul_(20).to(dtype)
    x[-1] = 3
    want = bitsieve.reference.topk(x, k)
    for _ in range(3):
        assert_same(bitsieve.topk(x, k), want)
