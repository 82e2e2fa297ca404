"""`vmap` for any operator: a loop over the batch, unless the operator has a rule that fits.

A rule is `rule(batch, *tensors, *options)`. Batched tensors have the batch as their first
dim, and so must every result. It returns None to leave a call to the loop.
"""

from __future__ import annotations

from typing import Any, Callable, NamedTuple

import torch
from torch import Tensor

from .runs import Values
from .schema import Schema

Rule = Callable[..., Any]


class Batch(NamedTuple):
    """A batch of calls to an operator: their number, and the names of the tensors that vary."""

    operator: Callable[..., Any]
    schema: Schema
    size: int
    names: frozenset[str]

    def varies_only_in_data(self) -> bool:
        """Whether all calls share their selector, which is every tensor after the first."""
        return self.names == {self.schema.tensors[0]}

    def spread(self, name: str, x: Tensor) -> Tensor:
        """Return the tensor of this name with a batch dim, whether it had one or not."""
        return x if name in self.names else x.expand(self.size, *x.shape)


def by_rows(*names: str) -> Rule:
    """For an operator that treats each row of these tensors, and of its results, by itself."""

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
    """With one selector for all, the batch is one more dim of each row."""
    if not batch.varies_only_in_data():
        return None
    return _each(lambda result: result.movedim(-1, 0), batch.operator(data.movedim(0, -1), *others))


def vmap_kernel(
    operator: Callable[..., Any], schema: Schema, fake: Callable[..., Any], rule: Rule | None
) -> Callable[..., Any]:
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
    return function(result) if isinstance(result, Tensor) else tuple(map(function, result))
