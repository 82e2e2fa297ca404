"""gather, forward and backward."""

from __future__ import annotations

from collections.abc import Iterator
from functools import partial
from typing import Any, Callable

import torch
from torch import Tensor

from ..timing import Call
from .contest import BF16, F32, Case, Contest, data, label, like_torch

Problem = Callable[[], tuple[Tensor, int, Tensor]]  # makes gather's input, dim and index

# torch rounds a 16-bit gradient after every addition.
_TOLERANCE = {F32: 1e-6, BF16: 1e-2}


def elements(shape: tuple[int, ...], dim: int, dtype: torch.dtype) -> tuple[Tensor, int, Tensor]:
    return data(*shape, dtype=dtype), dim, torch.randint(shape[dim], shape, device="cuda")


def tokens(batch: int, length: int, width: int, one_in: int = 2) -> tuple[Tensor, int, Tensor]:
    kept = torch.rand(batch, length, device="cuda").argsort()[:, : length // one_in, None]
    return data(batch, length, width, dtype=BF16), 1, kept.expand(-1, -1, width)


def rows(size: int, taken: int, width: int) -> tuple[Tensor, int, Tensor]:
    index = torch.randint(size, (taken, 1), device="cuda")
    return data(size, width, dtype=BF16), 0, index.expand(-1, width)


def permutation(n: int) -> tuple[Tensor, int, Tensor]:
    return data(n, dtype=F32), 0, torch.randperm(n, device="cuda")


def labels(count: int, classes: int) -> tuple[Tensor, int, Tensor]:
    return data(count, classes, dtype=BF16), 1, torch.randint(classes, (count, 1), device="cuda")


def _stored_bytes(index: Tensor) -> int:
    return index[tuple(slice(None) if stride else 0 for stride in index.stride())].nbytes


def forward(bitsieve: Any, problem: Problem) -> Contest:
    x, dim, index = problem()
    calls = like_torch(bitsieve, "gather", x, dim, index)
    return Contest(2 * index.numel() * x.itemsize + _stored_bytes(index), calls, ("ours", "torch"))


def backward(bitsieve: Any, problem: Problem, deterministic: bool = False) -> Contest:
    x, dim, index = problem()
    grad = data(*index.shape, dtype=x.dtype)

    def differentiate(result: Tensor) -> tuple[Tensor, ...]:
        return torch.autograd.grad(result, x, grad, retain_graph=True)

    calls: dict[str, Call | None] = {
        name: partial(differentiate, module.gather(x.requires_grad_(), dim, index))
        for name, module in (("ours", bitsieve), ("torch", torch))
    }
    fewest_bytes = x.nbytes + grad.nbytes + _stored_bytes(index)
    return Contest(fewest_bytes, calls, (), _TOLERANCE[x.dtype], deterministic=deterministic)


def add(bitsieve: Any, problem: Problem, in_place: bool = False) -> Contest:
    (x, dim, index), name = problem(), "scatter_add_" if in_place else "scatter_add"
    src = data(*index.shape, dtype=x.dtype)
    calls: dict[str, Call | None] = {
        "ours": partial(getattr(bitsieve, name), x.clone(), dim, index, src),
        "torch": partial(getattr(x, name), dim, index, src),
    }
    return Contest(2 * x.nbytes + src.nbytes + index.nbytes, calls, tolerance=_TOLERANCE[x.dtype])


def both_ways(bitsieve: Any, problem: Problem) -> Contest:
    x, dim, index = problem()
    grad = data(*index.shape, dtype=x.requires_grad_().dtype)

    def step(module: Any) -> tuple[Tensor, ...]:
        return torch.autograd.grad(module.gather(x, dim, index), x, grad)

    return Contest(x.nbytes, {"ours": partial(step, bitsieve), "torch": partial(step, torch)})


def cases() -> Iterator[tuple[str, Case]]:
    square, odd = (16384, 4096), (10007, 5003)
    problems: dict[str, Problem] = {
        f"{label(shape)} dim {dim} {label(dtype)}": partial(elements, shape, dim, dtype)
        for shape in (square, odd)
        for dim in (1, 0)
        for dtype in (F32, BF16)
    }
    problems["tokens 32x2048x1024 bf16"] = partial(tokens, 32, 2048, 1024)
    problems["tokens 37x1999x1000 bf16"] = partial(tokens, 37, 1999, 1000)
    problems["32768 rows of 16384x4096 bf16"] = partial(rows, 16384, 32768, 4096)
    for name, problem in problems.items():
        yield f"gather {name}", partial(forward, problem=problem)
    for shape, dtype in (((500_009, 101), F32), ((1001, 50257), BF16), ((32, 32), F32)):
        name = f"gather {label(shape)} dim 1 {label(dtype)}"
        yield name, partial(forward, problem=partial(elements, shape, 1, dtype))
    yield "gather permutation 2^26 f32", partial(forward, problem=partial(permutation, 2**26))
    yield "gather labels 8192x151936 bf16", partial(both_ways, problem=lambda: labels(8192, 151936))

    for name, problem in problems.items():
        yield f"gather backward {name}", partial(backward, problem=problem)
    quarter = partial(tokens, 8, 4096, 1024, one_in=4)
    yield "gather backward tokens 8x4096x1024 bf16", partial(backward, problem=quarter)
    for name, problem in problems.items():
        yield f"gather deterministic {name}", partial(backward, problem=problem, deterministic=True)
