"""Message passing along the edges of a graph."""

from .edges import Edges

__all__ = ["Edges"]
