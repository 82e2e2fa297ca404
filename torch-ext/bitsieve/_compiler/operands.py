"""Adding the nodes that bring rows and weights into the form that `aggregate` and `dot` take."""

from __future__ import annotations

import math
from collections.abc import Sequence
from functools import partial, reduce

import torch
from torch.fx import Node

from .messages import Factor
from .nodes import aten, value
from .picks import Pick
from .writer import Writer


def write_table(writer: Writer, pick: Pick, shape: Sequence[int], dtype: torch.dtype) -> Node:
    """Return the pick's table with the picked dim first, and rows shaped as in `shape`."""
    table, dim = reduce(writer.cast, (*pick.casts, dtype), pick.table), pick.dim
    table = writer.reshape(table, (*shape[:dim], pick.end.size, *shape[dim + 1 :]))
    return writer.move_dim(table, dim, 0)


def write_weights(
    writer: Writer, factors: Sequence[Factor], ndim: int, dtype: torch.dtype, beside: Node
) -> Node:
    """Return the product of the factors, with `ndim` dims and on the device of `beside`.

    A single tensor of `dtype` keeps it. Anything else is computed in at least float32.
    """
    tensors = [factor for factor in factors if isinstance(factor, Node)]
    if len(factors) > 1 or not tensors or value(tensors[0]).dtype != dtype:
        dtype = torch.promote_types(dtype, torch.float32)
    numbers = [factor for factor in factors if not isinstance(factor, Node)]
    if numbers or all(value(x).device != value(beside).device for x in tensors):
        tensors.append(writer.number(math.prod(numbers), dtype, beside))
    product = reduce(
        partial(writer.call, aten.mul.Tensor), [writer.cast(x, dtype) for x in tensors]
    )
    while value(product).ndim < ndim:
        product = writer.call(aten.unsqueeze.default, product, 0)
    return product


def widest(dtypes: Sequence[torch.dtype], weights: Sequence[Factor]) -> torch.dtype:
    """The dtype to compute in. Weights widen it only to float64, as the kernels sum in float32."""
    tensors = [value(x) for x in weights if isinstance(x, Node)]
    is_double = any(x.ndim and x.dtype is torch.float64 for x in tensors)
    return torch.float64 if is_double else reduce(torch.promote_types, dtypes)
