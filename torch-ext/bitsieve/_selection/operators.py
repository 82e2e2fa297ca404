"""The operators behind selection by mask: rank a mask's bits, then take, put or list by them.

A flag is one element of a mask. It stands for `width` consecutive elements of the data, in
row-major order. Ranked bits are the flags, packed together with counts that give each true flag's
place in the result. The schemas call them a `plan`, a name that exported programs store.

`take` and `put` are each other's transpose, so a gradient of any order needs only the ranked bits.

A plane is all the data at one position of the leading dims `plane_shape`, such as one sample of a
batch. Each plane is selected from by itself. Without a `side`, all planes share the mask. With one,
each plane has its own part of the mask, and its selected elements are moved to that side.
"""

from __future__ import annotations

import math
from functools import partial
from typing import Any, Callable

import torch
from torch import Tensor

from .._checks.selection import Shape
from .._checks.sizes import surely
from .._formats import GROUP, ranked_length
from .._ops import add_op_namespace_prefix
from .._runtime import (
    Batch,
    Derivative,
    Operator,
    Run,
    Sizes,
    Track,
    bind_in_place,
    linear_in,
    mailbox,
    shortcut,
)
from .._triton import selection as kernels


def flag_dims(mask: Tensor) -> tuple[int, int]:
    """Return how many leading dims the mask varies along, and the elements under each flag."""
    shape, strides, dims, width = mask.shape, mask.stride(), mask.ndim, 1
    while dims and (surely(strides[dims - 1] == 0) or surely(shape[dims - 1] == 1)):
        dims -= 1
        width *= shape[dims]
    return (len(shape), 1) if surely(width <= 1) else (dims, width)


def plane_shape(mask: Tensor, dims: int) -> Shape:
    """The sizes of the leading dims that the mask repeats along, among its first `dims` dims.

    It is empty unless that makes several planes, and leaves a dim for the mask to vary along.
    """
    shape, strides, planes = mask.shape, mask.stride(), 0
    while planes < dims and (surely(strides[planes] == 0) or surely(shape[planes] == 1)):
        planes += 1
    return tuple(shape[:planes]) if planes < dims and surely(math.prod(shape[:planes]) > 1) else ()


@shortcut(kernels.prepare_rank_and_wait, loses_gradients=False)
def bind_rank_and_wait(
    track: Track, mask: Tensor, dims: int, width: int
) -> Run[[Tensor], tuple[Tensor, Callable[[], int]]]:
    """As `rank.bind`, but the second result is `wait()`, which gives the count as an int."""
    run = rank.bind(track, mask, dims, width)

    def start(sizes: Sizes, mask: Tensor) -> tuple[Tensor, Callable[[], int]]:
        bits, count = run(sizes, mask)
        return bits, lambda: mailbox.fetch(count)

    return start


@shortcut(kernels.prepare_rank_and_post, loses_gradients=False)
def bind_rank_and_post(
    track: Track, mask: Tensor, dims: int, width: int
) -> Run[[Tensor], tuple[Tensor, Tensor, mailbox.Ticket | None]]:
    """As `rank.bind`, with a third result: a ticket for `mailbox.fetch`, or None."""
    run = rank.bind(track, mask, dims, width)
    return lambda sizes, mask: (*run(sizes, mask), None)


def _fake_rank(mask: Tensor, dims: int, width: int) -> tuple[Tensor, Tensor]:
    # `abs` gives an empty mask its one group, with no branch on a size that may depend on data.
    groups = abs(math.prod(mask.shape[:dims]) - 1) // GROUP + 1
    length = ranked_length(groups)
    return mask.new_empty(length, dtype=torch.int64), mask.new_empty((), dtype=torch.int64)


def _fake_take(
    x: Tensor, bits: Tensor, width: int, size: int, fill: Any, row: Shape, planes: Shape, side: Any
) -> Tensor:
    return x.new_empty((*planes, size, *row))


def _fake_indices(bits: Tensor, width: int, shape: Shape, size: int, fill: int | None) -> Tensor:
    strides = (1, size) if fill is None else (len(shape), 1)
    return bits.new_empty_strided((size, len(shape)), strides)


def _keep_for_take(ctx: Any, result: Tensor, x: Tensor, bits: Tensor) -> tuple[Tensor]:
    ctx.shape = x.shape
    return (bits,)


def _take_backward(
    ctx: Any, grad: Tensor, width: int, size: int, fill: Any, row: Shape, planes: Shape, side: Any
) -> tuple[Tensor]:
    (bits,) = ctx.saved_tensors
    return (put(None, grad, bits, width * math.prod(row), ctx.shape, False, planes, side),)


def _keep_for_put(
    ctx: Any, result: Tensor, base: Any, source: Tensor, bits: Tensor
) -> tuple[Tensor]:
    ctx.source_shape = source.shape
    return (bits,)


def _put_backward(
    ctx: Any, grad: Tensor, width: int, shape: Shape, strict: bool, planes: Shape, side: Any
) -> tuple[Tensor | None, ...]:
    (bits,) = ctx.saved_tensors
    base_grad = source_grad = None
    if ctx.needs_input_grad[0]:
        base_grad = put(grad, grad.new_empty(0), bits, width, grad.shape, False, planes, side)
    if ctx.needs_input_grad[1]:
        room = math.prod(ctx.source_shape[len(planes) :])
        source_grad = take(grad, bits, width, room, 0, (), planes, side).view(ctx.source_shape)
    return base_grad, source_grad


def _take_batch(
    batch: Batch, x: Tensor, bits: Tensor, width: int, size: int, fill: Any, *shapes: Any
) -> Any:
    """Under one mask, the batch is one more dim of planes.

    Where planes have their own flags, it is one more dim of each row. A batch of masks is looped.
    """
    if "plan" in batch.names:
        return None
    row, planes, side = shapes
    if side is None:
        return take(x, bits, width, size, fill, row, (batch.size, *planes), None)
    x, row = x.movedim(0, -1), (*row, batch.size)
    return take(x, bits, width, size, fill, row, planes, side).movedim(-1, 0)


def _put_batch(
    batch: Batch, base: Any, source: Tensor, bits: Tensor, width: int, shape: Shape, *rest: Any
) -> Any:
    """The batch is folded in as for `_take_batch`."""
    if "plan" in batch.names:
        return None
    strict, planes, side = rest
    base = None if base is None else batch.spread("base", base)
    source = batch.spread("source", source)
    if side is None:
        shape, planes = (batch.size, *shape), (batch.size, *planes)
        return put(base, source, bits, width, shape, strict, planes, None)
    base = None if base is None else base.movedim(0, -1)
    source = source.movedim(0, -1)
    return put(base, source, bits, width * batch.size, (*shape, batch.size), *rest).movedim(-1, 0)


rank = Operator(
    add_op_namespace_prefix("make_plan"),
    "(Tensor mask, int row_dims, SymInt width) -> (Tensor, Tensor)",
    prepare=kernels.prepare_rank,
    fake=_fake_rank,
)

# If `row_shape` is given, then `width` and `size` count rows of that shape instead of elements.
take = Operator(
    add_op_namespace_prefix("take"),
    "(Tensor x, Tensor plan, SymInt width, SymInt size, Scalar? fill, SymInt[] row_shape=[],"
    " SymInt[] plane_shape=[], str? side=None) -> Tensor",
    prepare=kernels.prepare_take,
    fake=_fake_take,
    derivative=Derivative(_keep_for_take, _take_backward, linear_in("x", fill="fill")),
    batch=_take_batch,
    late="size",
    contiguous="plan",
)

put = Operator(
    add_op_namespace_prefix("put"),
    "(Tensor? base, Tensor source, Tensor plan, SymInt width, SymInt[] shape, bool strict,"
    " SymInt[] plane_shape=[], str? side=None) -> Tensor",
    prepare=kernels.prepare_put,
    fake=lambda base, source, bits, width, shape, *_: source.new_empty(shape),
    derivative=Derivative(_keep_for_put, _put_backward, linear_in("base source")),
    batch=_put_batch,
    contiguous="plan",
)

bind_put_in_place = partial(bind_in_place, put, kernels.prepare_put_in_place)

indices = Operator(
    add_op_namespace_prefix("indices"),
    "(Tensor plan, SymInt width, SymInt[] shape, SymInt size, SymInt? fill) -> Tensor",
    prepare=kernels.prepare_indices,
    fake=_fake_indices,
    late="size",
    contiguous="plan",
)

counts = Operator(
    add_op_namespace_prefix("row_counts"),
    "(Tensor plan, SymInt width, SymInt[] shape) -> Tensor",
    prepare=kernels.prepare_counts,
    fake=lambda bits, width, shape: bits.new_empty(shape[:-1]),
    contiguous="plan",
)

offsets = Operator(
    add_op_namespace_prefix("row_offsets"),
    "(Tensor plan, SymInt width, SymInt[] shape) -> Tensor",
    prepare=kernels.prepare_offsets,
    fake=lambda bits, width, shape: bits.new_empty(math.prod(shape[:-1]) + 1, dtype=torch.int32),
    contiguous="plan",
)
