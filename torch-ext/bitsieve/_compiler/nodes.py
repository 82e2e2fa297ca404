"""Questions about one node of Inductor's graph, whose operators are ATen's.

None of them adds a guard on a size, so none causes a recompilation.
"""

from __future__ import annotations

import math
import operator
from collections.abc import Sequence
from typing import Any

import torch
from torch import SymInt, Tensor
from torch.fx import Node

from .._checks.sizes import known
from .._indexing import operators as ours
from .._internals import view_as_new

aten, prims = torch.ops.aten, torch.ops.prims

CAST = prims.convert_element_type.default
FLOATS = torch.float16, torch.bfloat16, torch.float32, torch.float64
# These keep every element and their order.
RESHAPES = (
    *(aten.view.default, aten.reshape.default, view_as_new, aten.alias.default, aten.clone.default),
    *(aten.unsqueeze.default, aten.squeeze.default, aten.squeeze.dim, aten.squeeze.dims),
)
# Inductor calls a library for these, so their operands and their results are in memory.
_LIBRARY_CALLS = aten.mm, aten.addmm, aten.bmm, aten.baddbmm, aten.convolution
# It fuses these with what they read, but stores their results.
_STORING = aten.sum, aten.index_put, aten.index_add, aten.scatter_add, aten.scatter_reduce


def value(node: Node) -> Any:
    """The fake tensor, or the symbolic number, that stands for the node's result."""
    return node.meta.get("val")


def operands(node: Node) -> tuple[Any, ...]:
    return node.args


def first(node: Node) -> Node:
    return operands(node)[0]


def is_call(node: Any, *operators: Any) -> bool:
    return isinstance(node, Node) and node.target in operators


def is_tensor(node: Any) -> bool:
    return isinstance(node, Node) and isinstance(value(node), Tensor)


def was_written_as(node: Node, *operators: Any) -> bool:
    """Whether the node comes from the decomposition of one of these."""
    return _family(node.meta.get("original_aten")) in operators


def hint(size: int | SymInt) -> int:
    """A size's value in the call that is being compiled. One that depends on data counts as 0."""
    return (size.node.hint or 0) if isinstance(size, SymInt) else size


def hinted_count(sizes: Sequence[int | SymInt]) -> int:
    return math.prod(map(hint, sizes))


def same_shape(a: Sequence[int], b: Sequence[int]) -> bool:
    return len(a) == len(b) and all(known(left == right) for left, right in zip(a, b))


def is_contiguous(x: Tensor) -> bool:
    """Like `Tensor.is_contiguous`, but without the guards that the method may add."""
    step = 1
    for size, stride in zip(reversed(x.shape), reversed(x.stride())):
        if not (known(size == 1) or known(stride == step)):
            return False
        step *= torch.sym_max(size, 1)
    return True


def constant_in(node: Node) -> float | None:
    """The number that fills the whole tensor, if one does."""
    while is_call(node, *RESHAPES, aten.expand.default):
        node = first(node)
    if not is_call(node, aten.full.default, aten.scalar_tensor.default):
        return None
    number = operands(node)[-1]
    return number if isinstance(number, (int, float)) else None


def is_stored(node: Node) -> bool:
    """Whether Inductor has the tensor in memory anyway. What it fuses away is never written."""
    while _is_view(node):
        node = first(node)
    return _is_opaque(node) or _family(node.target) in _STORING or is_read_from_memory(node)


def is_overwritten(node: Node) -> bool:
    """Whether the node is a view or a copy of an input that the graph changes in place."""
    while _is_view(node) or is_call(node, *RESHAPES, aten.repeat.default, CAST):
        node = first(node)
    return any(is_call(user, aten.copy_.default) and first(user) is node for user in node.users)


def is_read_from_memory(node: Node) -> bool:
    """Whether something that Inductor cannot fuse with reads the node, or a view of it.

    Our `gather` does not count, since it gives way to Inductor's where that can fuse.
    """
    return any(
        is_read_from_memory(user) if _is_view(user) else _is_opaque(user)
        for user in node.users
        if not is_call(user, ours.gather.registered)
    )


def _is_opaque(node: Node) -> bool:
    """Whether Inductor cannot fuse with the node.

    That holds for library calls, inputs, outputs, custom operators and results that come in tuples.
    """
    is_aten = getattr(node.target, "namespace", None) in ("aten", "prims")
    return not is_aten or _family(node.target) in _LIBRARY_CALLS


def _is_view(node: Node) -> bool:
    if node.target is operator.getitem:
        return _is_view(first(node))
    return node.target is view_as_new or getattr(node.target, "is_view", False)


def _family(overload: Any) -> Any:
    return getattr(overload, "overloadpacket", None)
