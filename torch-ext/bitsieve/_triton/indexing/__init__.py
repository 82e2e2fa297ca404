"""Gather along a dim, and its transpose."""

from .gather import prepare_gather
from .scatter_add import prepare_scatter_add

__all__ = ["prepare_gather", "prepare_scatter_add"]
