import pytest
import torch
from torch.nn.functional import silu

from ..helpers import LAYOUTS, gradients, randn, tensor


def in_torch(x):
    gate, value = x.float().chunk(2, 1)
    return (silu(gate) * value).to(x.dtype)


@pytest.fixture
def swiglu(bitsieve):
    return lambda x: bitsieve.moe._swiglu.swiglu(x, None, None, None)


@pytest.mark.parametrize("dtype", [torch.float32, torch.float16, torch.bfloat16])
@pytest.mark.parametrize(("rows", "width"), [(0, 4), (1, 1), (11, 300)])
def test_values_and_gradients(swiglu, rows, width, dtype):
    x = (randn(rows, 2 * width) * 3).to(dtype)
    x[:, 0], x[1:2, 0] = -200, 200
    torch.testing.assert_close(swiglu(x), in_torch(x))
    torch.testing.assert_close(gradients(swiglu, x), gradients(in_torch, x))


def test_a_gate_far_below_zero_gives_its_value_no_gradient(swiglu):
    x = tensor([[-3e38, 1.0]]).requires_grad_()
    assert torch.autograd.grad(swiglu(x), x, tensor([[2.0]]))[0].tolist() == [[0, 0]]


@pytest.mark.parametrize("layout", [*LAYOUTS, lambda x: x[:1].expand_as(x)])
def test_layouts(swiglu, layout):
    x, grad = layout(randn(3, 32)).requires_grad_(), layout(randn(3, 16))
    torch.testing.assert_close(*(torch.autograd.grad(f(x), x, grad) for f in (swiglu, in_torch)))


@pytest.mark.parametrize(
    "transform",
    [
        torch.func.jacfwd,
        torch.func.jacrev,
        torch.func.hessian,
        lambda f: torch.func.jacrev(torch.func.jacrev(f)),
        lambda f: lambda x: torch.autograd.functional.jacobian(f, x, vectorize=True),
        lambda f: lambda x: torch.autograd.functional.hessian(lambda x: f(x).sum(), x),
    ],
)
def test_transforms(swiglu, transform):
    x = randn(2, 2)
    torch.testing.assert_close(transform(swiglu)(x), transform(in_torch)(x))


@pytest.mark.parametrize("dtype", [torch.float32, torch.bfloat16, torch.float64])
@pytest.mark.parametrize("width", [0, 5, 300])
def test_scales_follow_their_slots_and_dropped_ones_get_no_gradient(bitsieve, width, dtype):
    ids = tensor([[2, -1], [0, 2], [7, 1]])
    _, _, row_to_slot, slot_to_row = bitsieve.moe.plan(ids, 3)
    x, grad = randn(6, 2 * width).requires_grad_(), randn(6, width)
    scales = randn(3, 2).to(dtype).masked_fill(slot_to_row < 0, torch.nan).requires_grad_()
    got = bitsieve.moe._swiglu.swiglu(x, scales, row_to_slot, slot_to_row)
    want = in_torch(x) * scales.flatten()[row_to_slot].where(row_to_slot >= 0, 0).float()[:, None]
    torch.testing.assert_close(got, want)
    expected = torch.autograd.grad(want, (x, scales), grad)
    tolerance = {} if dtype is torch.bfloat16 else {"rtol": 1e-5, "atol": 1e-4}
    for create_graph in (False, True):
        found = torch.autograd.grad(got, (x, scales), grad, True, create_graph)
        torch.testing.assert_close(found, expected, **tolerance)
