"""Selection by mask."""

from .masked import (
    masked_scatter,
    masked_scatter_,
    masked_select,
    masked_select_static,
    nonzero,
    nonzero_static,
)
from .selection import Selection

__all__ = [
    "Selection",
    "masked_scatter",
    "masked_scatter_",
    "masked_select",
    "masked_select_static",
    "nonzero",
    "nonzero_static",
]
