"""Questions about sizes, which under `torch.compile` may depend on data and allow no branch."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

import torch

from .._internals import assert_in_graph


def holds(condition: Any) -> bool:
    """Whether a requirement is met. One that depends on data is asserted when the graph runs."""
    if condition is True or condition is False:
        return condition
    from torch.fx.experimental.symbolic_shapes import guard_or_true  # takes a second to import

    if not guard_or_true(condition):
        return False
    assert_in_graph(condition)
    return True


def surely(condition: Any) -> bool:
    """Whether a special case applies. One that depends on data does not."""
    if condition is True or condition is False:
        return condition
    from torch.fx.experimental.symbolic_shapes import guard_or_false

    return guard_or_false(condition)


def known(condition: Any) -> bool:
    """`surely`, for a case that is not worth compiling again: a size that may change is not it."""
    if condition is True or condition is False:
        return condition
    from torch.fx.experimental.symbolic_shapes import statically_known_true

    return statically_known_true(condition)


def match(shape: Sequence[int], wanted: Sequence[int]) -> bool:
    """`holds`, for two shapes being equal."""
    return len(shape) == len(wanted) and all(holds(a == b) for a, b in zip(shape, wanted))


def least(a: int, b: int) -> int:
    # Dynamo calls a symbolic size an int, and traces `min` but not `sym_min` of two constants.
    return torch.sym_min(a, b) if torch.SymInt in (type(a), type(b)) else min(a, b)
