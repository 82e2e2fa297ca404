"""Gather along a dim."""

from __future__ import annotations

import torch
from torch import Tensor

from .. import reference
from .._checks import indexing as checks
from .._checks import out as outs
from .._checks.values import Scalar
from .._runtime import Route, Run, entry, shortcut
from .._triton import indexing as kernels
from . import operators as ops


def gather(
    input: Tensor,
    dim: int,
    index: Tensor,
    *,
    sparse_grad: bool = False,
    out: Tensor | None = None,
    fill_value: Scalar | None = None,
) -> Tensor:
    """As `torch.gather`, with int32 or int64 indices.

    An index outside `[0, input.size(dim))` is an error: RuntimeError on the CPU, a device-side
    assertion on a GPU. With a `fill_value`, it yields that value instead, and no gradient.
    """
    if out is None:
        return _gather((input, index), (dim, fill_value, sparse_grad))
    checks.gather_out(out, input, index)
    return outs.deliver(_gather_for((input, index, out), (dim, fill_value)), out)


def _prepare_gather(
    route: Route,
    input: Tensor,
    index: Tensor,
    dim: int,
    fill_value: Scalar | None,
    sparse_grad: bool,
) -> Run:
    dim, fill_value = checks.gather(input, dim, index, fill_value)
    return ops.gather.bind(route, input, index, dim, fill_value, bool(sparse_grad))


def _prepare_gather_for(
    route: Route, input: Tensor, index: Tensor, out: Tensor, dim: int, fill_value: Scalar | None
) -> Run:
    return _bind_gather_for(route, input, index, out, *checks.gather(input, dim, index, fill_value))


def _prepare_in_place(
    input: Tensor, index: Tensor, out: Tensor, dim: int, fill: Scalar | None
) -> Run | None:
    if (
        out.shape != index.shape
        or not out.is_contiguous()
        or out.is_inference()
        or out.itemsize > 8
    ):
        return None
    # Two, since `out` may be aligned otherwise than a new tensor.
    into_out = kernels.prepare_gather(input, index, dim, fill)
    into_new = kernels.prepare_gather(input, index, dim, fill)

    def run(input: Tensor, index: Tensor, out: Tensor) -> Tensor:
        if outs.shares_storage(out, input) or outs.shares_storage(out, index):
            return into_new(input, index)
        torch.autograd.graph.increment_version(out)
        return into_out(input, index, out)

    return run


@shortcut(_prepare_in_place, loses_gradients=True)
def _bind_gather_for(
    route: Route, input: Tensor, index: Tensor, out: Tensor, dim: int, fill: Scalar | None
) -> Run:
    """The result is `out` itself, or a new tensor that is yet to be delivered."""
    run = ops.gather.bind(route, input, index, dim, fill, False)
    return lambda input, index, out: run(input, index)


_gather = entry(_prepare_gather, reference.gather, checks.gather_rows_pass)
_gather_for = entry(_prepare_gather_for, lambda out, **others: reference.gather(**others))
