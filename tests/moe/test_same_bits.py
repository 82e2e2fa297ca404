"""With the fused gate, a token has the same bits in any batch, and with gradients on or off."""

import math

import numpy as np
import pytest
import torch
from triton.runtime.interpreter import InterpreterBuilder, TensorHandle

from ..helpers import DEVICE, ON_GPU, assert_same, randint, randn, slow
from .test_experts import TOLERANCE, SwiGLU

EXPERTS, K = 4, 3


@pytest.fixture(autouse=True)
def ordered_dot(monkeypatch):
    """NumPy's order of additions follows the shapes, so the interpreter gets an exact product."""

    def dot(builder, left, right, total, *_):
        exact = left.data.astype(np.float64) @ right.data.astype(np.float64) + total.data
        return TensorHandle(exact.astype(np.float32), total.dtype.scalar)

    monkeypatch.setattr(InterpreterBuilder, "create_dot", dot)


def batches(bitsieve, dtype):
    """Numbers of tokens that take each tile with a plan, and the first ones without."""
    tuning = bitsieve._triton.moe.tuning.Product
    limits = [most for most in tuning.TILES[dtype.itemsize] if most < math.inf]
    few = tuning.FEW_SLOTS // K
    by_tile = [most * EXPERTS // K for most in limits] + [limits[-1] * EXPERTS // K + 1]
    return [1, few, few + 1, *by_tile, 1000] if ON_GPU else [1, few + 1, by_tile[-1]]


def check(bitsieve, forward, module, dtype):
    counts, width = batches(bitsieve, dtype), module.down_proj.shape[1 + module.is_transposed]
    most = max(counts)
    inputs = randn(most, width).to(dtype), randint(-1, EXPERTS, most, K), randn(most, K)
    with torch.no_grad():
        want = bitsieve.moe.experts_forward(module, *inputs)
    assert want.isfinite().all() and want.any()
    for count in counts:
        chosen = torch.randperm(most, device=DEVICE)[:count]
        for has_gradients in (False, True):
            with torch.set_grad_enabled(has_gradients):
                got = forward(module, *(tensor[chosen] for tensor in inputs))
            assert_same(got.detach(), want[chosen])


def layer(width, inner, dtype, **flags):
    module = SwiGLU(width, inner, num_experts=EXPERTS, **flags)
    for parameter in module.parameters():
        parameter.data /= max(width, inner) ** 0.5 / 4
    return module.to(dtype)


@pytest.mark.parametrize(
    ("width", "inner", "dtype", "flags"),
    [
        (16, 8, torch.bfloat16, {}),
        (16, 8, torch.float16, {}),
        (16, 8, torch.float32, {"has_bias": True, "is_transposed": True}),
        *(slow(2304, 768, dtype, {}) for dtype in TOLERANCE),
        *(slow(520, 264, dtype, {"has_bias": True, "is_transposed": True}) for dtype in TOLERANCE),
        *(slow(128, 64, dtype, {"has_bias": True}) for dtype in TOLERANCE),
        *(slow(301, 77, dtype, {}) for dtype in TOLERANCE),
    ],
)
def test_in_every_tile_and_schedule(bitsieve, width, inner, dtype, flags):
    check(bitsieve, bitsieve.moe.experts_forward, layer(width, inner, dtype, **flags), dtype)


@pytest.mark.parametrize("has_bias", [False, slow(True)])
def test_through_the_operators_that_a_tracer_sees(bitsieve, has_bias):
    def forward(module, x, *selector):
        return torch.func.vjp(lambda x: bitsieve.moe.experts_forward(module, x, *selector), x)[0]

    module = layer(*((256, 128) if ON_GPU else (16, 8)), torch.bfloat16, has_bias=has_bias)
    check(bitsieve, forward, module, torch.bfloat16)


@pytest.mark.gpu
@pytest.mark.xdist_group("inductor")
@pytest.mark.parametrize("dtype", [torch.bfloat16, torch.float16])
def test_under_torch_compile(bitsieve, dtype):
    torch.compiler.reset()
    forward = torch.compile(bitsieve.moe.experts_forward, fullgraph=True)
    check(bitsieve, forward, layer(256, 128, dtype), dtype)


@pytest.mark.gpu
def test_under_autocast(bitsieve):
    module = layer(256, 128, torch.float32)
    with torch.autocast(DEVICE, torch.bfloat16):
        check(bitsieve, bitsieve.moe.experts_forward, module, torch.bfloat16)


@pytest.mark.gpu
@pytest.mark.parametrize("is_transposed", [False, True])
def test_in_tf32(bitsieve, monkeypatch, is_transposed):
    monkeypatch.setattr(torch.backends.cuda.matmul, "fp32_precision", "tf32")
    module = layer(256, 128, torch.float32, is_transposed=is_transposed)
    check(bitsieve, bitsieve.moe.experts_forward, module, torch.float32)
