"""Selection by a mask that is used once."""

from __future__ import annotations

from typing import Any

import torch
from torch import Tensor

from .. import reference
from .._checks import out as outs
from .._checks import selection as checks
from .._checks import values
from .._checks.values import Scalar
from .._internals import view_as_new
from .._runtime import Route, Run, carrying, entry, shortcut
from .._triton import selection as kernels
from . import operators as ops


def masked_select(input: Tensor, mask: Tensor, *, out: Tensor | None = None) -> Tensor:
    """As `torch.masked_select`: the elements where `mask` is true, in row-major order.

    `input` and `mask` broadcast both ways. Waits for the GPU once, to learn the result's size.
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
    """`masked_select` with a fixed output size, which never waits for the GPU.

    Returns:
        `values`: `size` elements (None: the broadcast size), the selected ones and then
        `fill_value`. `count`: the number of true flags as a 0-dim int64 tensor; if it exceeds
        `size`, the values were truncated.
    """
    return _select_static((input, mask), (size, fill_value))


def masked_scatter(input: Tensor, mask: Tensor, source: Tensor) -> Tensor:
    """As `torch.masked_scatter`: a copy of `input` with `source`'s elements where `mask` is true.

    Too short a `source` is a RuntimeError on the CPU, and a device-side assertion on a GPU.
    """
    return _scatter((input, mask, source), ())


def masked_scatter_(input: Tensor, mask: Tensor, source: Tensor) -> Tensor:
    """`masked_scatter`, written to `input`, which it returns. Only the mask broadcasts."""
    if outs.check_in_place(input, mask, source):
        source = outs.set_apart(source)  # the mask is read before anything is written
    return _scatter_in_place((input, mask, source), ())


def nonzero(input: Tensor, *, as_tuple: bool = False) -> Tensor | tuple[Tensor, ...]:
    """As `torch.nonzero`: int64 coordinates `[count, ndim]`, or a tuple of their columns.

    NaN and subnormals are non-zero, and -0.0 is zero. Waits for the GPU once.
    """
    return _nonzero((input,), (as_tuple,))


def nonzero_static(input: Tensor, *, size: int, fill_value: int = -1) -> Tensor:
    """As `torch.nonzero_static`: `nonzero` cut or padded to `[size, ndim]`, with no wait."""
    return _nonzero_static((input,), (size, fill_value))


def _prepare_select(route: Route, input: Tensor, mask: Tensor) -> Run:
    if checks.must_broadcast(input, mask):
        return _on_broadcast(_prepare_select, route, input, mask)
    return _bind_select(route, input, mask)


def _prepare_select_static(
    route: Route, input: Tensor, mask: Tensor, size: int | None, fill_value: Scalar
) -> Run:
    if checks.must_broadcast(input, mask):
        return _on_broadcast(_prepare_select_static, route, input, mask, size, fill_value)
    size = input.numel() if size is None else values.size(size)
    fill_value = values.fill("fill_value", fill_value, input.dtype)
    return _bind_select_static(route, input, mask, size, fill_value)


def _prepare_scatter(route: Route, input: Tensor, mask: Tensor, source: Tensor) -> Run:
    if checks.must_broadcast(input, mask):
        return _on_broadcast(_prepare_scatter, route, input, mask, source)
    checks.source(source, input)
    return _bind_scatter(route, input, mask, source)


def _prepare_scatter_in_place(route: Route, input: Tensor, mask: Tensor, source: Tensor) -> Run:
    must_expand, shape = checks.mask_in_place(input, mask), input.shape
    checks.source(source, input)
    dims, width = ops.flag_dims(mask := mask.expand(shape))
    rank = ops.rank.bind(route, mask, dims, width)
    put = ops.bind_put_in_place(route, input, source, None, width, shape, True, (), None)
    if must_expand:
        return lambda input, mask, source: put(input, source, rank(mask.expand(shape))[0])
    return lambda input, mask, source: put(input, source, rank(mask)[0])


def _on_broadcast(prepare: Run, route: Route, input: Tensor, mask: Tensor, *rest: Any) -> Run:
    run = prepare(route, *torch.broadcast_tensors(input, mask), *rest)
    return lambda input, mask, *rest: run(*torch.broadcast_tensors(input, mask), *rest)


def _prepare_nonzero(route: Route, input: Tensor, as_tuple: bool) -> Run:
    values.tensor("input", input)
    if not as_tuple:
        return _bind_nonzero(route, input)
    run = _bind_nonzero(route, torch.atleast_1d(input))
    return lambda input: run(input if input.ndim else input[None]).unbind(1)


def _prepare_nonzero_static(route: Route, input: Tensor, size: int, fill_value: int) -> Run:
    values.tensor("input", input)
    return _bind_nonzero_static(route, input, values.size(size), checks.index_fill(fill_value))


# The ranked bits do not exist yet when the second operator is bound, and its launcher needs none.
def _bind_select(route: Route, input: Tensor, mask: Tensor) -> Run:
    dims, width = ops.flag_dims(mask)
    planes = ops.plane_shape(mask, dims)
    first_plane = (0,) * len(planes)
    flags = mask[first_plane] if planes else mask
    rank: Any = ops.bind_rank_and_wait(route, flags, dims - len(planes), width)
    take: Any = ops.take.bind(route, input, None, width, None, None, (), planes, None)
    run: Any = _take_ranked(rank, take)
    if planes:
        return lambda input, mask: _flattened(run(input, mask[first_plane]))
    if hasattr(take, "fit") and dims:  # with no dims, the leading size is part of the width
        run.fit = lambda input, mask: _take_ranked(rank.fit(mask), None, take.fit)
    return run


def _flattened(result: Tensor) -> Tensor:
    """Not as a view, which autograd would hold to stricter rules than a new tensor."""
    return view_as_new(result, [result.numel()])


def _take_ranked(rank: Run, take: Any, fit_take: Any = None) -> Run:
    def run(input: Tensor, mask: Tensor) -> Tensor:
        nonlocal take
        bits, wait = rank(mask)
        if take is None:  # free while the GPU counts
            take = fit_take(input, None)
        if hasattr(take, "prefetch"):
            take.prefetch(input, bits)
        return take(input, bits, wait())

    return run


def _select_row_class(input: Tensor, mask: Tensor) -> bool:
    return input.shape == mask.shape and _has_elements(input)


def _has_elements(input: Tensor, *_: bool) -> bool:
    return input.numel() > 0


@shortcut(kernels.small.prepare_select_static, loses_gradients=True)
def _bind_select_static(route: Route, input: Tensor, mask: Tensor, size: int, fill: Scalar) -> Run:
    dims, width = ops.flag_dims(mask)
    rank = ops.rank.bind(route, mask, dims, width)
    take = ops.take.bind(route, input, None, width, size, fill, (), (), None)

    def run(input: Tensor, mask: Tensor) -> tuple[Tensor, Tensor]:
        bits, count = rank(mask)
        return take(input, bits), count

    return run


@shortcut(kernels.small.prepare_scatter, loses_gradients=True)
def _bind_scatter(route: Route, input: Tensor, mask: Tensor, source: Tensor) -> Run:
    dims, width = ops.flag_dims(mask)
    rank = ops.rank.bind(route, mask, dims, width)
    put = ops.put.bind(route, input, source, None, width, input.shape, True, (), None)
    return lambda input, mask, source: put(input, source, rank(mask)[0])


def _bind_nonzero(route: Route, input: Tensor) -> Run:
    dims, width = ops.flag_dims(input)
    rank: Any = ops.bind_rank_and_wait(route, input, dims, width)

    def listing(rank: Run) -> Any:
        indices = None

        def run(input: Tensor) -> Tensor:
            nonlocal indices
            bits, wait = rank(input)
            if indices is None:  # free while the GPU counts
                indices = ops.indices.bind(route, input, width, input.shape, None, None)
            return indices(bits, wait())

        return run

    run = listing(rank)
    if hasattr(rank, "fit") and dims:
        run.fit = lambda input: listing(rank.fit(input))
    return run


@shortcut(kernels.small.prepare_nonzero_static, loses_gradients=False)
def _bind_nonzero_static(route: Route, input: Tensor, size: int, fill: int) -> Run:
    dims, width = ops.flag_dims(input)
    rank = ops.rank.bind(route, input, dims, width)
    indices = ops.indices.bind(route, input, width, input.shape, size, fill)
    return lambda input: indices(rank(input)[0])


_select = entry(_prepare_select, reference.masked_select, _select_row_class)
_select_static = entry(_prepare_select_static, reference.masked_select_static)
_scatter = entry(_prepare_scatter, reference.masked_scatter)
_scatter_in_place = entry(
    _prepare_scatter_in_place, reference.masked_scatter_, sharded=carrying(in_place=True)
)
_nonzero = entry(_prepare_nonzero, reference.nonzero, _has_elements)
_nonzero_static = entry(_prepare_nonzero_static, reference.nonzero_static)
