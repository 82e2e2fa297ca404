"""Which of torch's operators the switch covers, and what runs in the place of each."""

from __future__ import annotations

from typing import Any, Callable, NamedTuple

import torch
from torch import Tensor

from .. import _indexing as indexing
from .. import _ranking as ranking
from .. import _selection as selection
from .._checks import indexing as index_checks
from .._checks import ranking as rank_checks
from .._checks import selection as mask_checks
from .._internals import OpOverload, index_put
from .._wins import rules as wins
from . import scatter_reduce, subscripts
from .negative_ids import wrapping_if_deterministic

aten = torch.ops.aten


class Row(NamedTuple):
    """One of torch's operators, and three functions that each take its arguments.

    Attributes:
        wins: whether `run` would be faster than torch.
        check: raises for exactly the arguments that `run` refuses. When `run` raises, this tells a
            refusal from a bug.
        run: returns the result, or None to hand the call back. It never refuses after writing.
    """

    operator: OpOverload
    wins: Callable[..., bool]
    check: Callable[..., Any]
    run: Callable[..., Any]


def _check_masked_scatter(x: Tensor, mask: Tensor, source: Tensor) -> None:
    mask_checks.mask_in_place(x, mask)
    mask_checks.source(source, x)


def _check_gather(x: Tensor, dim: int, index: Tensor, sparse_grad: bool = False) -> None:
    index_checks.gather(x, dim, index, None)


def _check_index_select(x: Tensor, dim: int, index: Tensor) -> None:
    index_checks.index_select(x, dim, index, None)


def _check_index_add(x: Tensor, dim: int, index: Tensor, source: Tensor, alpha: Any = 1) -> None:
    index_checks.index_add(x, dim, index, source, alpha)


def _check_topk(
    x: Tensor, k: int, dim: int = -1, largest: bool = True, sorted: bool = True
) -> None:
    rank_checks.topk(x, None, k, dim, largest, sorted)


def _nonzero(x: Tensor) -> Tensor:
    found: Any = selection.nonzero(x)
    # On a GPU, torch gives an empty result other strides than on the CPU.
    return found if found.numel() or x.is_cpu else found.as_strided_(found.shape, (1, 1))


# The `out=` overloads stay with torch. Its `masked_scatter` and `index_put` call the in-place
# operators that are listed here. `masked_select` and `nonzero` are taken at any size, because torch
# must also wait for their count, and takes longer to get it.
TABLE = {
    "masked_select": [
        Row(
            aten.masked_select.default,
            wins.always,
            mask_checks.must_broadcast,
            selection.masked_select,
        )
    ],
    "masked_scatter": [
        Row(
            aten.masked_scatter_.default,
            wins.masked_scatter,
            _check_masked_scatter,
            selection.masked_scatter_,
        )
    ],
    "nonzero": [Row(aten.nonzero.default, wins.always, lambda x: None, _nonzero)],
    "gather": [Row(aten.gather.default, wins.gather, _check_gather, indexing.gather)],
    "index_select": [
        Row(
            aten.index_select.default, wins.index_select, _check_index_select, indexing.index_select
        )
    ],
    "index_add": [
        Row(
            aten.index_add.default,
            wins.index_add,
            _check_index_add,
            wrapping_if_deterministic(indexing.index_add),
        ),
        Row(
            aten.index_add_.default,
            wins.index_add,
            _check_index_add,
            wrapping_if_deterministic(indexing.index_add_),
        ),
    ],
    "scatter_add": [
        Row(
            aten.scatter_add.default,
            wins.scatter_add,
            index_checks.scatter_add,
            wrapping_if_deterministic(indexing.scatter_add),
        ),
        Row(
            aten.scatter_add_.default,
            wins.scatter_add,
            index_checks.scatter_add,
            wrapping_if_deterministic(indexing.scatter_add_),
        ),
    ],
    "scatter_reduce": [
        Row(
            aten.scatter_reduce.two,
            wins.scatter_reduce,
            scatter_reduce.check,
            scatter_reduce.reduced,
        ),
        Row(
            aten.scatter_reduce_.two,
            wins.scatter_reduce,
            scatter_reduce.check,
            scatter_reduce.reduced_,
        ),
    ],
    "index": [Row(aten.index.Tensor, wins.index, subscripts.check_take, subscripts.take)],
    "index_put": [Row(index_put, wins.index_put, subscripts.check_put, subscripts.put_)],
    "topk": [Row(aten.topk.default, wins.topk, _check_topk, ranking.topk)],
}
