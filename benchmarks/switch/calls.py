"""Random calls of the operators that the switch covers, as a program would write them."""

from __future__ import annotations

import math
import random
from dataclasses import dataclass
from functools import partial
from typing import Any, Callable

import torch
from torch import Tensor

from ..cases.indexing import SKEWS, targets
from ..problems import INDEX_DTYPES, LAYOUTS, RANKS, ROW_DTYPES, log_uniform, row_shape

FEWEST, MOST = 10, 2**27  # elements


@dataclass
class TorchCall:
    function: Callable[..., Tensor]
    arguments: tuple[Any, ...]
    remark: str = ""  # on the data, which the arguments' layouts do not show
    is_sum: bool = False


class Operands:
    """Rows along some dim of a table of `size`, of which `count` are moved."""

    def __init__(self, rng: random.Random) -> None:
        self.rng, elements = rng, log_uniform(rng, FEWEST, MOST)
        self.row = [elements]
        while 2 * math.prod(self.row) > elements:
            self.row = row_shape(rng, rng.choice(RANKS) - 1)
        self.dim = rng.randint(0, len(self.row)) if rng.random() < 0.4 else 0
        self.count = elements // (width := math.prod(self.row))
        self.size = min(math.ceil(self.count * 2 ** rng.uniform(-8, 5)), MOST // width)
        self.dtype, self.is_strided = rng.choice(ROW_DTYPES), rng.random() < 0.3
        self.skew = rng.choice(SKEWS) if rng.random() < 0.2 else "uniform"
        self.density = rng.uniform(0.1, 1) if rng.random() < 0.6 else 10 ** rng.uniform(-3, -1)

    def _laid_out(self, x: Tensor) -> Tensor:
        return self.rng.choice(list(LAYOUTS.values()))(x, self.rng) if self.is_strided else x

    def shape(self, length: int) -> list[int]:
        return [*self.row[: self.dim], length, *self.row[self.dim :]]

    def data(self, length: int) -> Tensor:
        """Small integers, whose sums are the same in any order."""
        x = torch.randint(-2, 3, self.shape(length), dtype=torch.int8, device="cuda")
        return self._laid_out(x.to(self.dtype))

    def ids(self, shape: list[int] | None = None) -> Tensor:
        shape, dtype = shape or [self.count], self.rng.choice(INDEX_DTYPES)
        return self._laid_out(targets(math.prod(shape), self.size, self.skew).to(dtype).view(shape))

    def along_dim(self) -> list[int]:
        return [n if d == self.dim else 1 for d, n in enumerate(self.shape(self.count))]

    def full_index(self) -> Tensor:
        shape = self.shape(self.count)
        return self.ids(self.along_dim() if self.rng.random() < 0.5 else shape).expand(shape)

    def mask(self, shape: list[int]) -> Tensor:
        return self._laid_out(torch.rand(shape, device="cuda") < self.density)

    def broadcast_mask(self) -> Tensor:
        return self.mask(self.along_dim() if self.rng.random() < 0.4 else self.shape(self.count))

    def key(self, index: Tensor) -> list[Any]:
        return [*[None] * self.dim, index]

    def by_mask(self, function: Callable[..., Tensor], *arguments: Any) -> TorchCall:
        return TorchCall(function, arguments, f"{self.density:.1%} true")


def _subscript(key: list[Any]) -> tuple[Any, ...]:
    return tuple(slice(None) if item is None else item for item in key)


def _take(x: Tensor, key: list[Any]) -> Tensor:
    return x[_subscript(key)]


def _put(x: Tensor, key: list[Any], values: Tensor, accumulate: bool = False) -> Tensor:
    if accumulate:  # as the backward of `_take` calls it
        return torch.ops.aten._index_put_impl_(x, key, values, True, True)
    x[_subscript(key)] = values
    return x


def masked_select(it: Operands) -> TorchCall:
    return it.by_mask(torch.masked_select, it.data(it.count), it.broadcast_mask())


def masked_scatter(it: Operands) -> TorchCall:
    function = it.rng.choice([Tensor.masked_scatter, Tensor.masked_scatter_])
    return it.by_mask(function, it.data(it.count), it.broadcast_mask(), it.data(it.count))


def nonzero(it: Operands) -> TorchCall:
    mask = it.mask(it.shape(it.count))
    return it.by_mask(torch.nonzero, mask if it.rng.random() < 0.7 else mask.to(it.dtype))


def gather(it: Operands) -> TorchCall:
    return TorchCall(torch.gather, (it.data(it.size), it.dim, it.full_index()), it.skew)


def index_select(it: Operands) -> TorchCall:
    return TorchCall(torch.index_select, (it.data(it.size), it.dim, it.ids()), it.skew)


def index_add(it: Operands) -> TorchCall:
    function = it.rng.choice([Tensor.index_add, Tensor.index_add_])
    arguments = it.data(it.size), it.dim, it.ids(), it.data(it.count)
    return TorchCall(function, arguments, it.skew, is_sum=True)


def scatter_add(it: Operands) -> TorchCall:
    function = it.rng.choice([Tensor.scatter_add, Tensor.scatter_add_])
    arguments = it.data(it.size), it.dim, it.full_index(), it.data(it.count)
    return TorchCall(function, arguments, it.skew, is_sum=True)


def take_by_mask(it: Operands) -> TorchCall:
    return it.by_mask(_take, it.data(it.count), it.key(it.mask([it.count])))


def take_by_ids(it: Operands) -> TorchCall:
    return TorchCall(_take, (it.data(it.size), it.key(it.ids())), it.skew)


def put_by_mask(it: Operands, accumulate: bool = False) -> TorchCall:
    mask = it.mask([it.count])
    mask[it.count // 2] = True
    return it.by_mask(_put, it.data(it.count), it.key(mask), it.data(int(mask.sum())), accumulate)


def add_by_ids(it: Operands) -> TorchCall:
    arguments = it.data(it.size), it.key(it.ids()), it.data(it.count), True
    return TorchCall(_put, arguments, it.skew, is_sum=True)


KINDS: dict[str, Callable[[Operands], TorchCall]] = {
    "masked_select": masked_select,
    "masked_scatter": masked_scatter,
    "nonzero": nonzero,
    "gather": gather,
    "index_select": index_select,
    "index_add": index_add,
    "scatter_add": scatter_add,
    "x[mask]": take_by_mask,
    "x[ids]": take_by_ids,
    "x[mask] = rows": put_by_mask,
    "gradient of x[mask]": partial(put_by_mask, accumulate=True),
    "gradient of x[ids]": add_by_ids,
}


def draw(seed: int) -> tuple[str, TorchCall]:
    torch.manual_seed(seed)
    kind = list(KINDS)[seed % len(KINDS)]
    return kind, KINDS[kind](Operands(random.Random(seed)))
