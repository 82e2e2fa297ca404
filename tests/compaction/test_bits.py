import pytest
import torch

from ..helpers import LAYOUTS, assert_same, random_mask, tensor


@pytest.mark.kernels_ci
def test_worked_example(impl):
    mask = tensor([i in (0, 2, 31, 33) for i in range(35)])
    words = tensor([5 - 2**31, 2], torch.int32)
    assert_same(impl.pack_bits(mask), words)
    assert_same(impl.unpack_bits(words, 35), mask)


@pytest.mark.parametrize("shape", [(1,), (9001,), (300, 33), (2, 3, 64), (0, 40), (3, 0)])
def test_round_trip(impl, shape):
    mask = random_mask(*shape)
    words = impl.pack_bits(mask)
    flag = torch.arange(shape[-1], device=mask.device)
    assert words.shape == (*shape[:-1], -(-shape[-1] // 32))
    assert_same((words[..., flag // 32] >> flag % 32) & 1 == 1, mask)
    assert_same(impl.unpack_bits(words, shape[-1]), mask)


@pytest.mark.parametrize("layout", LAYOUTS)
def test_layouts(impl, layout):
    mask = random_mask(5, 7, 70)
    words = impl.pack_bits(mask)
    assert_same(impl.pack_bits(layout(mask)), words)
    assert_same(impl.unpack_bits(layout(words), 40), mask[..., :40])


def test_any_nonzero_byte_is_true(impl):
    mask = tensor([0, 2, 255, 1], torch.uint8).view(torch.bool)
    assert impl.pack_bits(mask).tolist() == [0b1110]


@pytest.mark.parametrize(
    ("dtype", "word"), [(torch.uint32, 2**31 + 1), (torch.int64, 2**40 + 2**31 + 1)]
)
def test_word_dtypes(impl, dtype, word):
    flags = impl.unpack_bits(tensor([word, 0], dtype), 64)
    assert flags.nonzero().flatten().tolist() == [0, 31]


def test_bad_arguments(impl, launches):
    words = tensor([1, 2], torch.int32)
    with pytest.raises(RuntimeError, match=r"mask must have dtype torch\.bool"):
        impl.pack_bits(words)
    with pytest.raises(ValueError, match="0-dim"):
        impl.pack_bits(tensor(True))
    with pytest.raises(TypeError, match="words must be int32"):
        impl.unpack_bits(words.float(), 3)
    for n in (-1, 65):
        with pytest.raises(ValueError, match="n must be from 0 to 64"):
            impl.unpack_bits(words, n)
    assert not launches
