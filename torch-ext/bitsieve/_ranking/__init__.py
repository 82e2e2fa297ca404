"""Selection by rank."""

from .top_k import topk

__all__ = ["topk"]
