"""Mixture-of-experts routing: choose experts, sort the choices, and move tokens there and back."""

from .._formats import Plan
from . import _stored as _stored  # It registers operators.
from ._experts import experts_forward, use_in
from ._move import combine, dispatch
from ._plan import align_block_size, plan
from ._route import route

__all__ = [
    "Plan",
    "align_block_size",
    "combine",
    "dispatch",
    "experts_forward",
    "plan",
    "route",
    "use_in",
]
