"""What only large inputs get: a search for sparse masks."""

import pytest
import torch

from ..helpers import LAYOUTS, assert_same, gradients, padded, randn, random_bits, random_mask

pytestmark = pytest.mark.usefixtures("small_gpu")


def sparse_mask(*shape):
    """With both ends true, and an empty group and a full word where there is room."""
    mask = random_mask(*shape, density=0.005)
    flat = mask.view(-1)
    flat[16_384:32_768] = False
    flat[0] = flat[-1] = flat[4000:4070] = True
    return mask


@pytest.mark.parametrize(
    ("shape", "mask_shape"),
    [
        ((50_003,), (50_003,)),
        ((3, 70, 101), (3, 70, 101)),
        ((2000, 3), (2000, 1)),
        ((90, 2, 48), (90, 1, 1)),
        ((40, 1100), (40, 1)),
        ((70, 99), (99,)),
        ((3, 99, 24), (99, 1)),
    ],
)
@pytest.mark.parametrize("layout", [torch.clone, *LAYOUTS])
def test_a_sparse_mask_is_searched(bitsieve, launches, shape, mask_shape, layout):
    x, mask = randn(*shape), sparse_mask(*mask_shape)
    assert_same(bitsieve.masked_select(layout(x), mask), x.masked_select(mask))
    assert launches[-1] == "_take_sparse"


def test_one_prepared_call_serves_every_count(bitsieve):
    x = random_bits(300, 16, dtype=torch.complex128)
    for count in (3, 3, 3, 0, 4, 5, 300, 1, 33):
        mask = torch.randperm(300, device=x.device) < count
        assert_same(bitsieve.Selection(mask).take(x), x[mask])


def test_a_searched_take_has_a_gradient(bitsieve):
    x, mask = randn(2, 90, 5, 8), sparse_mask(90, 1).expand(90, 5)
    ours, twin = (lambda x: bitsieve.Selection(mask).take(x, dim=1)), (lambda x: x[:, mask])
    assert_same((ours(x), gradients(ours, x)), (twin(x), gradients(twin, x)))


@pytest.mark.parametrize("shape", [(50_003,), (171, 103), (999, 1)])
def test_sparse_coordinates(bitsieve, launches, shape):
    mask = sparse_mask(*shape).expand(*shape[:-1], 7 if shape[-1] == 1 else -1)
    want = mask.nonzero()
    assert_same(bitsieve.nonzero(mask), want)
    for size in (9, len(want) + 513):
        assert_same(bitsieve.nonzero_static(mask, size=size), padded(want, size, -1))
    assert launches.count("_search_indices") == 3
