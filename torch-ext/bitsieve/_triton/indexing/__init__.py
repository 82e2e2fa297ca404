"""Gather along a dim, its transpose, and both by an index that is sorted once."""

from .gather import bind_gather, prepare_gather
from .groups import (
    prepare_extreme_rows,
    prepare_reduce_rows,
    prepare_softmax_rows,
    prepare_sort_index,
    prepare_take_rows,
)
from .offsets import prepare_read_offsets
from .scatter_add import prepare_scatter_add, prepare_scatter_add_onto
from .sort import position_dtype

__all__ = [
    "bind_gather",
    "position_dtype",
    "prepare_extreme_rows",
    "prepare_gather",
    "prepare_read_offsets",
    "prepare_reduce_rows",
    "prepare_scatter_add",
    "prepare_scatter_add_onto",
    "prepare_softmax_rows",
    "prepare_sort_index",
    "prepare_take_rows",
]
