"""Selection by rank."""

from .top_k import prepare_top_k

__all__ = ["prepare_top_k"]
