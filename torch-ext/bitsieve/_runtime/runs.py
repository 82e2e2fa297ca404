"""The two halves of a call: prepare once for a kind of call, then run at any size.

    prepare(*tensors, *options) -> run    checks, picks a path and binds its launches
    run(sizes, *tensors)                  allocates and launches

`prepare` gets outlines for tensors, and symbols for sizes. A `run` may hold neither: it hands
`sizes` to what `prepare` has bound, or reads its own tensors.
"""

from __future__ import annotations

from typing import Any, Callable, Concatenate, ParamSpec, TypeVar

from torch import Tensor

from .._symbolic import Sizes

Tensors = ParamSpec("Tensors")
Result = TypeVar("Result")

Run = Callable[Concatenate[Sizes, Tensors], Result]
Allocate = Run[[], Tensor]
Values = tuple[Any, ...]
