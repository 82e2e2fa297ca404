"""Choosing between our operator and Inductor's kernel, for `gather` and `scatter_add`.

This covers any index, also one that differs for each element. Each `rewrite_` function returns the
log's name for what it put in the node's place, or None if it left the node alone.
"""

from __future__ import annotations

import operator

import torch
from torch import Tensor
from torch.fx import Node

from .._checks.sizes import known
from .._indexing import operators as ours
from .._indexing.add import scatter_add_in_place
from .._internals import is_deterministic
from .._wins import compiled as wins
from .lists import without_wrapping
from .nodes import (
    FLOATS,
    aten,
    first,
    hint,
    hinted_count,
    is_call,
    is_contiguous,
    is_overwritten,
    is_read_from_memory,
    is_stored,
    operands,
    same_shape,
    value,
)
from .writer import Writer

# Inductor's kernels take these on every device.
_FUSED_DTYPES = *FLOATS, torch.int32, torch.int64


def rewrite_torchs_gather(writer: Writer, node: Node, always: bool) -> str | None:
    """Replace torch's `gather` with ours, where ours is faster."""
    x, dim, index = operands(node)[:3]
    if not _is_plain(x, index):
        return None
    dim %= value(x).ndim
    if not _our_gather_wins(node, x, dim, index, always):
        return None
    writer.replace(node, writer.call(ours.gather.registered, x, dim, index, None, False))
    return "gather"


def rewrite_our_gather(writer: Writer, node: Node, always: bool) -> str | None:
    """Replace our `gather` with Inductor's, unless ours is faster.

    Inductor's computes only the elements that it picks, and need not store them.
    """
    x, dim, index, fill = operands(node)[:4]
    if not _is_plain(x, index) or isinstance(fill, Node) or not known(value(x).shape[dim] > 0):
        return None
    if _our_gather_wins(node, x, dim, index, always):
        return None
    call, dtype = writer.call, value(x).dtype
    if fill is None:
        picked = call(aten.gather.default, x, dim, without_wrapping(writer, index))
    else:
        index, size = writer.cast(index, torch.int64), value(x).shape[dim]
        bounds = call(aten.ge.Scalar, index, 0), call(aten.lt.Scalar, index, size)
        is_in_range = call(aten.logical_and.default, *bounds)
        index = call(aten.where.self, is_in_range, index, writer.number(0, torch.int64, index))
        picked = call(aten.gather.default, x, dim, index)
        picked = call(aten.where.self, is_in_range, picked, writer.number(fill, dtype, x))
    writer.replace(node, writer.contiguous(picked))
    return "Inductor's gather"


def rewrite_torchs_scatter_add(writer: Writer, node: Node, always: bool) -> str | None:
    """Replace torch's `scatter_add` with ours, where ours is faster."""
    base, dim, index, source = operands(node)
    if not (_is_plain(base, index) and value(base).dtype in FLOATS and is_contiguous(value(node))):
        return None
    dim %= value(base).ndim
    if not same_shape(value(source).shape, value(index).shape):
        return None
    # In deterministic mode Inductor calls torch's kernel, so it stores the source and index anyway.
    is_at_hand = is_deterministic() or (is_stored(source) and is_stored(index))
    hinted = _hinted(base), dim, _hinted(index), _hinted(source)
    if not (always or (is_at_hand and wins.scatter_add(*hinted))):
        return None
    if is_deterministic():
        wrapped = writer.call(aten.add.Tensor, index, value(base).shape[dim])
        index = writer.call(aten.where.self, writer.call(aten.lt.Scalar, index, 0), wrapped, index)
    writer.replace(node, _sum_in_place(writer, writer.contiguous(base), source, dim, index, 1))
    return "scatter_add"


def rewrite_our_scatter_add(writer: Writer, node: Node, always: bool) -> str | None:
    """Make our sum onto a base write in place.

    The operator copies its base, which is most of its work where the source is smaller.
    """
    base, source, dim, index, alpha = operands(node)
    is_sparse = hinted_count(value(source).shape) < hinted_count(value(base).shape)
    # If the program adds in place to a strided base, the graph copies the sum back into that base
    # to restore its strides. That copy is then replaced too.
    user = next(iter(node.users))
    is_copied_back = (
        len(node.users) == 1 and is_call(user, aten.copy.default) and first(user) is base
    )
    if not (is_copied_back or (is_contiguous(value(base)) and (is_sparse or is_overwritten(base)))):
        return None
    writer.replace(
        user if is_copied_back else node, _sum_in_place(writer, base, source, dim, index, alpha)
    )
    return "a sum in place"


def _sum_in_place(
    writer: Writer, base: Node, source: Node, dim: int, index: Node, alpha: float
) -> Node:
    """Inductor lets the operator write to the base if nothing else needs it, and else to a copy."""
    arguments = {"input": base, "src": source, "dim": dim, "index": index, "alpha": alpha}
    both = writer.call(
        torch.ops.higher_order.auto_functionalized, scatter_add_in_place, **arguments
    )
    return writer.call(operator.getitem, both, 1)


def _is_plain(x: Node, index: Node) -> bool:
    ndim = value(x).ndim
    return value(x).dtype in _FUSED_DTYPES and ndim > 0 and ndim == value(index).ndim


def _our_gather_wins(node: Node, x: Node, dim: int, index: Node, always: bool) -> bool:
    """Whether ours is faster. It never is if it must store a tensor that Inductor would not."""
    if not (is_stored(x) and is_read_from_memory(node) and is_contiguous(value(node))):
        return False
    return always or (is_stored(index) and wins.gather(_hinted(x), dim, _hinted(index)))


def _hinted(node: Node) -> Tensor:
    """A fake tensor with plain sizes, on which the switch's rules can branch."""
    x = value(node)
    return x.new_empty_strided([*map(hint, x.shape)], [*map(hint, x.stride())])
