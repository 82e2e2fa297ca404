"""Triton kernels that select and move tensor data."""

from . import layers, moe, reference
from ._compaction.bits import pack_bits, unpack_bits
from ._compaction.compact import compaction
from ._indexing.gather import gather
from ._selection.masked import (
    masked_scatter,
    masked_select,
    masked_select_static,
    nonzero,
    nonzero_static,
)
from ._selection.selection import Selection
from .reference import compaction as compaction_torch

__all__ = [
    "Selection",
    "compaction",
    "compaction_torch",
    "gather",
    "layers",
    "masked_scatter",
    "masked_select",
    "masked_select_static",
    "moe",
    "nonzero",
    "nonzero_static",
    "pack_bits",
    "reference",
    "unpack_bits",
]
