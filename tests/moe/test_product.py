"""The experts' product and its two gradients, in each of their tiles."""

import math

import pytest
import torch

from ..helpers import DEVICE, LAYOUTS, assert_same, randint, randn, slow, tensor

EXPERTS = 3


def operands(bitsieve, tokens, depth, width, dtype, has_tokens, transpose):
    """Small integers keep every sum exact. Expert 1 is idle, and some slots are dropped."""
    ids = randint(-1, EXPERTS, tokens, 2)
    ids = ids.where(ids != 1, 2)
    _, offsets, row_to_slot, slot_to_row = bitsieve.moe.plan(ids, EXPERTS)
    maps = (row_to_slot, slot_to_row) if has_tokens else ()
    x = randint(-1, 2, tokens if has_tokens else 2 * tokens, depth)
    matrices = randint(-1, 2, EXPERTS, *((width, depth) if transpose else (depth, width)))
    tensors = (t.to(dtype).requires_grad_() for t in (x, matrices, randint(-1, 2, EXPERTS, width)))
    return *tensors, bitsieve.moe._product.Groups(offsets, *maps)


def in_torch(x, matrices, groups, transpose, bias):
    offsets, row_to_slot, _ = groups
    rows = x.float() if row_to_slot is None else x.float()[row_to_slot // 2]
    *parts, unused = rows.tensor_split(offsets.tolist())
    matrices = (matrices.mT if transpose else matrices).float()
    products = [part @ matrix + add.float() for part, matrix, add in zip(parts, matrices, bias)]
    return torch.cat([*products, unused.new_zeros(len(unused), bias.shape[1])]).to(x.dtype)


def check(bitsieve, x, matrices, bias, groups, transpose, layout=lambda x: x):
    got = bitsieve.moe._product.project(layout(x), layout(matrices), groups, transpose, bias)
    want = in_torch(x, matrices, groups, transpose, bias)
    grad = layout(randint(-1, 2, *want.shape).to(x.dtype))
    assert_same(got, want + 0)
    found, expected = (torch.autograd.grad(y, (x, matrices, bias), grad) for y in (got, want))
    torch.testing.assert_close(found, expected, rtol=0, atol=0)


@pytest.mark.compiler
@pytest.mark.parametrize("transpose", [False, True])
@pytest.mark.parametrize("has_tokens", [False, True])
@pytest.mark.parametrize(
    ("tokens", "depth", "width", "dtype"),
    [
        (0, 8, 8, torch.float16),
        (3, 0, 5, torch.float16),
        (3, 5, 0, torch.float16),
        (1, 1, 1, torch.float32),
        (13, 150, 21, torch.bfloat16),
        (70, 13, 131, torch.float32),
        (200, 16, 8, torch.float16),
        (60, 260, 8, torch.float16),
        slow(700, 300, 264, torch.bfloat16),
        slow(1500, 520, 264, torch.float16),
        slow(1500, 301, 515, torch.float32),
    ],
)
def test_the_product_and_its_gradients(
    bitsieve, tokens, depth, width, dtype, has_tokens, transpose
):
    check(
        bitsieve, *operands(bitsieve, tokens, depth, width, dtype, has_tokens, transpose), transpose
    )


@pytest.mark.parametrize("layout", LAYOUTS)
def test_layouts(bitsieve, layout):
    check(bitsieve, *operands(bitsieve, 5, 16, 8, torch.float16, True, True), True, layout)


def test_the_tiles_for_many_rows_go_through_a_matrix_in_groups(bitsieve, monkeypatch):
    tiles = bitsieve._triton.moe.tuning.Outer.TILES
    monkeypatch.setitem(tiles, 2, {math.inf: tiles[2][math.inf]})
    bitsieve._runtime.cache.clear()
    x, rows = randint(-1, 2, 3, 17 * 128 + 1).half(), randint(-1, 2, 3, 257).half()
    product = bitsieve.moe._product
    got = product.outer(x, rows, product.Groups(tensor([3], torch.int32)), False)
    bitsieve._runtime.cache.clear()
    assert torch.equal(got[0].float(), x.float().T @ rows.float())


def test_a_bad_row_spoils_only_its_own_experts_gradient(bitsieve):
    product, (x, rows) = bitsieve.moe._product, randn(2, 9, 8)
    groups = product.Groups(tensor([3, 4, 8], torch.int32))
    clean = product.outer(x, rows, groups, False)
    x[3::5], rows[3::5] = torch.nan, torch.inf
    assert_same(product.outer(x, rows, groups, False)[::2], clean[::2])


@pytest.mark.parametrize("transpose", [False, True])
def test_the_largest_float32_gives_finite_gradients(bitsieve, transpose):
    product, x, matrices = bitsieve.moe._product, randn(2, 8) / 1e9, randn(1, 8, 8) / 1e9
    leaves = x.requires_grad_(), matrices.requires_grad_()
    got = product.project(x, matrices, product.Groups(tensor([2], torch.int32)), transpose)
    want = x.double() @ (matrices.mT if transpose else matrices)[0].double()
    grad = torch.full((2, 8), torch.finfo(torch.float32).max, device=DEVICE)
    for a, b in zip(*(torch.autograd.grad(y, leaves, grad) for y in (got, want))):
        assert (a - b).abs().max() <= 1e-5 * b.abs().max()


@pytest.mark.parametrize("experts", [1, 128, 129])
@pytest.mark.parametrize(("used", "rows"), [(0, 3), (1, 300), (299, 300), slow(9, 10**6)])
def test_the_rows_of_no_expert_are_zero(bitsieve, used, rows, experts):
    product, offsets = bitsieve.moe._product, tensor([0] * (experts - 1) + [used], torch.int32)
    torch.full((rows, 13), torch.nan, device=DEVICE)  # what the next allocation may find
    got = product.project(randn(rows, 8), randn(experts, 8, 13), product.Groups(offsets), False)
    assert got[:used].all() and not got[used:].any()
