"""Pure-torch twins of the public functions: what each one means, and how it runs on the CPU."""

from . import moe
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

compaction_torch = compaction

__all__ = [
    "Selection",
    "compaction",
    "compaction_torch",
    "gather",
    "masked_scatter",
    "masked_select",
    "masked_select_static",
    "moe",
    "nonzero",
    "nonzero_static",
    "pack_bits",
    "unpack_bits",
]
