"""Plain-torch twins of the public functions. They define each result, and serve CPU tensors."""

from . import moe
from ._add import index_add, index_add_, scatter_add, scatter_add_
from ._compaction import compaction, pack_bits, unpack_bits
from ._graphs import Edges
from ._indexing import gather, index_select
from ._ranking import topk
from ._selection import (
    Selection,
    masked_scatter,
    masked_scatter_,
    masked_select,
    masked_select_static,
    nonzero,
    nonzero_static,
)
from ._sums import Index

compaction_torch = compaction

__all__ = [
    "Edges",
    "Index",
    "Selection",
    "compaction",
    "compaction_torch",
    "gather",
    "index_add",
    "index_add_",
    "index_select",
    "masked_scatter",
    "masked_scatter_",
    "masked_select",
    "masked_select_static",
    "moe",
    "nonzero",
    "nonzero_static",
    "pack_bits",
    "scatter_add",
    "scatter_add_",
    "topk",
    "unpack_bits",
]
