"""Reading the source of a reduction as rows times weights, so that the product is never stored.

As in graph networks, what one entry of the index contributes is called its message.
"""

from __future__ import annotations

import math
from typing import Any, NamedTuple, Union

import torch
from torch.fx import Node

from .._checks.sizes import known
from .nodes import (
    CAST,
    FLOATS,
    aten,
    constant_in,
    first,
    is_call,
    is_overwritten,
    is_stored,
    is_tensor,
    operands,
    same_shape,
    value,
)
from .picks import Pick, read_pick, reshapes_rows
from .vectors import Mask, Vector, vector_along

Factor = Union[Node, float]


class Message(NamedTuple):
    """The source of a reduction, as `rows` times all the `weights`, which broadcast to `shape`.

    Attributes:
        mask: the entries that count, if the source is zero for the others.
        is_exact: whether our kernels compute exactly the same bits for it as the graph does.
    """

    rows: Pick | Node
    shape: torch.Size
    weights: tuple[Factor, ...] = ()
    mask: Mask | None = None
    is_exact: bool = True

    @classmethod
    def whole(cls, source: Node) -> Message:
        """The source as it is, not split into factors."""
        return cls(source, value(source).shape)

    @property
    def weights_shape(self) -> list[int]:
        """The shape of the product of all the weights, with as many dims as `shape`."""
        shapes = [value(weight).shape for weight in self.weights if isinstance(weight, Node)]
        return [
            size if any(varies_along(shape, dim, self.shape) for shape in shapes) else 1
            for dim, size in enumerate(self.shape)
        ]


def read_message(source: Node, dim: int) -> Message:
    """Split a source into rows and weights if that avoids storing it, and else take it whole."""
    product, numbers, mask = _unwrapped(source, dim)
    shape, factors = value(product).shape, factors_of(product)
    if not (found := _find_rows(factors, dim, shape, may_be_stored=not is_stored(source))):
        return Message.whole(source)
    place, rows = found
    weights = *factors[:place], *factors[place + 1 :], *numbers
    if not all(can_weigh(weight, source) for weight in weights):
        return Message.whole(source)

    is_exact = _keeps_every_bit(rows, weights, product, source)
    message = Message(rows, shape, weights, mask, is_exact)
    if not (weights and same_shape(message.weights_shape, shape) and len(shape) > 1):
        return message
    # The weights are as large as the source, so splitting helps only if they are stored already.
    is_at_hand = len(weights) == 1 and isinstance(weights[0], Node) and is_stored(weights[0])
    return message if is_at_hand else Message.whole(source)


def read_flat_message(source: Node, index: Node) -> Message:
    """Read the source for an index of several dims, as in an embedding's gradient.

    This looks only for a mask, and not for weights.
    """
    if masked := _masked(source):
        flags, kept, inner = masked
        if flat := flat_mask(flags, kept, index, source):
            return Message.whole(inner)._replace(mask=flat)
    return Message.whole(source)


def flat_mask(flags: Node, kept: bool, index: Node, source: Node) -> Mask | None:
    """Return a `Mask` if the flags have the index's shape, and then a 1 for each dim of a row."""
    ones = (1,) * (value(source).ndim - value(index).ndim)
    fits = same_shape(value(flags).shape, (*value(index).shape, *ones))
    return Mask(Vector(flags, None), kept) if fits and not is_overwritten(flags) else None


def factors_of(product: Node) -> list[Factor]:
    """List a product's factors. One that is smaller than the product is cheap, and is not split."""
    if scaled := _scaled(product):
        return [*factors_of(scaled[0]), scaled[1]]
    is_product = is_call(product, aten.mul.Tensor) and all(map(is_tensor, product.args))
    if not (is_product and value(product).dtype in FLOATS):
        return [product]
    factors: list[Factor] = []
    for operand in operands(product):
        while is_call(operand, aten.expand.default):
            operand = first(operand)
        is_full = same_shape(value(operand).shape, value(product).shape)
        factors += factors_of(operand) if is_full else [operand]
    return factors


def is_full(factor: Factor, shape: torch.Size) -> bool:
    """Whether the factor is a tensor of the product's whole shape."""
    return isinstance(factor, Node) and same_shape(value(factor).shape, shape)


def can_weigh(factor: Factor, rows: Node) -> bool:
    """Whether our kernels can read this factor as a weight for these rows.

    A 0-dim tensor may be on any device: with dynamic sizes, a Python float may become one on the
    CPU.
    """
    if not isinstance(factor, Node):
        return True
    is_beside = value(factor).device == value(rows).device or not value(factor).ndim
    return is_beside and not is_overwritten(factor)


def varies_along(shape: torch.Size, dim: int, full: torch.Size) -> bool:
    """Whether a tensor of `shape`, broadcast to `full`, may vary along `dim` of `full`."""
    own_dim = dim - (len(full) - len(shape))
    return own_dim >= 0 and not known(shape[own_dim] == 1)


def _find_rows(
    factors: list[Factor], dim: int, shape: torch.Size, may_be_stored: bool
) -> tuple[int, Pick | Node] | None:
    """Return the factor to use as the rows, after its position in the list.

    It is the first pick. With none, and if `may_be_stored`, it is the first factor in memory.
    """
    full: list[tuple[int, Any]] = [(i, x) for i, x in enumerate(factors) if is_full(x, shape)]
    for place, factor in full:
        if value(factor).dtype in FLOATS and (pick := read_pick(factor, dim)):
            return place, pick
    if not may_be_stored:
        return None
    for place, factor in full:
        if value(factor).dtype in FLOATS and is_stored(factor) and not is_overwritten(factor):
            return place, factor
    return None


def _keeps_every_bit(
    rows: Pick | Node, weights: tuple[Factor, ...], product: Node, source: Node
) -> bool:
    """Whether our kernels would round the product exactly as the graph does.

    A 16-bit product must have no other reader: unless it is stored, Inductor never rounds it.
    """
    tensors = [
        x for x in (rows.table if isinstance(rows, Pick) else rows, *weights) if is_tensor(x)
    ]
    dtypes = {value(x).dtype for x in (source, *tensors) if isinstance(x, Node)}
    if len(dtypes) > 1 or (isinstance(rows, Pick) and rows.casts):
        return False
    has_one_reader = len(product.users) == len(source.users) == 1
    is_one_product = len(weights) == 1 and len(tensors) == 2
    return not weights or (is_one_product and (value(source).itemsize >= 4 or has_one_reader))


def _unwrapped(node: Node, dim: int) -> tuple[Node, list[float], Mask | None]:
    """Look through reshapes of a row, scaling, one mask and one cast.

    Return the node inside them, the numbers that scale it, and the mask. A second cast is left in
    place, since a pair of casts may be there to round.
    """
    numbers, mask, is_cast = [], None, False
    while True:
        if scaled := _scaled(node):
            node = scaled[0]
            numbers.append(scaled[1])
        elif reshapes_rows(node, dim):
            node = first(node)
        elif not is_cast and is_call(node, CAST) and value(first(node)).dtype in FLOATS:
            node, is_cast = first(node), True
        elif not mask and (masked := _masked_by_entry(node, dim)):
            node, mask = masked
        else:
            return node, numbers, mask


def _scaled(node: Node) -> tuple[Node, float] | None:
    """If the node is a floating-point tensor times a number, return the two."""
    if not (node.args and is_tensor(first(node)) and value(first(node)).dtype in FLOATS):
        return None
    if is_call(node, aten.neg.default):
        return first(node), -1.0
    number = operands(node)[-1]
    # Beyond this range, a reciprocal or a product of a few could overflow float32.
    if not (isinstance(number, (int, float)) and 2**-32 < math.fabs(number) < 2**32):
        return None
    if is_call(node, aten.mul.Tensor, aten.mul.Scalar):
        return first(node), float(number)
    return (first(node), 1 / number) if is_call(node, aten.div.Tensor, aten.div.Scalar) else None


def _masked(node: Node) -> tuple[Node, bool, Node] | None:
    """If the node is a `where` between a tensor and zero, return `(flags, kept, tensor)`.

    `kept` is the value of a flag that chooses the tensor.
    """
    if not is_call(node, aten.where.self):
        return None
    flags, if_true, if_false = operands(node)
    for kept, inner, other in ((True, if_true, if_false), (False, if_false, if_true)):
        is_alike = value(inner).dtype == value(node).dtype and is_full(inner, value(node).shape)
        if is_alike and constant_in(other) == 0 and can_weigh(flags, node):
            return flags, kept, inner
    return None


def _masked_by_entry(node: Node, dim: int) -> tuple[Node, Mask] | None:
    """If the node zeroes whole entries along `dim`, return the tensor inside and the `Mask`."""
    if not (masked := _masked(node)):
        return None
    flags, kept, inner = masked
    shape, full = value(flags).shape, value(node).shape
    if not varies_along(shape, dim, full):
        return None
    vector = vector_along(flags, dim - (len(full) - len(shape)))
    return vector and (inner, Mask(vector, kept))
