"""How a call reaches a kernel: all that knows the insides of torch and Triton."""

from .batching import Batch, by_rows
from .calls import Run, entry, resizable
from .derivatives import Derivative, linear_in
from .devices import INTERPRETED, allocator
from .in_place import bind_in_place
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
    "bind_in_place",
    "by_rows",
    "entry",
    "linear_in",
    "resizable",
    "shortcut",
]
