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

# A `Pick` takes the input and the index. A `PickFor` also takes `out`.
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
    """Pick one element of `input` along `dim` for each index, as `torch.gather` does.

    For a matrix and `dim=1`, `result[i, j]` is `input[i, index[i, j]]`. An index outside
    `[0, input.size(dim))`, even a negative one, is a RuntimeError on the CPU and a device-side
    assertion on a GPU, unless there is a `fill_value`. The call does not wait for the GPU.

    Args:
        input: the tensor to pick from, of any dtype and strides.
        dim: the dim along which the indices count. A negative one counts from the end.
        index: int32 or int64, with as many dims as `input`, and no larger than it in any dim but
            `dim`. To pick whole rows, pass an expanded view, which is read only once a row.
        sparse_grad: whether the gradient of `input` is a sparse tensor.
        out: a tensor of `input`'s dtype to write the result to. It is resized if need be. It must
            not be expanded or overlap `input`, and it works with neither gradients nor DTensors.
        fill_value: the number that an index out of range gives, with no gradient. None makes such
            an index an error.

    Returns:
        A contiguous tensor with the shape of `index` and the dtype of `input`, or `out` if given.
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
    """Pick one slice of `input` along `dim` for each index, as `torch.index_select` does.

    For `dim=0`, `result[i]` is `input[index[i]]`. An index outside `[0, input.size(dim))`, even a
    negative one, is a RuntimeError on the CPU and a device-side assertion on a GPU, unless there is
    a `fill_value`. The call does not wait for the GPU.

    Args:
        input: the tensor to pick from, of any dtype and strides.
        dim: the dim along which the indices count. A negative one counts from the end.
        index: an int32 or int64 vector. A 0-dim tensor counts as one index.
        out: a tensor of `input`'s dtype to write the result to. It is resized if need be. It must
            not be expanded or overlap `input`, and it works with neither gradients nor DTensors.
        fill_value: the number that fills the slice of an index out of range, with no gradient. None
            makes such an index an error.

    Returns:
        A contiguous tensor with the dtype and shape of `input`, except that `dim` has the size
            `index.numel()`, or `out` if given.
    """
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


def _prepare_into_out(
    input: Tensor, index: Tensor, out: Tensor, dim: int, fill: Scalar | None
) -> PickFor | None:
    """Launch straight into `out`, or return None if `out` must be filled by a copy."""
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


@shortcut(_prepare_into_out, loses_gradients=True)
def _bind_gather_for(
    track: Track, input: Tensor, index: Tensor, out: Tensor, dim: int, fill: Scalar | None
) -> PickFor:
    """The `run` returns either `out` itself, or a new tensor for `deliver` to copy there."""
    run = ops.gather.bind(track, input, index, dim, fill, False)
    return lambda sizes, input, index, out: run(sizes, input, index)


def _prepare_index_select(
    track: Track, input: Tensor, index: Tensor, dim: int, fill_value: Scalar | None
) -> Pick:
    return _bind_vector(track, input, index, *checks.index_select(input, dim, index, fill_value))


def _prepare_by_address(input: Tensor, index: Tensor, dim: int, fill: Scalar | None) -> Pick:
    """The expanded index has the vector's address, so `run` takes the vector and makes no view."""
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
