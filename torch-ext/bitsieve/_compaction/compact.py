"""Bitmask compaction of top-k values and indices."""

from __future__ import annotations

from typing import Any

from torch import Tensor

from .. import reference
from .._checks import compaction as checks
from .._checks.values import Scalar
from .._ops import add_op_namespace_prefix
from .._runtime import (
    Batch,
    Carried,
    Derivative,
    Operator,
    Run,
    Track,
    by_rows,
    carrying,
    entry,
    linear_in,
)
from .._triton import compaction as kernels


def compaction(
    yv: Tensor, yi: Tensor, bitmask: Any, sentinel: int = -1, *, fill_value: Scalar | None = None
) -> tuple[Tensor, Tensor]:
    """In each row, move the entries whose index is set in `bitmask` to the front, in order.

    It filters the result of a top-k, is a drop-in for `triton_kernels.compaction.compaction`, and
    never waits for the GPU.

    An integer mask is always read as packed words, even an int64 attention mask. To compact rows
    by a mask of their own shape, use `Selection(mask.bool()).compact(x)`.

    Args:
        yv: the values, `[B, K]`, of any dtype.
        yi: their indices, `[B, K]`, in int16, int32 or int64. An entry whose index is negative or
            past the end of the mask is dropped.
        bitmask: which indices each row keeps. It is bool flags `[B, n]`, or int32, uint32 or int64
            words `[B, W]` or `[B]`, in which flag `i` is bit `i % 32` of word `i // 32`. A 2-D mask
            may have one row that all share, and rows past B are ignored. It may also be an object
            with words in `.storage.data`, such as triton_kernels' `Bitmatrix`.
        sentinel: the integer that pads each row of the indices.
        fill_value: the number that pads each row of the values. None is `sentinel`, so bool values
            are padded with True unless `fill_value=False`.

    Returns:
        `(values, indices)`, both `[B, K]`, in the dtypes of `yv` and `yi`.
    """
    return _compaction((yv, yi, checks.bitmask_tensor(bitmask)), (sentinel, fill_value))


def _prepare_compaction(
    track: Track, yv: Tensor, yi: Tensor, bitmask: Tensor, sentinel: int, fill_value: Scalar | None
) -> Run[[Tensor, Tensor, Tensor], tuple[Tensor, Tensor]]:
    fills = checks.compaction(yv, yi, bitmask, sentinel, fill_value)
    if bitmask.ndim == 2:
        return _compact.bind(track, yv, yi, bitmask, *fills)
    run = _compact.bind(track, yv, yi, bitmask[:, None], *fills)
    return lambda sizes, yv, yi, bitmask: run(sizes, yv, yi, bitmask[:, None])


def _rows(yv: Tensor, yi: Tensor, bitmask: Tensor, *fills: Any) -> list[Carried]:
    """DTensors stay sharded by rows. A bitmask with one row is shared by all shards."""
    is_shared = bitmask.ndim == 2 and bitmask.shape[0] == 1
    return [(0, 0, None if is_shared else 0, 0)]


def _keep_selector(ctx: Any, result: Any, data: Tensor, *selector: Tensor) -> tuple[Tensor, ...]:
    return selector


def _compact_backward(ctx: Any, grad: Tensor, *fills: Scalar) -> tuple[Tensor]:
    return (_spread(grad, *ctx.saved_tensors),)


def _spread_backward(ctx: Any, grad: Tensor) -> tuple[Tensor]:
    yi, bitmask = ctx.saved_tensors
    return _compact(grad, yi, bitmask, -1, 0)[:1]


def _batch(batch: Batch, data: Tensor, yi: Tensor, bitmask: Tensor, *fills: Scalar) -> Any:
    """Fold the batch into the rows, after cutting or expanding the mask to one row for each."""
    rows = yi.shape[-2]
    bitmask = bitmask[..., :rows, :].expand(*bitmask.shape[:-2], rows, -1)
    return by_rows(*batch.schema.tensors)(batch, data, yi, bitmask, *fills)


_compaction = entry(_prepare_compaction, reference.compaction, sharded=carrying(_rows))

_compact = Operator(
    add_op_namespace_prefix("compact"),
    "(Tensor yv, Tensor yi, Tensor bitmask, SymInt sentinel, Scalar fill) -> (Tensor, Tensor)",
    prepare=kernels.prepare_compact,
    fake=lambda yv, yi, *_: (yv.new_empty(yv.shape), yi.new_empty(yi.shape)),
    derivative=Derivative(_keep_selector, _compact_backward, linear_in("yv", fill="fill")),
    batch=_batch,
)

# The transpose of `_compact`, which sends compacted values back to where they came from.
_spread = Operator(
    add_op_namespace_prefix("spread"),
    "(Tensor values, Tensor yi, Tensor bitmask) -> Tensor",
    prepare=kernels.prepare_spread,
    fake=lambda values, *_: values.new_empty(values.shape),
    derivative=Derivative(_keep_selector, _spread_backward, linear_in("values")),
    batch=_batch,
)
