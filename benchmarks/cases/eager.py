"""Calls so small that the host's time is all of it, at one size and at a new size each time."""

from __future__ import annotations

import itertools
import random
from collections.abc import Iterator
from dataclasses import replace
from functools import partial
from typing import Any, Callable

import torch
from torch import Tensor

from ..timing import Call
from .contest import BF16, F32, Case, Contest, data

# More than a case makes calls.
_SIZES = 4000


def _in_turn(function: Callable[..., Any], arguments: list[tuple[Any, ...]]) -> Call:
    turns = itertools.cycle(arguments)
    return lambda: function(*next(turns))


def _contest(bitsieve: Any, name: str, arguments: list[tuple[Any, ...]]) -> Contest:
    random.Random(0).shuffle(arguments)
    modules = {"ours": bitsieve, "torch": torch}
    return Contest(0, {n: _in_turn(getattr(m, name), arguments) for n, m in modules.items()})


def _gather_inputs(rows: int) -> tuple[Tensor, Tensor]:
    return data(rows, 64, dtype=F32), torch.randint(64, (rows, 8), device="cuda")


def gather(bitsieve: Any, sizes: int = 1, requires_grad: bool = False) -> Contest:
    x, index = _gather_inputs(63 + sizes)
    rows = range(64, 64 + sizes)
    arguments = [(x[:n].detach().requires_grad_(requires_grad), 1, index[:n]) for n in rows]
    return _contest(bitsieve, "gather", arguments)


def gather_and_backward(bitsieve: Any) -> Contest:
    (x, index), grad = _gather_inputs(64), data(64, 8, dtype=F32)
    x.requires_grad_()

    def step(module: Any) -> Any:
        return torch.autograd.grad(module.gather(x, 1, index), x, grad)

    calls: dict[str, Call | None] = {"ours": partial(step, bitsieve), "torch": partial(step, torch)}
    return Contest(0, calls, tolerance=1e-6)


def _rows_inputs() -> tuple[Tensor, int, Tensor]:
    return data(100, 64, dtype=F32), 0, torch.randint(100, (256,), device="cuda")


def index_select(bitsieve: Any) -> Contest:
    return _contest(bitsieve, "index_select", [_rows_inputs()])


def index_add(bitsieve: Any) -> Contest:
    contest = _contest(bitsieve, "index_add", [(*_rows_inputs(), data(256, 64, dtype=F32))])
    return replace(contest, tolerance=1e-6)


def select(bitsieve: Any, n: int, sizes: int) -> Contest:
    x, mask = data(n + sizes, dtype=F32), torch.rand(n + sizes, device="cuda") < 0.5
    return _contest(bitsieve, "masked_select", [(x[:i], mask[:i]) for i in range(n, n + sizes)])


def three_takes(bitsieve: Any, rows: int) -> Contest:
    mask = torch.rand(rows, device="cuda") < 0.5
    tensors = [data(rows, 256, dtype=BF16), data(rows, 4, dtype=F32), data(rows, dtype=F32)]

    def ours() -> list[Tensor]:
        selection = bitsieve.Selection(mask)
        return [selection.take(x) for x in tensors]

    return Contest(0, {"ours": ours, "torch": lambda: [x[mask] for x in tensors]})


def cases() -> Iterator[tuple[str, Case]]:
    yield "eager gather 64x8 of 64x64", gather
    yield "eager gather, new rows each call", partial(gather, sizes=_SIZES)
    yield "eager gather with gradients", partial(gather, requires_grad=True)
    yield "eager gather and its backward", gather_and_backward
    yield "eager index_select 256x64 from 100", index_select
    yield "eager index_add 256x64 into 100", index_add
    for n in (30_011, 1_000_003, 4_000_037):
        yield f"eager select {n}", partial(select, n=n, sizes=1)
        yield f"eager select {n}, new size each call", partial(select, n=n, sizes=_SIZES)
    yield "eager Selection and three takes of 4096 rows", partial(three_takes, rows=4096)
