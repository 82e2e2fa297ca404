"""Mixture of experts: choose experts, sort the choices, and move tokens there and back.

Each of T tokens chooses k of E experts. Slot `t * k + j` is token t's j-th choice, and a row is a
position in the buffer that is sorted by expert. `route`, `plan`, `dispatch` and `combine` are the
four steps. `experts_forward` runs a whole layer, and `use_in` puts that in a transformers model.
"""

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
