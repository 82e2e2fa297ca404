"""Replacing a sum, mean, maximum or minimum by index, with the pick and weights that feed it."""

from __future__ import annotations

from typing import NamedTuple

import torch
from torch.fx import Node

from .._checks.indexing import EXTREMES
from .._graphs.operators import aggregate
from .._indexing.sorted_operators import reduce_rows
from .._runtime.devices import caches
from .._wins.compiled import Rival, Way, Work
from .lists import Lists
from .messages import Message, read_flat_message, read_message
from .nodes import (
    aten,
    constant_in,
    hint,
    hinted_count,
    is_contiguous,
    is_overwritten,
    is_stored,
    value,
)
from .operands import widest, write_table, write_weights
from .picks import Pick
from .scatters import OUR_SUMS, Scatter, read_scatter, torch_sorts
from .vectors import End
from .writer import Writer


class Reduction(NamedTuple):
    """A `node` that reduces by index. `scatter` says where rows go, and `message` what they are."""

    node: Node
    scatter: Scatter
    message: Message

    @classmethod
    def read(cls, node: Node) -> Reduction | None:
        """Describe the node as a reduction, or return None if it is not one that we can replace."""
        if not ((scatter := read_scatter(node)) and is_contiguous(value(node))):
            return None
        message = _message_of(scatter)
        if node.target in OUR_SUMS and not _may_replace_ours(scatter, message):
            return None
        if scatter.alpha != 1:
            message = message._replace(weights=(*message.weights, float(scatter.alpha)))
        end = scatter.end._replace(mask=scatter.end.mask or message.mask)
        return cls(node, scatter._replace(end=end), message)

    @property
    def near(self) -> End:
        return self.scatter.end

    @property
    def far(self) -> End | None:
        rows = self.message.rows
        return rows.end if isinstance(rows, Pick) else None

    @property
    def way(self) -> Way:
        rows = self.message.rows
        if isinstance(rows, Pick) or self.message.weights:
            return "aggregate"
        return "counts" if self.scatter.op == "sum" and constant_in(rows) == 1 else "reduce"

    def work(self) -> Work:
        result, dim, rows = value(self.node), self.scatter.dim, self.message.rows
        width = hinted_count(result.shape[:dim] + result.shape[dim + 1 :])
        addends = hinted_count(self.message.shape)
        unstored = [x for x in self.message.weights if isinstance(x, Node) and not is_stored(x)]
        to_store = hinted_count(self.message.weights_shape) if unstored else 0
        if isinstance(rows, Node) and self.way != "counts":
            is_at_hand = is_stored(rows) and value(rows).dtype == self._dtype
            to_store = to_store if is_at_hand else addends
        return Work(
            self.way,
            self._rival,
            entries=addends // max(width, 1),
            targets=hint(self.near.size),
            sources=hint(self.far.size) if self.far else 0,
            width=width,
            itemsize=self._dtype.itemsize,
            l2=caches(result).l2,
            to_store=to_store,
            has_base=self.scatter.base is not None,
            is_strided=isinstance(rows, Node) and _is_strided(rows, dim),
        )

    def write(self, writer: Writer, lists: Lists) -> Node:
        result = value(self.node)
        if self.way == "counts":
            counts = writer.cast(self._counts(writer, lists), result.dtype)
            total = writer.call(aten.expand.default, counts, list(result.shape))
        else:
            total = writer.move_dim(self._reduced(writer, lists), 0, self.scatter.dim)
            total = writer.reshape(total, result.shape)
        return writer.contiguous(writer.cast(self._onto_base(writer, lists, total), result.dtype))

    @property
    def _rival(self) -> Rival:
        if self.node.target in OUR_SUMS:
            return "our sum"
        if torch_sorts(self.scatter.op):
            return "torch's sorted sum"
        if self.scatter.op != "sum":
            return "torch's scatter_reduce"
        return "torch's index_add" if self.node.target is aten.index_add.default else "Inductor"

    @property
    def _dtype(self) -> torch.dtype:
        rows = self.message.rows
        of_rows = rows.dtype if isinstance(rows, Pick) else value(rows).dtype
        return widest([of_rows, value(self.node).dtype], self.message.weights)

    def _reduced(self, writer: Writer, lists: Lists) -> Node:
        """Add the call of our operator. Its result has the targets along its first dim."""
        (rows, shape, factors, *_), dim, op = self.message, self.scatter.dim, self.scatter.op
        if isinstance(rows, Pick):
            x = write_table(writer, rows, shape, self._dtype)
        else:
            x = writer.move_dim(writer.cast(rows, self._dtype), dim, 0)
        if index := self.scatter.flat_index:
            x = writer.reshape(x, (-1, *shape[value(index).ndim :]))
        if self.way == "reduce":
            return writer.call(reduce_rows.registered, x, *lists.sorted(self.near), op)
        weights = None
        if factors:
            weights = write_weights(writer, factors, len(shape), self._dtype, x)
            weights = writer.move_dim(weights, dim, 0)
            weights = writer.call(
                aten.expand.default, weights, [shape[dim], *[-1] * len(shape[1:])]
            )
        return writer.call(aggregate.registered, x, weights, *lists.edges(self.near, self.far), op)

    def _onto_base(self, writer: Writer, lists: Lists, total: Node) -> Node:
        """Combine the total with the base.

        Our kernels give 0 to a target that has no entries, where torch keeps the base's value.
        """
        call, base, op = writer.call, self.scatter.base, self.scatter.op
        if base is None and (op == "sum" or not self.scatter.include_self):
            return total
        base = base or writer.number(0, value(total).dtype, total)
        if op == "sum" and self.scatter.include_self:
            return call(aten.add.Tensor, total, base)
        counts = self._counts(writer, lists)
        if self.scatter.include_self and op == "mean":
            total = writer.cast(total, torch.promote_types(value(total).dtype, torch.float32))
            with_base = call(aten.add.Tensor, call(aten.mul.Tensor, total, counts), base)
            return call(aten.div.Tensor, with_base, call(aten.add.Tensor, counts, 1))
        if self.scatter.include_self:
            total = call(
                aten.maximum.default if op == "amax" else aten.minimum.default, total, base
            )
        return call(aten.where.self, call(aten.gt.Scalar, counts, 0), total, base)

    def _counts(self, writer: Writer, lists: Lists) -> Node:
        """Each target's number of entries, shaped to broadcast against the result."""
        shape = [-1 if dim == self.scatter.dim else 1 for dim in range(value(self.node).ndim)]
        return writer.reshape(lists.counts(self.near), shape)


def _message_of(scatter: Scatter) -> Message:
    source, index = scatter.source, scatter.flat_index
    message = read_flat_message(source, index) if index else read_message(source, scatter.dim)
    # A masked entry is a zero, which only a sum may drop. It must include its base too, or a target
    # whose entries are all dropped would keep the base's value and not become zero.
    may_drop = scatter.op == "sum" and scatter.include_self and not scatter.end.mask
    # An extreme's gradient goes to the entries that equal it, so no bit of it may change.
    may_round = scatter.op not in EXTREMES
    is_right = (may_drop or not message.mask) and (may_round or message.is_exact)
    return message if is_right else Message.whole(source)


def _may_replace_ours(scatter: Scatter, message: Message) -> bool:
    """Whether to replace a call of our own sum.

    Onto a base it is often better as it is: it takes one pass, rounds once, and can write in place.
    """
    if (base := scatter.base) is None:
        return True
    return isinstance(message.rows, Pick) and value(base).itemsize >= 4 and not is_overwritten(base)


def _is_strided(rows: Node, dim: int) -> bool:
    """Whether an entry's elements lie apart in memory."""
    x = value(rows)
    return x.ndim > 1 and (dim == x.ndim - 1 or hint(x.stride(-1)) != 1)
