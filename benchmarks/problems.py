"""The sweep's random problems: shapes, dims, dtypes, layouts and skews, for each function."""

from __future__ import annotations

import math
import random
from dataclasses import dataclass
from functools import partial
from typing import Any, Callable

import torch
from torch import Tensor

from .cases.indexing import SKEWS, targets
from .timing import Call

DTYPES = [torch.int8, torch.float16, torch.bfloat16, torch.float32, torch.int64, torch.float64]
ROW_DTYPES = [torch.float32, torch.bfloat16, torch.float16] * 5
ROW_DTYPES += [torch.float64, torch.int32, torch.int64]
MASKED_DTYPES = [*DTYPES, torch.float32, torch.bool, torch.complex64, torch.complex128]
INDEX_DTYPES = [torch.int64, torch.int64, torch.int32]
RANKS = [1, 2, 2, 2, 3, 3, 4]
FEWEST, MOST = 2**20, 2**26  # elements, of the input and of the index
FEWEST_IN_TABLE = FEWEST // 64  # what rows are selected from, or summed into
FEWEST_MASKED = 4 * FEWEST
WIDEST = 4096


@dataclass
class Problem:
    name: str
    ours: Call
    torch: Call
    is_right: Callable[[], bool]  # calls `ours` once
    torch_also: Call | None = None  # another spelling; the faster one counts


def _permuted(x: Tensor, rng: random.Random) -> Tensor:
    order = rng.sample(range(x.ndim), x.ndim)
    return torch.empty_permuted(x.shape, order, dtype=x.dtype, device=x.device).copy_(x)


def _misaligned(x: Tensor, _: random.Random) -> Tensor:
    return x.new_empty(x.numel() + 1)[1:].view(x.shape).copy_(x)


# Each returns the same values, laid out differently.
LAYOUTS: dict[str, Callable[[Tensor, random.Random], Tensor]] = {
    "contiguous": lambda x, _: x,
    "permuted": _permuted,
    "sliced": lambda x, _: torch.nn.functional.pad(x, (1, 2))[..., 1:-2],
    "stepped": lambda x, _: torch.stack([x, x], -1)[..., 0],
}


def described(x: Tensor) -> str:
    return f"{x.dtype} {list(x.shape)} by {list(x.stride())}".removeprefix("torch.")


def _selection(name: str, ours: Call, torchs: Call) -> Problem:
    return Problem(name, ours, torchs, lambda: torch.equal(ours(), torchs()))


def _any_shape(rng: random.Random, ndim: int) -> list[int]:
    shape = [int(2 ** rng.uniform(1, 2 + 36 / ndim)) for _ in range(ndim)]
    return [-(-size // 16) * 16 if rng.random() < 0.3 else size for size in shape]


def _gather_shapes(rng: random.Random) -> tuple[list[int], int, list[int]]:
    ndim = rng.choice(RANKS)
    while True:
        shape = _any_shape(rng, ndim)
        dim, index_shape = rng.randrange(ndim), list(shape)
        if rng.random() < 0.7:
            index_shape[dim] = math.ceil(shape[dim] * 2 ** rng.uniform(-5, 2))
        if all(FEWEST < math.prod(sizes) <= MOST for sizes in (shape, index_shape)):
            return shape, dim, index_shape


def gather(bitsieve: Any, rng: random.Random) -> Problem:
    shape, dim, index_shape = _gather_shapes(rng)
    dtype, index_dtype = rng.choice(DTYPES), rng.choice(INDEX_DTYPES)
    layout, index_layout = rng.choices(list(LAYOUTS), [3, 2, 1, 1], k=2)
    is_expanded = rng.random() < 0.3
    stored = [
        1 if is_expanded and other != dim and rng.random() < 0.7 else size
        for other, size in enumerate(index_shape)
    ]
    x = LAYOUTS[layout]((torch.randn(shape, device="cuda") * 30).to(dtype), rng)
    index = torch.randint(shape[dim], stored, dtype=index_dtype, device="cuda")
    index = LAYOUTS[index_layout](index, rng).expand(index_shape)
    name = f"dim {dim}, {described(x)}, index {described(index)}"
    return _selection(name, partial(bitsieve.gather, x, dim, index), partial(x.gather, dim, index))


def log_uniform(rng: random.Random, low: float, high: float) -> int:
    return round(low * (high / low) ** rng.random())


def row_shape(rng: random.Random, ndim: int) -> list[int]:
    """What one entry of the index moves: the sizes of all dims but the indexed one."""
    if not ndim:
        return []
    multiple = rng.choice([1, 1, 8, 16])
    while True:
        width = log_uniform(rng, 1, WIDEST)
        outer = [log_uniform(rng, 1, width ** (1 / ndim)) for _ in range(ndim - 1)]
        shape = [*outer, math.ceil(width / math.prod(outer) / multiple) * multiple]
        if math.prod(shape) <= WIDEST:
            return shape


class Rows:
    """Draws the operands of a function that moves `count` rows to or from a table of `size`."""

    def __init__(self, rng: random.Random, any_dim: bool = True) -> None:
        self.rng, self.row = rng, row_shape(rng, rng.choice(RANKS) - 1)
        self.dim, width = rng.randint(0, len(self.row)) * any_dim, math.prod(self.row)
        self.count = log_uniform(rng, math.ceil(FEWEST / width), MOST // width)
        self.size = log_uniform(rng, math.ceil(FEWEST_IN_TABLE / width), MOST // width)
        self.dtype, self.index_dtype = rng.choice(ROW_DTYPES), rng.choice(INDEX_DTYPES)
        self.skew = rng.choice(SKEWS) if rng.random() < 0.2 else "uniform"
        self.is_strided = rng.random() < 0.4  # some of these still come out contiguous

    def _laid_out(self, x: Tensor) -> Tensor:
        layout = self.rng.choices(list(LAYOUTS.values()), [1, 2, 2, 2])[0]
        return layout(x, self.rng) if self.is_strided else x

    def shape(self, length: int) -> list[int]:
        return [*self.row[: self.dim], length, *self.row[self.dim :]]

    def data(self, length: int) -> Tensor:
        scale = 1 if self.dtype.is_floating_point else 30  # no sum overflows float16
        x = torch.randn(self.shape(length), dtype=torch.float64, device="cuda").mul_(scale)
        return self._laid_out(x.to(self.dtype))

    def index(self, shape: list[int] | None = None) -> Tensor:
        shape = shape or [self.count]
        index = targets(math.prod(shape), self.size, self.skew)
        return self._laid_out(index.to(self.index_dtype).view(shape))

    def scatter_index(self) -> Tensor:
        shape = self.shape(self.count)
        if self.rng.random() < 0.5:
            return self.index(shape)
        return self.index([n if d == self.dim else 1 for d, n in enumerate(shape)]).expand(shape)

    def name(self, **tensors: Tensor) -> str:
        parts = (f"{role} {described(x)}" for role, x in tensors.items())
        return ", ".join([f"dim {self.dim}", *parts, self.skew])


def index_select(bitsieve: Any, rng: random.Random) -> Problem:
    rows = Rows(rng)
    x, index = rows.data(rows.size), rows.index()
    calls = (partial(module.index_select, x, rows.dim, index) for module in (bitsieve, torch))
    return _selection(rows.name(input=x, index=index), *calls)


def take(bitsieve: Any, rng: random.Random) -> Problem:
    rows = Rows(rng, any_dim=False)
    x, index = rows.data(rows.size), rows.index()
    ours = partial(bitsieve.Index(index, rows.size).take, x)
    return _selection(rows.name(input=x, index=index), ours, partial(x.index_select, 0, index))


def _is_sum(ours: Call, x: Tensor, dim: int, index: Tensor, source: Tensor) -> bool:
    """Element by element, since a norm would hide one lost entry among millions."""
    add = Tensor.index_add if index.ndim == 1 else Tensor.scatter_add
    exact = add(x.double(), dim, index.long(), source.double())
    allowed: Tensor | int = 0
    if x.is_floating_point():
        stored, summed = map(torch.finfo, (x.dtype, torch.promote_types(x.dtype, torch.float32)))
        allowed = add(x.abs().double(), dim, index.long(), source.abs().double())
        allowed.mul_(16 * summed.eps).add_(exact.abs().clamp_(min=stored.tiny), alpha=stored.eps)
    result = ours()  # last, as it may write to x
    if (result.shape, result.dtype) != (x.shape, x.dtype):
        return False
    return bool((exact.sub_(result).abs_() <= allowed).all())


def add(bitsieve: Any, rng: random.Random, function: str) -> Problem:
    rows = Rows(rng)
    x, source = rows.data(rows.size), rows.data(rows.count)
    index = rows.scatter_index() if function.startswith("scatter") else rows.index()
    operands = x, rows.dim, index, source
    ours, torchs = (partial(getattr(owner, function), *operands) for owner in (bitsieve, Tensor))
    name = rows.name(input=x, index=index, source=source)
    return Problem(name, ours, torchs, partial(_is_sum, ours, *operands))


def reduce(bitsieve: Any, rng: random.Random) -> Problem:
    rows = Rows(rng, any_dim=False)
    source, index = rows.data(rows.count), rows.index()
    ours = partial(bitsieve.Index(index, rows.size).reduce, source)
    zeros = partial(source.new_zeros, rows.shape(rows.size))
    return Problem(
        f"size {rows.size}, {rows.name(index=index, source=source)}",
        ours,
        lambda: zeros().index_add_(0, index, source),
        lambda: _is_sum(ours, zeros(), 0, index, source),
    )


def masked_select(bitsieve: Any, rng: random.Random) -> Problem:
    ndim, shape = rng.choice(RANKS), [0]
    while not FEWEST_MASKED < math.prod(shape) <= MOST:
        shape = _any_shape(rng, ndim)
    dims = sorted(rng.sample(range(ndim), ndim if rng.random() < 0.4 else rng.randint(1, ndim)))
    density = rng.uniform(0.1, 1) if rng.random() < 0.6 else 10 ** rng.uniform(-3, -1)
    layout, mask_layout = rng.choices([*LAYOUTS.values(), _misaligned], [4, 3, 1, 1, 1], k=2)
    x = layout((torch.randn(shape, device="cuda") * 30).to(rng.choice(MASKED_DTYPES)), rng)
    flags = mask_layout(torch.rand([shape[d] for d in dims], device="cuda") < density, rng)
    mask = flags[tuple(slice(None) if d in dims else None for d in range(ndim))]
    name = f"{described(x)}, {density:.1%} of mask {described(mask)}"
    problem = _selection(name, *(partial(by.masked_select, x, mask) for by in (bitsieve, torch)))
    if dims[-1] - dims[0] < len(dims):  # indexing gives the same order
        problem.torch_also = lambda: x[(slice(None),) * dims[0] + (flags,)]
    return problem


FUNCTIONS: dict[str, Callable[[Any, random.Random], Problem]] = {
    "masked_select": masked_select,
    "gather": gather,
    "index_select": index_select,
    **{
        function: partial(add, function=function)
        for function in ("index_add", "index_add_", "scatter_add", "scatter_add_")
    },
    "Index.take": take,
    "Index.reduce": reduce,
}
