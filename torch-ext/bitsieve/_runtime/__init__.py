"""How a call reaches a kernel."""

from .batching import Batch, by_rows
from .calls import Run, entry, resizable
from .derivatives import Derivative, is_transformed, linear_in, may_be_differentiated, refused
from .devices import INTERPRETED, allocator
from .in_place import bind_in_place
from .operator import Operator
from .routes import Route, shortcut
from .sharding import Carried, carrying

__all__ = [
    "INTERPRETED",
    "Batch",
    "Carried",
    "Derivative",
    "Operator",
    "Route",
    "Run",
    "allocator",
    "bind_in_place",
    "by_rows",
    "carrying",
    "entry",
    "is_transformed",
    "linear_in",
    "may_be_differentiated",
    "refused",
    "resizable",
    "shortcut",
]
