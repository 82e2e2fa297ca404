"""Selection by index."""

from .add import index_add, index_add_, scatter_add, scatter_add_
from .index import Index
from .select import gather, index_select

__all__ = [
    "Index",
    "gather",
    "index_add",
    "index_add_",
    "index_select",
    "scatter_add",
    "scatter_add_",
]
