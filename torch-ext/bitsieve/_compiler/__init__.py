"""The backend for `torch.compile`: Inductor, after a pass that puts our operators in its graphs."""

from .backend import backend

__all__ = ["backend"]
