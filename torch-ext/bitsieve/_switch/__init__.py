"""The switch: torch's own indexing operators, run by this package's functions."""

from .switch import Switch, accelerate

__all__ = ["Switch", "accelerate"]
