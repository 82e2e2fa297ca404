"""The kernels of `Edges`, which sort a graph's edges and move data along them.

None stores a row for each edge. They build on the sort and the folds of `indexing/`, and use its
words: an edge is an entry, and its receiver is its target.
"""

from .aggregate import prepare_aggregate
from .dot import prepare_dot
from .ends import prepare_keep_edges, prepare_sort_edges
from .ties import prepare_ties

__all__ = [
    "prepare_aggregate",
    "prepare_dot",
    "prepare_keep_edges",
    "prepare_sort_edges",
    "prepare_ties",
]
