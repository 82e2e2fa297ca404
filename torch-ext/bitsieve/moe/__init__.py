"""Mixture-of-experts routing: choose experts, sort the choices, and move tokens there and back."""

from .._formats import Plan
from ._experts import experts_forward
from ._move import combine, dispatch
from ._plan import align_block_size, plan
from ._route import route
from ._use_in import use_in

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
