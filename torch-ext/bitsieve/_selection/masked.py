"""Selection by a mask that is used once."""

from __future__ import annotations

from torch import Tensor

from .. import reference
from .._checks import arguments as _arguments
from .._checks import out as _out
from .._checks import values as _checks
from .._checks.values import Scalar
from .._runtime.operator import is_plain, runs_kernels
from .._triton.selection import small
from . import operators as ops


def masked_select(input: Tensor, mask: Tensor, *, out: Tensor | None = None) -> Tensor:
    """As `torch.masked_select`: the elements where `mask` is true, in row-major order.

    `input` and `mask` broadcast both ways. Waits for the GPU once, to learn the result's size.
    """
    if not runs_kernels(input):
        return reference.masked_select(input, mask, out=out)
    input, mask = _arguments.masked(input, mask, out)
    if is_plain(input, mask) and small.fits(input):
        return _out.deliver(small.select(input, mask), out)
    plan, width, count = ops.make_and_wait(mask)
    return _out.deliver(ops.take(input, plan, width, count, None), out)


def masked_select_static(
    input: Tensor, mask: Tensor, *, size: int | None = None, fill_value: Scalar = 0
) -> tuple[Tensor, Tensor]:
    """`masked_select` with a fixed output size, which never waits for the GPU.

    Returns:
        `values`: `size` elements (None: the broadcast size), the selected ones and then
        `fill_value`. `count`: the number of true flags as a 0-dim int64 tensor; if it exceeds
        `size`, the values were truncated.
    """
    if not runs_kernels(input):
        return reference.masked_select_static(input, mask, size=size, fill_value=fill_value)
    input, mask = _arguments.masked(input, mask)
    size = input.numel() if size is None else _checks.size(size)
    fill_value = _checks.fill("fill_value", fill_value, input.dtype)
    if is_plain(input, mask) and small.fits(input, size):
        return small.select_static(input, mask, size, fill_value)
    plan, width, count = ops.make(mask)
    return ops.take(input, plan, width, size, fill_value), count


def masked_scatter(input: Tensor, mask: Tensor, source: Tensor) -> Tensor:
    """As `torch.masked_scatter`: a copy of `input` with `source`'s elements where `mask` is true.

    Too short a `source` is a RuntimeError on the CPU, and a device-side assertion on a GPU.
    """
    if not runs_kernels(input):
        return reference.masked_scatter(input, mask, source)
    input, mask = _arguments.masked(input, mask)
    _arguments.source(source, input)
    if is_plain(input, mask, source) and small.fits(input):
        return small.scatter(input, mask, source)
    plan, width, _ = ops.make(mask)
    return ops.put(input, source, plan, width, input.shape, True)


def nonzero(input: Tensor, *, as_tuple: bool = False) -> Tensor | tuple[Tensor, ...]:
    """As `torch.nonzero`: int64 coordinates `[count, ndim]`, or a tuple of their columns.

    NaN and subnormals are non-zero, and -0.0 is zero. Waits for the GPU once.
    """
    if not runs_kernels(input):
        return reference.nonzero(input, as_tuple=as_tuple)
    _checks.tensor("input", input)
    if as_tuple and input.ndim == 0:
        input = input[None]
    if is_plain(input) and small.fits(input):
        found = small.nonzero(input)
    else:
        plan, width, count = ops.make_and_wait(input.detach() if input.requires_grad else input)
        found = ops.indices(plan, width, input.shape, count, None)
    return found.unbind(1) if as_tuple else found


def nonzero_static(input: Tensor, *, size: int, fill_value: int = -1) -> Tensor:
    """As `torch.nonzero_static`: `nonzero` cut or padded to `[size, ndim]`, with no wait."""
    if not runs_kernels(input):
        return reference.nonzero_static(input, size=size, fill_value=fill_value)
    _checks.tensor("input", input)
    size, fill_value = _checks.size(size), _arguments.index_fill(fill_value)
    if is_plain(input) and small.fits(input, size):
        return small.nonzero_static(input, size, fill_value)
    plan, width, _ = ops.make(input.detach() if input.requires_grad else input)
    return ops.indices(plan, width, input.shape, size, fill_value)
