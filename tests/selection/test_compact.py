"""What a Selection does row by row: counts, offsets and compact."""

import math

import pytest
import torch

from ..helpers import (
    DEVICE,
    DTYPES,
    LAYOUTS,
    as_bytes,
    assert_same,
    compacted,
    far_apart,
    from_bytes,
    gradients,
    randn,
    random_bits,
    random_mask,
    tensor,
)

SIDES = ["left", "right"]


@pytest.mark.kernels_ci
def test_worked_example(impl):
    x, selection = tensor([[1, 2, 3], [4, 5, 6]]), impl.Selection(tensor([[1, 0, 1], [0] * 3]) > 0)
    assert selection.compact(x).tolist() == [[1, 3, 0], [0, 0, 0]]
    assert selection.compact(x, size=1).tolist() == [[1], [0]]
    assert selection.compact(x, size=1, side="right").tolist() == [[3], [0]]
    assert selection.compact(x, fill_value=9, side="right").tolist() == [[9, 1, 3], [9, 9, 9]]
    assert_same(selection.counts, tensor([2, 0]))
    assert_same(selection.offsets, tensor([0, 2, 2], torch.int32))


@pytest.mark.parametrize(
    "shape", [(7,), (0,), (3, 0), (0, 3), (300, 1), (2, 3, 33), (4, 4096), (3, 11_003)]
)
def test_counts_and_offsets(impl, shape):
    dense = random_mask(*shape)
    for mask in (dense, dense[..., :1].expand(shape), dense[:1].expand(shape)):
        selection, counts = impl.Selection(mask), mask.sum(-1)
        assert_same(selection.counts, counts)
        assert selection.offsets.tolist() == [0, *counts.flatten().cumsum(0).tolist()]


def test_counts_and_offsets_are_the_callers_own(impl):
    selection = impl.Selection(random_mask(2, 3, density=1))
    selection.counts.zero_(), selection.offsets.zero_()
    assert selection.counts.tolist() == [3, 3] and selection.offsets.tolist() == [0, 3, 6]


def test_offsets_must_fit_int32(bitsieve):
    selection = bitsieve.Selection(random_mask(2, 1, density=1).expand(2, 2**30))
    assert selection.counts.tolist() == [2**30] * 2
    with pytest.raises(RuntimeError, match=r"fewer than 2\^31 flags"):
        _ = selection.offsets


@pytest.mark.parametrize("side", SIDES)
@pytest.mark.parametrize(
    ("mask_shape", "entry_shape", "size"),
    [
        ((37,), (), None),
        ((37,), (4,), 9),
        ((3, 5500), (), 2750),
        ((300, 5), (), 2),
        ((2, 3, 21), (3,), 40),
        ((5, 21), (2, 24), 11),
        ((3, 4), (1100,), None),
        ((4, 1), (32,), 2),
        ((3, 9), (), 0),
        ((3, 0), (2,), 4),
        ((0, 9), (), 4),
        ((3, 9), (0,), 4),
    ],
)
def test_matches_a_loop_over_rows(impl, side, mask_shape, entry_shape, size):
    mask, x = random_mask(*mask_shape), randn(*mask_shape, *entry_shape)
    length = mask_shape[-1] if size is None else size

    def ours(x):
        return impl.Selection(mask).compact(x, size=size, fill_value=-2.5, side=side)

    def twin(x):
        return compacted(x, mask, length, -2.5, side)

    assert_same((ours(x), gradients(ours, x)), (twin(x), gradients(twin, x)))
    assert ours(x).is_contiguous()


@pytest.mark.parametrize("side", SIDES)
@pytest.mark.parametrize("stored", [(3, 4, 1), (3, 1, 1), (1, 1, 1), (1, 4, 5)])
def test_expanded_masks(impl, side, stored):
    flags = torch.arange(math.prod(stored), device=DEVICE).view(stored) % 3 != 1
    mask = flags.expand(3, 4, 5)
    for x in (randn(3, 4, 5), randn(3, 4, 5, 8)):
        got = impl.Selection(mask).compact(x, size=3, fill_value=7, side=side)
        assert_same(got, compacted(x, mask, 3, 7, side))


@pytest.mark.parametrize("layout", LAYOUTS)
@pytest.mark.parametrize("entry_shape", [(), (40,)])
def test_layouts(impl, layout, entry_shape):
    mask, x = random_mask(9, 35), randn(9, 35, *entry_shape)
    for side in SIDES:
        got = impl.Selection(layout(mask)).compact(layout(x), size=17, side=side)
        assert_same(got, compacted(x, mask, 17, 0, side))


@pytest.mark.parametrize("dtype", DTYPES)
def test_values_move_bit_for_bit(impl, dtype):
    mask, x = random_mask(3, 9), random_bits(3, 9, 2, dtype=dtype)
    want = from_bytes(compacted(as_bytes(x), mask, 5, 0, "right"), dtype)
    assert_same(impl.Selection(mask).compact(x, size=5, side="right"), want)


def test_both_parts_of_a_complex_fill(impl):
    mask, x = random_mask(3, 9), randn(3, 9, dtype=torch.complex128)
    got = impl.Selection(mask).compact(x, fill_value=1 - 2j)
    assert_same(got, compacted(x, mask, 9, 1 - 2j, "left"))


def test_offsets_past_32_bits(bitsieve):
    mask, x = random_mask(3, 50), random_bits(3, 50, dtype=torch.int8)
    assert_same(bitsieve.Selection(mask).compact(far_apart(x)), compacted(x, mask, 50, 0, "left"))


def test_bad_arguments(impl, launches):
    x, selection, single = randn(2, 3), *map(impl.Selection, (random_mask(2, 3), random_mask()))
    launches.clear()
    for error, message, call in [
        (ValueError, '"left" or "right", got \'up\'', lambda: selection.compact(x, side="up")),
        (RuntimeError, "size must be a non-negative", lambda: selection.compact(x, size=-1)),
        (RuntimeError, "can hold", lambda: selection.compact(x.int(), fill_value=0.5)),
        (IndexError, "must start with the mask's shape", lambda: selection.compact(x.t())),
        (TypeError, "x must be a Tensor", lambda: selection.compact([1])),
        (IndexError, "compact needs a mask with at least one dim", lambda: single.compact(x)),
        (IndexError, "counts needs a mask", lambda: single.counts),
        (IndexError, "offsets needs a mask", lambda: single.offsets),
    ]:
        with pytest.raises(error, match=message):
            call()
    assert not launches
