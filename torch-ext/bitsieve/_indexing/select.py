"""Picking elements or whole slices along a dim."""

from __future__ import annotations

import torch
from torch import Tensor

from .. import reference
from .._checks import indexing as checks
from .._checks import out as outs
from .._checks.values import Scalar
from .._runtime import Run, Sizes, Track, carrying, entry, shortcut
from .._triton import indexing as kernels
from .._views import spread
from . import operators as ops
from . import sharded

# It takes the input and the index.
Pick = Run[[Tensor, Tensor], Tensor]
PickFor = Run[[Tensor, Tensor, Tensor], Tensor]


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


def index_select(
    input: Tensor,
    dim: int,
    index: Tensor,
    *,
    out: Tensor | None = None,
    fill_value: Scalar | None = None,
) -> Tensor:
    """As `torch.index_select`. An index out of range and a `fill_value` are as in `gather`."""
    if out is None:
        return _index_select((input, index), (dim, fill_value))
    dim, fill_value = checks.index_select(input, dim, index, fill_value)
    return gather(input, dim, spread(input, dim, index), out=out, fill_value=fill_value)


def _prepare_gather(
    track: Track,
    input: Tensor,
    index: Tensor,
    dim: int,
    fill_value: Scalar | None,
    sparse_grad: bool,
) -> Pick:
    dim, fill_value = checks.gather(input, dim, index, fill_value)
    return ops.gather.bind(track, input, index, dim, fill_value, bool(sparse_grad))


def _prepare_gather_for(
    track: Track, input: Tensor, index: Tensor, out: Tensor, dim: int, fill_value: Scalar | None
) -> PickFor:
    return _bind_gather_for(track, input, index, out, *checks.gather(input, dim, index, fill_value))


def _prepare_in_place(
    input: Tensor, index: Tensor, out: Tensor, dim: int, fill: Scalar | None
) -> PickFor | None:
    if (
        out.shape != index.shape
        or not out.is_contiguous()
        or out.is_inference()
        or out.itemsize > 8
    ):
        return None
    into_out = kernels.bind_gather(input, index, dim, fill)
    into_new = kernels.prepare_gather(input, index, dim, fill)

    def run(sizes: Sizes, input: Tensor, index: Tensor, out: Tensor) -> Tensor:
        if outs.shares_storage(out, input) or outs.shares_storage(out, index):
            return into_new(sizes, input, index)
        torch.autograd.graph.increment_version(out)
        into_out(sizes, input, index, out)
        return out

    return run


@shortcut(_prepare_in_place, loses_gradients=True)
def _bind_gather_for(
    track: Track, input: Tensor, index: Tensor, out: Tensor, dim: int, fill: Scalar | None
) -> PickFor:
    """The result is `out` itself, or a new tensor that is yet to be delivered."""
    run = ops.gather.bind(track, input, index, dim, fill, False)
    return lambda sizes, input, index, out: run(sizes, input, index)


def _prepare_index_select(
    track: Track, input: Tensor, index: Tensor, dim: int, fill_value: Scalar | None
) -> Pick:
    return _bind_vector(track, input, index, *checks.index_select(input, dim, index, fill_value))


def _prepare_by_address(input: Tensor, index: Tensor, dim: int, fill: Scalar | None) -> Pick:
    """The kernels need only the address of the index's view, so no call has to make it."""
    return kernels.prepare_gather(input, spread(input, dim, index), dim, fill)


@shortcut(_prepare_by_address, loses_gradients=True)
def _bind_vector(track: Track, input: Tensor, index: Tensor, dim: int, fill: Scalar | None) -> Pick:
    run = ops.gather.bind(track, input, spread(input, dim, index), dim, fill, False)
    return lambda sizes, input, index: run(sizes, input, spread(input, dim, index))


_index_select = entry(
    _prepare_index_select, reference.index_select, sharded=carrying(sharded.index_select)
)
_gather = entry(_prepare_gather, reference.gather, sharded=carrying(sharded.gather))
_gather_for = entry(_prepare_gather_for, lambda out, **others: reference.gather(**others))
