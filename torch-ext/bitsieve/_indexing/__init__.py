"""Selection by index."""

from .functions import gather

__all__ = ["gather"]
