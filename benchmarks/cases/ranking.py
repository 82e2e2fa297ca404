"""topk."""

from __future__ import annotations

from collections.abc import Iterator
from functools import partial
from typing import Any, Literal, NamedTuple

import torch

from .. import peers
from .contest import BF16, F32, Case, Contest, data, label

Rows = Literal["random", "masked", "rising", "constant"]


class Problem(NamedTuple):
    rows: int
    length: int
    dtype: torch.dtype
    k: int
    sorted: bool = True

    def __str__(self) -> str:
        order = "" if self.sorted else " unsorted"
        return f"{self.rows}x{self.length} {label(self.dtype)} k={self.k}{order}"


PROBLEMS = [
    Problem(1, 151_936, F32, 50),
    Problem(64, 151_936, F32, 50),
    Problem(4096, 151_936, BF16, 20),
    Problem(1024, 1_000_000, F32, 100),
    Problem(4096, 32_768, BF16, 64),
    Problem(65_536, 1024, F32, 16),
    Problem(256, 262_144, F32, 2048, sorted=False),
    Problem(8192, 16_384, F32, 2048, sorted=False),
]
FURTHER = [
    Problem(1024, 50_257, BF16, 50),
    Problem(1, 1_000_000_000, F32, 1000),
    Problem(4_000_000, 16, F32, 2),
    Problem(16, 4_000_000, F32, 100_000, sorted=False),
    Problem(16, 1_000_000, F32, 500_000),
]


def topk(bitsieve: Any, problem: Problem, kind: Rows = "random") -> Contest:
    """Ties may go to other indices, so only the values are compared, and always in order."""
    x, k, in_order = (
        data(problem.rows, problem.length, dtype=problem.dtype),
        problem.k,
        problem.sorted,
    )
    if kind == "rising":
        x.copy_(x[0].sort().values)
    elif kind == "constant":
        x.fill_(1)
    calls: dict[str, Any] = {
        "ours": partial(bitsieve.topk, x, k, sorted=in_order),
        "torch": partial(torch.topk, x, k, sorted=in_order),
    }
    fewest_bytes = x.nbytes + problem.rows * k * (x.itemsize + 8)
    if kind == "random":
        calls["compiled"] = peers.compiled(partial(torch.topk, k=k, sorted=in_order), x)
        if problem.length < 10**9:  # FlashInfer 0.7.8 did not return from a line that long.
            calls["FlashInfer"] = peers.flashinfer_top_k(x, k, in_order)
    elif kind == "masked":
        refused = torch.rand(x.shape, device="cuda") < 0.5
        words = bitsieve.pack_bits(~refused)
        calls["ours"] = partial(calls["ours"], bitmask=words)
        calls["torch"] = lambda: x.masked_fill(refused, -torch.inf).topk(k, sorted=in_order)
        fewest_bytes += words.nbytes
    capturable = tuple(calls) if x.numel() < 10**7 else ()
    return Contest(fewest_bytes, calls, capturable, compared=lambda result: result[0].sort().values)


def cases() -> Iterator[tuple[str, Case]]:
    for problem in PROBLEMS + FURTHER:
        yield f"topk {problem}", partial(topk, problem=problem)
    kind: Rows
    for kind in ("masked", "rising", "constant"):
        for problem in PROBLEMS:
            yield f"{kind} topk {problem}", partial(topk, problem=problem, kind=kind)
