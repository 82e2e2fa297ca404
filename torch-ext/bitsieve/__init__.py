"""Triton kernels that select and move tensor data."""

from . import layers, moe, reference
from ._compaction import compaction, pack_bits, unpack_bits
from ._indexing import gather
from ._selection import (
    Selection,
    masked_scatter,
    masked_select,
    masked_select_static,
    nonzero,
    nonzero_static,
)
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
