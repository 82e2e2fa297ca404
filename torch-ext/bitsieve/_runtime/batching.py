"""`vmap` for any operator: a loop over the batch, unless the operator has a faster rule.

A rule is called as `rule(batch, *tensors, *options)`. Each batched tensor has the batch as its
first dim, and so must every result. A rule returns None to leave the call to the loop.
"""

from __future__ import annotations

from typing import Any, Callable, NamedTuple

import torch
from torch import Tensor

from .runs import Values
from .schema import Schema

Rule = Callable[..., Any]


class Batch(NamedTuple):
    """One `vmap` of an operator, over `size` samples. `names` are the tensors that are batched."""

    operator: Callable[..., Any]
    schema: Schema
    size: int
    names: frozenset[str]

    def varies_only_in_data(self) -> bool:
        """Whether only the first tensor is batched, so that all samples share the mask or index."""
        return self.names == {self.schema.tensors[0]}

    def spread(self, name: str, x: Tensor) -> Tensor:
        """Return `x`, the argument called `name`, expanded along a batch dim if it has none."""
        return x if name in self.names else x.expand(self.size, *x.shape)


def by_rows(*names: str) -> Rule:
    """Return a rule that joins the samples' rows into one call.

    It suits an operator that treats each row of the named tensors, and of its results, separately.
    """

    def rule(batch: Batch, *arguments: Any) -> Any:
        if not batch.names.issubset(names):
            return None
        operands = list(arguments)
        for name in names:
            place = batch.schema.tensors.index(name)
            stack = batch.spread(name, operands[place])
            operands[place], rows = stack.flatten(0, 1), stack.shape[:2]
        return _each(lambda result: result.unflatten(0, rows), batch.operator(*operands))

    return rule


def as_columns(batch: Batch, data: Tensor, *others: Any) -> Any:
    """A rule for samples that share their mask or index: the batch becomes each row's last dim."""
    if not batch.varies_only_in_data():
        return None
    return _each(lambda result: result.movedim(-1, 0), batch.operator(data.movedim(0, -1), *others))


def vmap_kernel(
    operator: Callable[..., Any], schema: Schema, fake: Callable[..., Any], rule: Rule | None
) -> Callable[..., Any]:
    """Return the function for `register_vmap`. It tries the rule, and then the loop."""

    def kernel(info: Any, schema_dims: Values, *arguments: Any) -> tuple[Any, Any]:
        tensors, options = schema.split(arguments)
        dims, _ = schema.split(schema_dims)
        tensors = tuple(x if dim is None else x.movedim(dim, 0) for x, dim in zip(tensors, dims))
        names = frozenset(name for name, dim in zip(schema.tensors, dims) if dim is not None)
        batch = Batch(operator, schema, info.batch_size, names)
        result = rule(batch, *tensors, *options) if rule else None
        if result is None:
            result = _loop(batch, fake, tensors, options)
        return result, _each(lambda _: 0, result)

    return kernel


def _loop(batch: Batch, fake: Callable[..., Any], tensors: Values, options: Values) -> Any:
    operator = batch.operator

    def sample(pick: Callable[[Tensor], Tensor]) -> list[Tensor]:
        named = zip(batch.schema.tensors, tensors)
        return [pick(x) if name in batch.names else x for name, x in named]

    if batch.size == 0:
        shaped = fake(*sample(lambda x: x.new_empty(x.shape[1:])), *options)
        return _each(lambda x: x.new_empty(0, *x.shape), shaped)
    results = [operator(*sample(lambda x: x[i]), *options) for i in range(batch.size)]  # noqa: B023
    if isinstance(results[0], Tensor):
        return torch.stack(results)
    return tuple(map(torch.stack, zip(*results)))


def _each(function: Callable[[Tensor], Any], result: Any) -> Any:
    """Apply the function to a result that is one tensor, or to each tensor of a tuple."""
    return function(result) if isinstance(result, Tensor) else tuple(map(function, result))
