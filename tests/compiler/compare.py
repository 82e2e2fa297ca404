"""Compiling a function with the backend, and holding it to eager torch."""

import torch

from ..helpers import DEVICE, randint

ALWAYS = {"bitsieve.always": True}
NODES, EDGES, WIDTH = 5, 19, 4


def compiled(bitsieve, function, **options):
    return torch.compile(function, backend=bitsieve.backend, options=ALWAYS, **options)


def whole_numbers(*shape, dtype=torch.float32):
    """Their sums are exact in any order, and their extremes tie."""
    return randint(-2, 3, *shape).to(dtype)


def graph():
    return whole_numbers(NODES, WIDTH), whole_numbers(EDGES, 1), randint(0, NODES, 2, EDGES)


def layer(x, weights, edges):
    return torch.zeros_like(x).index_add(0, edges[1], weights * x[edges[0]])


def outcome(function, inputs, trains):
    """The result, its strides, the inputs afterwards, and any gradients."""
    copies = [x.detach().clone() if x.is_contiguous() else x.detach() for x in inputs]
    leaves = [x.requires_grad_() for x in copies if trains and x.is_floating_point()]
    result = function(*copies)
    strides = [stride for size, stride in zip(result.shape, result.stride()) if size > 1]
    if not result.requires_grad:
        return result, strides, copies
    weights = (torch.arange(result.numel(), device=DEVICE) % 3 + 1).view(result.shape)
    gradients = torch.autograd.grad(result, leaves, weights.to(result.dtype), allow_unused=True)
    filled = [torch.zeros_like(x) if g is None else g for x, g in zip(leaves, gradients)]
    return result, strides, copies, filled


def assert_like_eager(ours, function, *inputs, trains=True, tolerance=1e-5):
    actual, expected = (outcome(each, inputs, trains) for each in (ours, function))
    assert actual[1] == expected[1]
    torch.testing.assert_close(actual, expected, rtol=tolerance, atol=tolerance, equal_nan=True)


def calls_of(graphs, name):
    """How often the graphs call one of our operators."""
    targets = [str(target) for nodes in graphs for target, _ in nodes]
    return sum("bitsieve" in target and target.endswith(f".{name}.default") for target in targets)
