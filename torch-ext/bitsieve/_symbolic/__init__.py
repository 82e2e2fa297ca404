"""Preparing a call for all the sizes that would lead it the same way."""

from .outline import Outline, contiguous_strides
from .symbols import Sizes, Symbol, Trace, later, pinned

__all__ = ["Outline", "Sizes", "Symbol", "Trace", "contiguous_strides", "later", "pinned"]
