"""The switch: torch's own indexing operators, run by this package's functions."""

from .switch import accelerate

__all__ = ["accelerate"]
