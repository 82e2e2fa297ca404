"""Bitmask compaction of top-k values and indices."""

from __future__ import annotations

from typing import Any

from torch import Tensor
from torch.library import custom_op

from .. import reference
from .._checks import arguments as _arguments
from .._checks.values import Scalar
from .._ops import add_op_namespace_prefix
from .._runtime.operator import operator, runs_kernels
from .._triton.compaction import compact as kernels


def compaction(
    yv: Tensor, yi: Tensor, bitmask: Any, sentinel: int = -1, *, fill_value: Scalar | None = None
) -> tuple[Tensor, Tensor]:
    """In each row, move the entries whose index is set in `bitmask` to the front, in order.

    Args:
        yv: values, `[B, K]`.
        yi: their indices, `[B, K]`, int16, int32 or int64. One that is negative or past the
            mask is dropped.
        bitmask: words `[B, W]` or `[B]` (32 flags each), bool flags `[B, n]`, either 2-D form
            with one row that all share, or an object with words in `.storage.data`.
        sentinel: fills the rest of the indices.
        fill_value: fills the rest of the values; `sentinel` if None.

    Returns:
        `(values, indices)`, both `[B, K]`.
    """
    if not runs_kernels(yv):
        return reference.compaction(yv, yi, bitmask, sentinel, fill_value=fill_value)
    bitmask, sentinel, fill_value = _arguments.compaction(yv, yi, bitmask, sentinel, fill_value)
    return _compact(yv, yi, bitmask, sentinel, fill_value)


def _save(ctx: Any, inputs: tuple[Any, ...], output: Any) -> None:
    ctx.save_for_backward(*inputs[1:3])


def _compact_backward(ctx: Any, grad: Tensor, _: Tensor) -> tuple[Tensor | None, ...]:
    return _spread(grad, *ctx.saved_tensors), None, None, None, None


def _spread_backward(ctx: Any, grad: Tensor) -> tuple[Tensor | None, ...]:
    return _compact(grad, *ctx.saved_tensors, -1, 0)[0], None, None


_compact = operator(
    custom_op(
        add_op_namespace_prefix("compact"),
        kernels.compact,
        mutates_args=(),
        schema="(Tensor yv, Tensor yi, Tensor bitmask, SymInt sentinel, Scalar fill)"
        " -> (Tensor, Tensor)",
    ),
    kernels.compact,
    lambda yv, yi, *_: (yv.new_empty(yv.shape), yi.new_empty(yi.shape)),
    _save,
    _compact_backward,
)

_spread = operator(
    custom_op(
        add_op_namespace_prefix("spread"),
        kernels.spread,
        mutates_args=(),
        schema="(Tensor values, Tensor yi, Tensor bitmask) -> Tensor",
    ),
    kernels.spread,
    lambda values, *_: values.new_empty(values.shape),
    _save,
    _spread_backward,
)
