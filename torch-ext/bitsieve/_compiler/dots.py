"""Replacing a sum over the product of two picks, such as `(q[receivers] * k[senders]).sum(-1)`.

Attention's scores have this form, and so does the gradient of an edge's weight.
"""

from __future__ import annotations

from typing import NamedTuple

import torch
from torch.fx import Node

from .._graphs.operators import dot
from .._runtime.devices import caches
from .._wins.compiled import Way, Work
from .lists import Lists
from .messages import Factor, can_weigh, factors_of, is_full, varies_along
from .nodes import (
    CAST,
    FLOATS,
    aten,
    first,
    hint,
    hinted_count,
    is_call,
    is_contiguous,
    operands,
    value,
)
from .operands import widest, write_table, write_weights
from .picks import Pick, read_pick
from .vectors import End
from .writer import Writer


class Dot(NamedTuple):
    """A `node` that sums `a * b * weights` over the dims in `summed`.

    No weight varies along a summed dim. The kernel visits the entries in the order of `b`'s ids.
    """

    node: Node
    a: Pick
    b: Pick
    weights: tuple[Factor, ...]
    summed: tuple[int, ...]

    @classmethod
    def read(cls, node: Node) -> Dot | None:
        """Describe the node as a dot, or return None if it is not one that we can replace."""
        if not is_call(node, aten.sum.dim_IntList) or value(node).dtype not in FLOATS:
            return None
        product, dims = operands(node)[:2]
        if is_call(product, CAST) and value(product).dtype in FLOATS:
            product = first(product)
        shape = value(product).shape
        if not (dims and len(shape) > 1 and is_contiguous(value(node))):
            return None
        summed, factors = tuple(dim % len(shape) for dim in dims), factors_of(product)
        full = [x for x in factors if isinstance(x, Node) and is_full(x, shape)]
        weights = tuple(x for x in factors if not is_full(x, shape))
        if len(full) != 2 or any(value(x).dtype not in FLOATS for x in full):
            return None
        if not all(can_weigh(x, node) and not _varies(x, summed, shape) for x in weights):
            return None
        for dim in (d for d in range(len(shape)) if d not in summed):
            if (a := read_pick(full[0], dim)) and (b := read_pick(full[1], dim)):
                return cls(node, a, b, weights, summed)
        return None

    @property
    def near(self) -> End:
        return self.b.end

    @property
    def far(self) -> End:
        return self.a.end

    @property
    def way(self) -> Way:
        return "dot"

    def turned(self) -> Dot:
        """The same dot, with its entries visited in the order of the other pick's ids."""
        return self._replace(a=self.b, b=self.a)

    def work(self) -> Work:
        entries = hint(self._shape[self.a.dim])
        return Work(
            self.way,
            "Inductor",
            entries,
            targets=hint(self.near.size),
            sources=hint(self.far.size),
            width=hinted_count(self._shape) // max(entries, 1),
            itemsize=self._dtype.itemsize,
            l2=caches(value(self.node)).l2,
        )

    def write(self, writer: Writer, lists: Lists) -> Node:
        result, shape, dim, dtype = value(self.node), self._shape, self.a.dim, self._dtype
        a, b = (write_table(writer, pick, shape, dtype) for pick in (self.a, self.b))
        kept = [1 if d in self.summed else size for d, size in enumerate(shape) if d != dim]
        is_wide = dtype.itemsize < 4 and (result.dtype != dtype or bool(self.weights))
        dots = writer.call(dot.registered, a, b, *lists.edges(self.near, self.far), kept, is_wide)
        dots = writer.move_dim(dots, 0, dim)
        if self.weights:
            weights = write_weights(writer, self.weights, len(shape), value(dots).dtype, dots)
            dots = writer.call(aten.mul.Tensor, dots, weights)
        return writer.contiguous(writer.reshape(writer.cast(dots, result.dtype), result.shape))

    @property
    def _shape(self) -> torch.Size:
        return value(first(self.node)).shape

    @property
    def _dtype(self) -> torch.dtype:
        is_double = value(self.node).dtype is torch.float64
        return torch.float64 if is_double else widest([self.a.dtype, self.b.dtype], self.weights)


def _varies(factor: Factor, dims: tuple[int, ...], full: torch.Size) -> bool:
    return isinstance(factor, Node) and any(
        varies_along(value(factor).shape, d, full) for d in dims
    )
