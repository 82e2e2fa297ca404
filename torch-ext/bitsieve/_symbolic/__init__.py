"""Stand-ins for tensors and sizes, with which one `prepare` serves calls of many sizes."""

from .outline import Outline, contiguous_strides
from .symbols import Sizes, Symbol, Trace, later, pinned

__all__ = ["Outline", "Sizes", "Symbol", "Trace", "contiguous_strides", "later", "pinned"]
