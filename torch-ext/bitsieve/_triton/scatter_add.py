"""The transpose of gather: sum values into the positions that their indices name."""

from __future__ import annotations

from collections.abc import Sequence

import torch
import triton
import triton.language as tl
from torch import Tensor

from .gather import lines, load_index
from .launch import kernel, tiles
from .layout import first_position, layout_of, narrow, offsets
from .payload import by_parts
from .tuning import SCATTER_ADD_TILE

TILE = tl.constexpr(SCATTER_ADD_TILE)


def scatter_add(values: Tensor, dim: int, index: Tensor, shape: Sequence[int]) -> Tensor:
    """Sums are float32, or float64 for float64. An index out of range adds nothing."""
    if values.is_complex():
        return by_parts(lambda values: scatter_add(values, dim, index, shape), values)
    dtype, n = values.dtype, index.numel()
    sums = values.new_zeros(shape, dtype=dtype if dtype == torch.float64 else torch.float32)
    if n and sums.numel():
        # Not every GPU converts float8.
        values = values.float() if values.itemsize == 1 else values.resolve_neg()
        addends = (values, layout_of(values), sums, n)
        targets = (index, layout_of(index), *lines(sums, dim, index.shape))
        programs = tiles(n, SCATTER_ADD_TILE)
        if torch.are_deterministic_algorithms_enabled():
            listed = index.new_empty(n, dtype=torch.int64)
            _list_targets.launch(programs, (listed, n, *targets))
            _add_in_order.launch(programs, (*addends, *listed.sort(stable=True)))
        else:
            _add_atomically.launch(programs, addends + targets)
    return sums.to(dtype)


@triton.jit
def _targets(
    position: tl.tensor,
    n: tl.tensor,
    index_ptr: tl.tensor,
    index_layout: tl.tuple,
    layout: tl.tuple,
    stride: tl.tensor,
    size: tl.tensor,
) -> tl.tensor:
    """The offset that each value is added to, or -1."""
    index, valid = load_index(index_ptr + offsets(position, index_layout), position < n, size)
    return tl.where(valid, offsets(position, layout) + index.to(tl.int64) * stride, -1)


@kernel(unspecialized="size")
def _add_atomically(
    values_ptr: tl.tensor,
    values_layout: tl.tuple,
    sums_ptr: tl.tensor,
    n: tl.tensor,
    index_ptr: tl.tensor,
    index_layout: tl.tuple,
    layout: tl.tuple,
    stride: tl.tensor,
    size: tl.tensor,
) -> None:
    position = narrow(first_position(TILE), n) + tl.arange(0, TILE)
    target = _targets(position, n, index_ptr, index_layout, layout, stride, size)
    value = tl.load(values_ptr + offsets(position, values_layout), position < n)
    tl.atomic_add(sums_ptr + target, value.to(sums_ptr.dtype.element_ty), target >= 0, "relaxed")


@kernel(unspecialized="size")
def _list_targets(
    out_ptr: tl.tensor,
    n: tl.tensor,
    index_ptr: tl.tensor,
    index_layout: tl.tuple,
    layout: tl.tuple,
    stride: tl.tensor,
    size: tl.tensor,
) -> None:
    position = narrow(first_position(TILE), n) + tl.arange(0, TILE)
    target = _targets(position, n, index_ptr, index_layout, layout, stride, size)
    tl.store(out_ptr + position, target, position < n)


@kernel(unspecialized="n")
def _add_in_order(
    values_ptr: tl.tensor,
    values_layout: tl.tuple,
    sums_ptr: tl.tensor,
    n: tl.tensor,
    sorted_ptr: tl.tensor,
    order_ptr: tl.tensor,
) -> None:
    """The lane at the head of each run of equal targets sums that run."""
    at = first_position(TILE) + tl.arange(0, TILE)
    target = tl.load(sorted_ptr + at, at < n, -1)
    head = (target >= 0) & (target != tl.load(sorted_ptr + at - 1, (at > 0) & (at < n), -1))
    total = tl.zeros((TILE,), sums_ptr.dtype.element_ty)
    running = head
    while tl.max(running.to(tl.int32), 0) > 0:
        position = tl.load(order_ptr + at, running, 0)
        total += tl.load(values_ptr + offsets(position, values_layout), running, 0).to(total.dtype)
        at += 1
        running &= tl.load(sorted_ptr + at, running & (at < n), -1) == target
    tl.store(sums_ptr + target, total, head)
