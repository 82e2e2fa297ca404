"""Triton kernels that select and move tensor data by mask, index or rank.

Call the functions in place of torch's, or let `accelerate()` or `torch.compile(backend=backend)`
put them into a program that you do not change. GPU tensors run the kernels, and CPU tensors run
their plain-torch twins in `reference`. `python -m bitsieve` checks the kernels on your GPU.
"""

from . import layers, moe, reference, torch_scatter
from ._compaction import compaction, pack_bits, unpack_bits
from ._compiler import backend
from ._graphs import Edges
from ._indexing import Index, gather, index_add, index_add_, index_select, scatter_add, scatter_add_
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
from ._switch import Switch, accelerate
from .reference import compaction as compaction_torch

__version__ = "1.1.0"

__all__ = [
    "Edges",
    "Index",
    "Selection",
    "Switch",
    "accelerate",
    "backend",
    "compaction",
    "compaction_torch",
    "gather",
    "index_add",
    "index_add_",
    "index_select",
    "layers",
    "masked_scatter",
    "masked_scatter_",
    "masked_select",
    "masked_select_static",
    "moe",
    "nonzero",
    "nonzero_static",
    "pack_bits",
    "reference",
    "scatter_add",
    "scatter_add_",
    "topk",
    "torch_scatter",
    "unpack_bits",
]
