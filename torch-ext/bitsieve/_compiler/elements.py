"""`gather` and `scatter_add` by any index: choosing between our operator and Inductor's kernel."""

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
    """Like the functions below, it says what it has put in the node's place, if anything."""
    x, dim, index = operands(node)[:3]
    if not _is_plain(x, index):
        return None
    dim %= value(x).ndim
    if not _our_gather_wins(node, x, dim, index, always):
        return None
    writer.replace(node, writer.call(ours.gather.registered, x, dim, index, None, False))
    return "gather"


def rewrite_our_gather(writer: Writer, node: Node, always: bool) -> str | None:
    """Inductor's gather computes only the elements that it picks, and need not store them."""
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
    base, dim, index, source = operands(node)
    if not (_is_plain(base, index) and value(base).dtype in FLOATS and is_contiguous(value(node))):
        return None
    dim %= value(base).ndim
    if not same_shape(value(source).shape, value(index).shape):
        return None
    # In deterministic mode Inductor stores both, for torch's kernel.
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
    """The operator copies its base, which is most of its work where the source is smaller."""
    base, source, dim, index, alpha = operands(node)
    is_sparse = hinted_count(value(source).shape) < hinted_count(value(base).shape)
    # Written in place, a strided base gets the result through a copy that restores its strides.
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
    return value(x).dtype in _FUSED_DTYPES and 0 < value(x).ndim == value(index).ndim


def _our_gather_wins(node: Node, x: Node, dim: int, index: Node, always: bool) -> bool:
    """It never does if it would store what Inductor does not."""
    if not (is_stored(x) and is_read_from_memory(node) and is_contiguous(value(node))):
        return False
    return always or (is_stored(index) and wins.gather(_hinted(x), dim, _hinted(index)))


def _hinted(node: Node) -> Tensor:
    """A fake tensor with plain sizes, on which the switch's rules can branch."""
    x = value(node)
    return x.new_empty_strided([*map(hint, x.shape)], [*map(hint, x.stride())])
