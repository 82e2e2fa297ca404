"""The best k elements along a dim."""

from __future__ import annotations

from typing import Any

import torch
from torch import Tensor

from .. import reference
from .._checks import ranking as checks
from .._checks.compaction import bitmask_tensor
from .._checks.indexing import dim_of
from .._indexing import operators
from .._ops import add_op_namespace_prefix
from .._runtime import Batch, Carried, Derivative, Operator, Primal, Run, Track, carrying, entry
from .._triton import ranking as kernels


def topk(
    input: Tensor,
    k: int,
    dim: int = -1,
    largest: bool = True,
    sorted: bool = True,
    *,
    bitmask: Any = None,
) -> torch.return_types.topk:
    """Return the `k` largest or smallest elements along `dim`, as `torch.topk` does.

    NaN is the greatest number, and the two zeros are equal. Among equal values the lower index is
    chosen, and comes first. It never waits for the GPU.

    Args:
        input: a tensor of uint8, a signed integer, or a float of 16 to 64 bits.
        k: how many to choose, from 0 to the length of `dim`. If `sorted`, it must be under 2^31.
        dim: the dim to choose along.
        largest: True chooses the largest, and False the smallest.
        sorted: whether the best come first. If not, the order is unspecified but always the same.
        bitmask: which elements of an `input` `[B, N]` may be chosen, along its last dim. None
            allows all. It is bool flags `[B, n]`, or int32, uint32 or int64 words `[B, W]` or
            `[B]`, in which flag `i` is bit `i % 32` of word `i // 32`. A 2-D mask may have one row
            that all share. It may also be an object with words in `.storage.data`. Elements past
            its end are not allowed.

    Returns:
        The named tuple `(values, indices)`, in `input`'s dtype and in int64. Both are shaped as
        `input`, with `k` along `dim`. A row with fewer than `k` allowed elements is padded at the
        back with the index -1 and the worst value: -inf if `largest` and else inf, or an integer
        dtype's limit.
    """
    return torch.return_types.topk(
        _topk((input, bitmask_tensor(bitmask)), (k, dim, largest, sorted))
    )


def _prepare_topk(
    track: Track,
    input: Tensor,
    bitmask: Tensor | None,
    k: int,
    dim: int,
    largest: bool,
    sorted: bool,
) -> Run[[Tensor, Any], tuple[Tensor, Tensor]]:
    k, dim = checks.topk(input, bitmask, k, dim, largest, sorted)
    if bitmask is None or bitmask.ndim == 2:
        return _operator.bind(track, input, bitmask, k, dim, largest, sorted)
    run = _operator.bind(track, input, bitmask[:, None], k, dim, largest, sorted)
    return lambda sizes, input, bitmask: run(sizes, input, bitmask[:, None])


def _other_dims(input: Tensor, bitmask: Tensor | None, k: int, dim: int, *_: bool) -> list[Carried]:
    """DTensors stay sharded along all dims but `dim`, and a bitmask along its rows."""
    has_rows = bitmask is not None and (bitmask.ndim == 1 or bitmask.shape[0] != 1)
    dim = dim_of(input, dim)
    return [(d, 0 if has_rows else None, d) for d in range(input.ndim) if d != dim]


def _fake(input: Tensor, bitmask: Tensor | None, k: int, dim: int, *_: bool) -> tuple[Tensor, ...]:
    shape = checks.chosen_shape(input, k, dim)
    return input.new_empty(shape), input.new_empty(shape, dtype=torch.int64)


def _keep_indices(ctx: Any, results: tuple[Tensor, Tensor], input: Tensor, _: Any) -> tuple[Tensor]:
    ctx.shape = input.shape
    return (results[1],)


def _backward(ctx: Any, grad: Tensor, k: int, dim: int, *_: bool) -> tuple[Tensor]:
    """Send each value's gradient to its index. `scatter_add` drops the padding's index of -1."""
    return (operators.scatter_add(grad, ctx.saved_tensors[0], dim, ctx.shape),)


def _tangent(primal: Primal, tangents: Any) -> Tensor:
    _, indices = primal.operator(*primal.tensors, *primal.options)
    return operators.gather(tangents[0], indices, primal.options[1], 0, False)


def _batch(
    batch: Batch, input: Tensor, bitmask: Tensor | None, k: int, dim: int, *order: bool
) -> Any:
    """The batch becomes one more dim, or more rows where a bitmask needs a 2-D input."""
    input = batch.spread("input", input)
    if bitmask is None:
        return _operator(input, None, k, dim + 1, *order) if input.ndim > 1 else None
    rows = input.shape[:2]
    bitmask = batch.spread("bitmask", bitmask)[:, : rows[1]].expand(*rows, -1)
    results = _operator(input.flatten(0, 1), bitmask.flatten(0, 1), k, dim, *order)
    return tuple(result.unflatten(0, rows) for result in results)


_topk = entry(_prepare_topk, reference.topk, sizes="k", sharded=carrying(_other_dims))

_operator = Operator(
    add_op_namespace_prefix("topk"),
    "(Tensor input, Tensor? bitmask, SymInt k, int dim, bool largest, bool sorted)"
    " -> (Tensor, Tensor)",
    prepare=kernels.prepare_top_k,
    fake=_fake,
    derivative=Derivative(_keep_indices, _backward, _tangent),
    batch=_batch,
)
