"""The kernels of `gather`, of its transpose `scatter_add`, and of `Index`.

These words and names mean the same in all files here:

    entry     one element of an index
    target    the place in a line that an entry names
    line      the elements along the dim that is gathered or summed, with all other indices fixed
    size      the number of targets in a line
    taken     the number of entries in a line
    row       the elements that share one entry, of which there are `width`
    run       the entries that have the same target, which lie together once they are sorted
    base      the tensor that sums are added to
    like      a tensor that gives a `prepare` only its device and dtype
"""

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
