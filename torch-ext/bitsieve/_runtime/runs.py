"""The two halves of a call: prepare once for a kind of call, then run at any size.

    prepare(*tensors, *options) -> run    checks, picks a path and binds its launches
    run(sizes, *tensors)                  allocates and launches

`prepare` gets outlines for tensors, and symbols for sizes. A `run` may hold neither: it hands
`sizes` to what `prepare` has bound, or reads its own tensors.
"""

from __future__ import annotations

from collections.abc import Container
from typing import Any, Callable, Concatenate, ParamSpec, TypeVar

from torch import Tensor

from .._symbolic import Sizes

Tensors = ParamSpec("Tensors")
Result = TypeVar("Result")

Run = Callable[Concatenate[Sizes, Tensors], Result]
Allocate = Run[[], Tensor]
Values = tuple[Any, ...]


def with_copies(
    prepare: Callable[..., Run[..., Result]], places: Container[int], arguments: Values
) -> Run[..., Result]:
    """Prepare a run that first makes contiguous copies of the tensors at these places."""

    def copied(values: Values) -> list[Any]:
        return [x.contiguous() if place in places else x for place, x in enumerate(values)]

    run = prepare(*copied(arguments))
    return lambda sizes, *operands: run(sizes, *copied(operands))
