import pytest
import torch
from torch.nn.functional import silu

from ..helpers import LAYOUTS, gradients, randn, tensor


def in_torch(x):
    gate, value = x.float().chunk(2, 1)
    return (silu(gate) * value).to(x.dtype)


@pytest.fixture
def swiglu(bitsieve):
    return bitsieve.moe._swiglu.swiglu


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
