"""The two halves of a call: prepare once for many similar calls, then run at any size.

    prepare(*tensors, *options) -> run    checks, picks the kernels and binds their launches
    run(sizes, *tensors)                  allocates and launches

`prepare` gets the stand-ins of `_symbolic`: an `Outline` for each tensor, and a `Symbol` for each
size. They describe only the first call, so a `run` must hold neither. It passes `sizes`, the values
for the current call, to whatever `prepare` has bound, or it reads its own tensors.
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
    """Prepare a `run` that first makes the tensors at these positions contiguous."""

    def copied(values: Values) -> list[Any]:
        return [x.contiguous() if place in places else x for place, x in enumerate(values)]

    run = prepare(*copied(arguments))
    return lambda sizes, *operands: run(sizes, *copied(operands))
