"""`x[key]` and `x[key] = values`, where the key is one mask or one tensor of ids.

torch passes a key as a list, with None for each whole dim before the tensor: `x[:, mask]` is
`[None, mask]`.
"""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

import torch
from torch import Tensor

from .._checks import indexing as index_checks
from .._checks import selection as mask_checks
from .._indexing import index_select
from .._indexing.add import index_add_repeatably_
from .._selection import Selection
from .._selection.masked import take_by_mask
from .negative_ids import from_front

Key = list[Any]
Shape = tuple[int, ...]


def check_take(x: Tensor, key: Key) -> None:
    """Raise unless `take` can give torch's result, strides included.

    torch's result follows the memory order of the ids and of `x`'s other dims. Ours is contiguous.
    """
    _check_key(x, key)
    index = key[-1]
    if not (
        _is_row_major(x, *_covered_dims(key))
        and (index.dtype is torch.bool or _is_row_major(index))
    ):
        raise NotImplementedError("the result would keep an operand's memory format")


def check_put(x: Tensor, key: Key, values: Tensor, accumulate: bool = False, *_: bool) -> None:
    _check_key(x, key)
    mask_checks.source(values, x)
    if not (accumulate or (key[-1].dtype is torch.bool and values.ndim)):
        raise NotImplementedError("no kernel overwrites by ids, and one value is a masked_fill")


def take(x: Tensor, key: Key) -> Tensor | None:
    check_take(x, key)
    dim, index = len(key) - 1, key[-1]
    if index.dtype is not torch.bool:
        rows = index_select(x, dim, from_front(index.flatten(), x.shape[dim]))
        return rows if index.ndim == 1 else rows.resize_(_taken_shape(x, key, index.shape))
    rows = take_by_mask((x, index), (dim,))
    # torch permutes the strides of an empty result that has a dim of size 1.
    return rows if rows.numel() or 1 not in rows.shape else None


def put_(x: Tensor, key: Key, values: Tensor, accumulate: bool = False, *_: bool) -> Tensor | None:
    """Write or add `values` at `x[key]`. If their shape is wrong, return None, so torch raises."""
    check_put(x, key, values, accumulate)
    dim, index = len(key) - 1, key[-1]
    if index.dtype is not torch.bool:
        if (rows := _broadcast(values, _taken_shape(x, key, index.shape))) is None:
            return None
        # torch sorts these ids, so programs count on a gradient that has the same bits every time.
        rows = rows.flatten(dim, dim + index.ndim - 1)
        return index_add_repeatably_(x, dim, from_front(index.flatten(), x.shape[dim]), rows)
    selection = Selection(index)
    if accumulate:
        rows = _broadcast(values, (old := selection.take(x, dim=dim)).shape)
        rows = None if rows is None else old.add_(rows)
    else:
        rows = _broadcast(values, _taken_shape(x, key, (int(selection.count),)))
    return None if rows is None else selection.put_(x, rows, dim=dim)


def _check_key(x: Tensor, key: Key) -> None:
    *whole_dims, index = key
    if index is None or not index.ndim or any(map(torch.is_tensor, whole_dims)):
        raise NotImplementedError("the key must be one tensor with dims")
    if index.dtype is not torch.bool:
        index_checks.ids(x, len(whole_dims), index)
    elif whole_dims or index.shape != x.shape or index.device != x.device:
        # A mask that is just like `x` skips this check, which saves small calls time.
        mask_checks.covered(x, index.shape, index, len(whole_dims))


def _covered_dims(key: Key) -> tuple[int, int]:
    """The start and stop of the range of dims that the key's tensor indexes."""
    dim, index = len(key) - 1, key[-1]
    return dim, dim + (index.ndim if index.dtype is torch.bool else 1)


def _taken_shape(x: Tensor, key: Key, taken: Sequence[int]) -> Shape:
    (dim, stop), shape = _covered_dims(key), tuple(x.shape)
    return (*shape[:dim], *taken, *shape[stop:])


def _is_row_major(x: Tensor, start: int = 0, stop: int = 0) -> bool:
    """Whether the dims outside `start:stop` are in row-major order.

    As in torch, dims are ordered by stride and then by size, and expanded dims are ignored.
    """
    if x.ndim - (stop - start) <= 1:
        return True
    dims = list(zip(x.stride(), x.shape))
    stepping = [dim for dim in dims[:start] + dims[stop:] if dim[0]]
    return stepping == sorted(stepping, reverse=True)


def _broadcast(values: Tensor, shape: Shape) -> Tensor | None:
    if values.shape == shape:
        return values
    fits = all(size in (1, wanted) for size, wanted in zip(values.shape[::-1], shape[::-1]))
    return values.expand(shape) if fits and values.ndim <= len(shape) else None
