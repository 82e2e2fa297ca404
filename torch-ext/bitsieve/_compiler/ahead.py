"""Compiling our kernels while Inductor compiles its own, and not one by one at the first step."""

from __future__ import annotations

from collections.abc import Iterable
from typing import Any

import torch
from torch import Tensor
from torch.fx import Node
from torch.fx.node import map_arg

from .._graphs.operators import aggregate, dot
from .._indexing.sorted_operators import reduce_rows, sort_index
from .._internals import without_dispatch_modes
from .._runtime.devices import on_device
from .nodes import first, hint, value

_OPERATORS: dict[Any, Any] = {x.registered: x for x in (sort_index, aggregate, reduce_rows, dot)}


def build_ahead(nodes: Iterable[Node]) -> None:
    """Start to compile the kernels of each node that calls one of our sorted operators."""
    for node in nodes:
        if operator := _OPERATORS.get(node.target):
            device = value(first(node)).get_device()
            with without_dispatch_modes():
                on_device(device, operator.build_ahead, *map_arg(node.args, _stand_in))


def _stand_in(node: Node) -> Any:
    """The node's result as a meta tensor or a number, with the sizes of the compiling call."""
    if not isinstance(x := value(node), Tensor):
        return hint(x)
    shape, strides = [*map(hint, x.shape)], [*map(hint, x.stride())]
    return torch.empty_strided(shape, strides, dtype=x.dtype, device="meta")
