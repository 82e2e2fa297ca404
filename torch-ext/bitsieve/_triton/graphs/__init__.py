"""Sorting a graph's edges, and moving data along them with no row for each edge."""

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
