"""How a call reaches a kernel. Start with `runs.py`, then read `calls.py` and `operator.py`."""

from .._symbolic import Sizes, later, pinned
from .batching import Batch, as_columns, by_rows
from .calls import entry
from .derivatives import (
    Derivative,
    Primal,
    is_transformed,
    keep_factors,
    linear_in,
    may_be_differentiated,
    refused,
)
from .devices import INTERPRETED, allocator
from .in_place import bind_in_place
from .operator import Operator
from .runs import Allocate, Run, with_copies
from .schema import StoredBoolean
from .sharding import Carried, carrying
from .tracks import Track, shortcut

__all__ = [
    "INTERPRETED",
    "Allocate",
    "Batch",
    "Carried",
    "Derivative",
    "Operator",
    "Primal",
    "Run",
    "Sizes",
    "StoredBoolean",
    "Track",
    "allocator",
    "as_columns",
    "bind_in_place",
    "by_rows",
    "carrying",
    "entry",
    "is_transformed",
    "keep_factors",
    "later",
    "linear_in",
    "may_be_differentiated",
    "pinned",
    "refused",
    "shortcut",
    "with_copies",
]
