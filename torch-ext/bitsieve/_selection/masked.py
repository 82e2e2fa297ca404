"""Selection by a mask that is used once."""

from __future__ import annotations

from typing import Any, Callable

import torch
from torch import Tensor

from .. import reference
from .._checks import out as outs
from .._checks import selection as checks
from .._checks import values
from .._checks.values import Scalar
from .._internals import view_as_new
from .._runtime import Run, Sizes, Track, carrying, entry, shortcut
from .._triton import selection as kernels
from . import operators as ops

Select = Run[[Tensor, Tensor], Tensor]
SelectAndCount = Run[[Tensor, Tensor], tuple[Tensor, Tensor]]
Scatter = Run[[Tensor, Tensor, Tensor], Tensor]
Locate = Run[[Tensor], Tensor]

# Stands in for the ranked bits when `take` or `put` is bound. They do not exist until the call
# runs, and those launchers do not look at them before that.
_BITS: Any = None


def masked_select(input: Tensor, mask: Tensor, *, out: Tensor | None = None) -> Tensor:
    """Return the elements of `input` where `mask` is true, as `torch.masked_select` does.

    It waits for the GPU once, to learn the result's size. `masked_select_static` does not wait.

    Args:
        input: a tensor of any shape and dtype.
        mask: a bool tensor on the same device. It and `input` are broadcast to one shape. A mask
            that then has 2^38 flags or more can be a RuntimeError.
        out: a tensor of `input`'s dtype to copy the result into, which is resized to fit. It must
            not overlap `input` or `mask`, and cannot be used with gradients.

    Returns:
        A 1-D tensor of `input`'s dtype with the selected elements in row-major order, or `out`.
    """
    if out is None:
        return _select((input, mask), ())
    outs.check(out, input, mask)
    result = _select((input, mask), ())
    outs.check_resize(out, result, input, mask)
    return outs.deliver(result, out)


def masked_select_static(
    input: Tensor, mask: Tensor, *, size: int | None = None, fill_value: Scalar = 0
) -> tuple[Tensor, Tensor]:
    """Select the elements of `input` where `mask` is true, into a result of a fixed size.

    It never waits for the GPU, so it can be captured in a CUDA graph.

    Args:
        input: a tensor of any shape and dtype.
        mask: a bool tensor on the same device. It and `input` are broadcast to one shape.
        size: the length of the result. None is the number of elements after broadcasting.
        fill_value: the number that pads the result. `input`'s dtype must be able to hold it.

    Returns:
        `(values, count)`. `values` is `[size]` in `input`'s dtype: the selected elements in
        row-major order, and then `fill_value`. `count` is the number of true flags, as a 0-dim
        int64 tensor on the same device. If it exceeds `size`, the later elements were cut off,
        and get zero gradient.
    """
    return _select_static((input, mask), (size, fill_value))


def masked_scatter(input: Tensor, mask: Tensor, source: Tensor) -> Tensor:
    """Return a copy of `input` with the elements of `source` where `mask` is true.

    It is as `torch.masked_scatter`, and never waits for the GPU.

    Args:
        input: a tensor of any shape and dtype.
        mask: a bool tensor on the same device. It and `input` are broadcast to one shape.
        source: a tensor of `input`'s dtype and of any shape, whose elements are used in row-major
            order. It needs one for each true flag. Too few are a RuntimeError on the CPU, and a
            device-side assertion on a GPU.

    Returns:
        A new tensor of the broadcast shape, in `input`'s dtype.
    """
    return _scatter((input, mask, source), ())


def masked_scatter_(input: Tensor, mask: Tensor, source: Tensor) -> Tensor:
    """Write the elements of `source` into `input` where `mask` is true, and return `input`.

    It is as `Tensor.masked_scatter_`, and never waits for the GPU.

    Args:
        input: the tensor to change. It must not be expanded, or overlap `mask` or `source`.
        mask: a bool tensor on the same device, which is broadcast to `input`'s shape.
        source: a tensor of `input`'s dtype and of any shape, whose elements are used in row-major
            order. It needs one for each true flag. Too few are a RuntimeError on the CPU, and a
            device-side assertion on a GPU.
    """
    if outs.check_in_place(input, mask, source):
        source = outs.set_apart(source)  # The mask needs no copy: it is read before any write.
    return _scatter_in_place((input, mask, source), ())


def nonzero(input: Tensor, *, as_tuple: bool = False) -> Tensor | tuple[Tensor, ...]:
    """Return the coordinates of the non-zero elements of `input`, as `torch.nonzero` does.

    It waits for the GPU once, to learn the result's size. `nonzero_static` does not wait.

    Args:
        input: a tensor of any shape and dtype. NaN and subnormals are non-zero, and -0.0 is zero.
        as_tuple: whether to return one tensor for each dim of `input`, as indexing takes them. A
            0-dim `input` then counts as 1-D.

    Returns:
        An int64 tensor `[count, input.ndim]`, with a row for each non-zero element in row-major
        order. As in torch, its strides are column-major. With `as_tuple`, a tuple of its columns.
    """
    return _nonzero((input,), (as_tuple,))


def nonzero_static(input: Tensor, *, size: int, fill_value: int = -1) -> Tensor:
    """Return the coordinates of the non-zero elements of `input`, in a result of a fixed size.

    It is as `torch.nonzero_static`, and never waits for the GPU.

    Args:
        input: a tensor of any shape and dtype. NaN and subnormals are non-zero, and -0.0 is zero.
        size: the number of rows in the result. Non-zero elements beyond that many are left out.
        fill_value: the integer that fills the rows after the last non-zero element.

    Returns:
        A contiguous int64 tensor `[size, input.ndim]`, with a row for each non-zero element in
        row-major order.
    """
    return _nonzero_static((input,), (size, fill_value))


def _prepare_select(track: Track, input: Tensor, mask: Tensor) -> Select:
    if checks.must_broadcast(input, mask):
        return _on_broadcast(_prepare_select, track, input, mask)
    return _bind_select(track, input, mask)


def _prepare_select_static(
    track: Track, input: Tensor, mask: Tensor, size: int | None, fill_value: Scalar
) -> SelectAndCount:
    if checks.must_broadcast(input, mask):
        return _on_broadcast(_prepare_select_static, track, input, mask, size, fill_value)
    size = input.numel() if size is None else values.size(size)
    fill_value = values.fill("fill_value", fill_value, input.dtype)
    return _bind_select_static(track, input, mask, size, fill_value)


def _prepare_scatter(track: Track, input: Tensor, mask: Tensor, source: Tensor) -> Scatter:
    if checks.must_broadcast(input, mask):
        return _on_broadcast(_prepare_scatter, track, input, mask, source)
    checks.source(source, input)
    return _bind_scatter(track, input, mask, source)


def _prepare_scatter_in_place(track: Track, input: Tensor, mask: Tensor, source: Tensor) -> Scatter:
    must_expand = checks.mask_in_place(input, mask)
    checks.source(source, input)
    dims, width = ops.flag_dims(mask := mask.expand(input.shape))
    rank = ops.rank.bind(track, mask, dims, width)
    put = ops.bind_put_in_place(track, input, source, _BITS, width, input.shape, True, (), None)

    def run(sizes: Sizes, input: Tensor, mask: Tensor, source: Tensor) -> Tensor:
        bits, _ = rank(sizes, mask.expand(input.shape) if must_expand else mask)
        return put(sizes, input, source, bits)

    return run


def _on_broadcast(
    prepare: Callable[..., Run[..., Any]], track: Track, input: Tensor, mask: Tensor, *rest: Any
) -> Run[..., Any]:
    """Prepare the call on `input` and `mask` broadcast to one shape, and broadcast in each call."""
    run = prepare(track, *torch.broadcast_tensors(input, mask), *rest)
    return lambda sizes, input, mask, *rest: run(
        sizes, *torch.broadcast_tensors(input, mask), *rest
    )


def _prepare_nonzero(track: Track, input: Tensor, as_tuple: bool) -> Run[[Tensor], Any]:
    values.tensor("input", input)
    if not as_tuple:
        return _bind_nonzero(track, input)
    run = _bind_nonzero(track, input if input.ndim else input[None])
    return lambda sizes, input: run(sizes, input if input.ndim else input[None]).unbind(1)


def _prepare_nonzero_static(track: Track, input: Tensor, size: int, fill_value: int) -> Locate:
    values.tensor("input", input)
    return _bind_nonzero_static(track, input, values.size(size), checks.index_fill(fill_value))


def _bind_select(track: Track, input: Tensor, mask: Tensor) -> Select:
    """Where the mask repeats along leading dims, only its first plane is ranked."""
    dims, width = ops.flag_dims(mask)
    planes = ops.plane_shape(mask, dims)
    first_plane = (0,) * len(planes)
    flags = mask[first_plane] if planes else mask
    rank = ops.bind_rank_and_wait(track, flags, dims - len(planes), width)
    take = ops.take.bind(track, input, _BITS, width, None, None, (), planes, None)
    run = _take_counted(rank, take)
    if first_plane:
        return lambda sizes, input, mask: _flattened(run(sizes, input, mask[first_plane]))
    return run


def _prepare_take_by_mask(track: Track, x: Tensor, mask: Tensor, dim: int) -> Select:
    """As `Selection(mask).take(x, dim=dim)` in one call, for the switch."""
    planes, row = checks.covered(x, mask.shape, mask, dim)
    dims, width = ops.flag_dims(mask)
    rank = ops.bind_rank_and_wait(track, mask, dims, width)
    return _take_counted(rank, ops.take.bind(track, x, _BITS, width, None, None, row, planes, None))


def _take_counted(
    rank: Run[[Tensor], tuple[Tensor, Callable[[], int]]], take: Run[..., Tensor]
) -> Select:
    """Rank the mask, wait for its count, and take exactly that many."""

    def run(sizes: Sizes, input: Tensor, mask: Tensor) -> Tensor:
        bits, wait = rank(sizes, mask)
        return take(sizes, input, bits, wait())

    return run


def _flattened(result: Tensor) -> Tensor:
    """Flatten without making a view, which autograd holds to stricter rules than a new tensor."""
    return view_as_new(result, [result.numel()])


@shortcut(kernels.small.prepare_select_static, loses_gradients=True)
def _bind_select_static(
    track: Track, input: Tensor, mask: Tensor, size: int, fill: Scalar
) -> SelectAndCount:
    dims, width = ops.flag_dims(mask)
    rank = ops.rank.bind(track, mask, dims, width)
    take = ops.take.bind(track, input, _BITS, width, size, fill, (), (), None)

    def run(sizes: Sizes, input: Tensor, mask: Tensor) -> tuple[Tensor, Tensor]:
        bits, count = rank(sizes, mask)
        return take(sizes, input, bits), count

    return run


@shortcut(kernels.small.prepare_scatter, loses_gradients=True)
def _bind_scatter(track: Track, input: Tensor, mask: Tensor, source: Tensor) -> Scatter:
    dims, width = ops.flag_dims(mask)
    rank = ops.rank.bind(track, mask, dims, width)
    put = ops.put.bind(track, input, source, _BITS, width, input.shape, True, (), None)
    return lambda sizes, input, mask, source: put(sizes, input, source, rank(sizes, mask)[0])


def _bind_nonzero(track: Track, input: Tensor) -> Locate:
    dims, width = ops.flag_dims(input)
    rank = ops.bind_rank_and_wait(track, input, dims, width)
    indices = ops.indices.bind(track, input, width, input.shape, None, None)

    def run(sizes: Sizes, input: Tensor) -> Tensor:
        bits, wait = rank(sizes, input)
        return indices(sizes, bits, wait())

    return run


@shortcut(kernels.small.prepare_nonzero_static, loses_gradients=False)
def _bind_nonzero_static(track: Track, input: Tensor, size: int, fill: int) -> Locate:
    dims, width = ops.flag_dims(input)
    rank = ops.rank.bind(track, input, dims, width)
    indices = ops.indices.bind(track, input, width, input.shape, size, fill)
    return lambda sizes, input: indices(sizes, rank(sizes, input)[0])


take_by_mask = entry(_prepare_take_by_mask)
_select = entry(_prepare_select, reference.masked_select)
_select_static = entry(_prepare_select_static, reference.masked_select_static, sizes="size")
_scatter = entry(_prepare_scatter, reference.masked_scatter)
_scatter_in_place = entry(
    _prepare_scatter_in_place, reference.masked_scatter_, sharded=carrying(in_place=True)
)
_nonzero = entry(_prepare_nonzero, reference.nonzero)
_nonzero_static = entry(_prepare_nonzero_static, reference.nonzero_static, sizes="size")
