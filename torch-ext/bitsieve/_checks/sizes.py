"""Comparisons of sizes that also work under `torch.compile`.

There a size may depend on data, and a plain `if` on it would fail to compile.
"""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

import torch

from .._internals import assert_in_graph


def holds(condition: Any) -> bool:
    """Whether a requirement is met. One that depends on data is asserted when the graph runs."""
    if condition is True or condition is False:
        return condition
    from torch.fx.experimental.symbolic_shapes import guard_or_true  # This import is slow.

    if not guard_or_true(condition):
        return False
    assert_in_graph(condition)
    return True


def surely(condition: Any) -> bool:
    """Whether a special case applies. The answer is False if it depends on data."""
    if condition is True or condition is False:
        return condition
    from torch.fx.experimental.symbolic_shapes import guard_or_false

    return guard_or_false(condition)


def known(condition: Any) -> bool:
    """Like `surely`, but also False if it depends on a dynamic size, so it never recompiles."""
    if condition is True or condition is False:
        return condition
    from torch.fx.experimental.symbolic_shapes import statically_known_true

    return statically_known_true(condition)


def match(shape: Sequence[int], wanted: Sequence[int]) -> bool:
    """Like `holds`, for the requirement that two shapes are equal."""
    return len(shape) == len(wanted) and all(holds(a == b) for a, b in zip(shape, wanted))


def least(a: int, b: int) -> int:
    """`min`, for sizes that may be symbolic."""
    # Dynamo calls a symbolic size an int, and traces `min` but not `sym_min` of two constants.
    return torch.sym_min(a, b) if torch.SymInt in (type(a), type(b)) else min(a, b)
