"""Rows moved by index and summed back: index_select, index_add and Index."""

from __future__ import annotations

from collections.abc import Iterator
from dataclasses import dataclass, replace
from functools import partial
from typing import Any, Callable

import torch
from torch import Tensor
from torch.nn.functional import embedding_bag

from .. import peers
from ..timing import Call
from .contest import BF16, F32, Case, Contest, data, label, like_torch

SKEWS = ("half", "power")

# Against a float64 sum. Rounding once to bf16 costs 1.7e-3.
_TOLERANCE = {F32: 1e-5, BF16: 4e-3}
# The number of rows, their width, and the number of targets.
_MAIN_SHAPES, _ODD_SHAPE = [(4_000_000, 128, 200_000), (32768, 2048, 8192)], (1_000_003, 100, 50021)


def targets(count: int, size: int, skew: str = "uniform") -> Tensor:
    """With "half" of the entries on one target, or by a "power" law: 1/r on the r-th busiest."""
    if skew == "power":
        bounds = (1 / torch.arange(1, size + 1, dtype=torch.float64, device="cuda")).cumsum(0)
        draws = bounds[-1] * torch.rand(count, dtype=torch.float64, device="cuda")
        return torch.randperm(size, device="cuda")[torch.searchsorted(bounds[:-1], draws)]
    index = torch.randint(size, (count,), device="cuda")
    if skew == "half":
        return torch.where(torch.rand(count, device="cuda") < 0.5, index[0], index)
    return index


@dataclass
class Rows:
    count: int
    width: int
    size: int
    dtype: torch.dtype
    skew: str = "uniform"

    def name(self, direction: str = "into") -> str:
        return f"{self.count}x{self.width} {direction} {self.size} {label(self.dtype)}"

    def fewest_bytes(self) -> int:
        return (self.count + self.size) * self.width * self.dtype.itemsize + 8 * self.count

    def table_and_index(self) -> tuple[Tensor, Tensor]:
        table = data(self.size, self.width, dtype=self.dtype)
        return table, targets(self.count, self.size, self.skew)

    def operands(self) -> tuple[Tensor, Tensor, Tensor]:
        return *self.table_and_index(), data(self.count, self.width, dtype=self.dtype)


def _sums(rows: Rows, x: Tensor, index: Tensor, source: Tensor, calls: dict[str, Any]) -> Contest:
    # torch rounds after every addition, so its bf16 sum of a long run stalls.
    exact = x.double().index_add_(0, index, source.double()).float()
    return Contest(rows.fewest_bytes(), calls, tolerance=_TOLERANCE[rows.dtype], expected=exact)


def add(bitsieve: Any, rows: Rows) -> Contest:
    x, index, source = rows.operands()
    calls = like_torch(bitsieve, "index_add", x, 0, index, source, rivals=False)
    calls["scatter_add"] = partial(x.scatter_add, 0, index[:, None].expand_as(source), source)
    calls["compiled"] = peers.compiled(torch.index_add, x, 0, index, source)
    # Less work: it sums onto zeros, and reads no x.
    embedding = partial(torch.ops.aten.embedding_dense_backward, source, index, len(x), -1, False)
    return replace(_sums(rows, x, index, source, calls), bounds={"embedding": embedding})


def add_in_place(bitsieve: Any, rows: Rows) -> Contest:
    x, index, source = rows.operands()
    calls = {
        "ours": partial(bitsieve.index_add_, x.clone(), 0, index, source),
        "torch": partial(x.clone().index_add_, 0, index, source),
        "scatter_add": partial(x.clone().scatter_add_, 0, index[:, None].expand_as(source), source),
    }
    return _sums(rows, x, index, source, calls)


def add_deterministic(bitsieve: Any, rows: Rows) -> Contest:
    x, index, source = rows.operands()
    calls = like_torch(bitsieve, "index_add", x, 0, index, source, rivals=False)
    return replace(_sums(rows, x, index, source, calls), deterministic=True)


def reduce(bitsieve: Any, rows: Rows) -> Contest:
    """Each contender has its index sorted beforehand. The bounds show what that costs."""
    x, index, source = rows.operands()
    narrow, ids = index.int(), torch.arange(rows.size + 1, dtype=torch.int32, device="cuda")

    def sort() -> tuple[Tensor, Tensor]:
        keys, order = narrow.sort(stable=True)
        return torch.searchsorted(keys, ids, out_int32=True), order

    groups, (offsets, order) = bitsieve.Index(index, rows.size), (part.int() for part in sort())
    ones, shape = source.new_ones(rows.count), (rows.size, rows.count)
    matrix = torch.sparse_csr_tensor(offsets, order, ones, shape, check_invariants=True)
    calls = {
        "ours": partial(groups.reduce, source),
        "torch": lambda: torch.zeros_like(x).index_add_(0, index, source),
        "CSR": lambda: matrix @ source,
        "embedding_bag": partial(embedding_bag, order, source, offsets[:-1], mode="sum"),
    }
    bounds: dict[str, Call] = {
        "amax": partial(groups.reduce, source, "amax"),
        "sort": partial(bitsieve.Index, index, rows.size),
        "torch.sort": sort,
    }
    return replace(_sums(rows, torch.zeros_like(x), index, source, calls), bounds=bounds)


def select(bitsieve: Any, rows: Rows) -> Contest:
    x, index = rows.table_and_index()
    calls = like_torch(bitsieve, "index_select", x, 0, index, rivals=False)
    calls["compiled"] = peers.compiled(torch.index_select, x, 0, index)
    calls["take"] = partial(bitsieve.Index(index, rows.size).take, x)
    return Contest(rows.fewest_bytes(), calls)


def switched(bitsieve: Any, rows: Rows) -> Contest:
    x, index, grad = rows.operands()

    def step() -> tuple[Tensor, ...]:
        return torch.autograd.grad(x.requires_grad_()[index], x, grad)

    def step_switched() -> tuple[Tensor, ...]:
        with bitsieve.accelerate(["index", "index_put"]):
            return step()

    return Contest(2 * rows.fewest_bytes(), {"ours": step_switched, "torch": step}, tolerance=2e-2)


def cases() -> Iterator[tuple[str, Case]]:
    main = [Rows(*shape, dtype) for shape in _MAIN_SHAPES for dtype in (F32, BF16)]
    every = main + [Rows(*_ODD_SHAPE, dtype) for dtype in (F32, BF16)]
    skewed = {skew: [replace(rows, skew=skew) for rows in main] for skew in SKEWS}
    families: list[tuple[str, Callable[..., Contest], list[Rows]]] = [
        ("index_add", add, every),
        ("index_add_", add_in_place, every),
        ("index_add deterministic", add_deterministic, main),
        *((f"index_add skewed {skew}", add, skewed[skew]) for skew in SKEWS),
        ("reduce", reduce, every),
        *((f"reduce skewed {skew}", reduce, skewed[skew]) for skew in SKEWS),
    ]
    for family, case, problems in families:
        for rows in problems:
            yield f"{family} {rows.name()}", partial(case, rows=rows)
    for rows in every:
        yield f"index_select {rows.name('from')}", partial(select, rows=rows)
