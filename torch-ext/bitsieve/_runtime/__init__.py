"""How a call reaches a kernel: all that knows the insides of torch and Triton."""

from .batching import Batch, by_rows
from .calls import Run, entry, resizable
from .derivatives import Derivative, linear_in
from .devices import INTERPRETED, allocator
from .operator import Operator
from .routes import Route, shortcut

__all__ = [
    "INTERPRETED",
    "Batch",
    "Derivative",
    "Operator",
    "Route",
    "Run",
    "allocator",
    "by_rows",
    "entry",
    "linear_in",
    "resizable",
    "shortcut",
]
