"""Mixture of experts: choosing, sorting, moving and multiplying.

Slot `t * k + j` is token t's j-th choice of an expert. A row is a position in the buffer that is
sorted by expert, and a plan's two maps lead from slots to rows and back.
"""

from .blocks import prepare_align_block_size
from .move import prepare_combine, prepare_dispatch, prepare_dispatch_and_dots, prepare_dots
from .outer import prepare_outer
from .plan import prepare_plan
from .route import prepare_route, prepare_route_gradient
from .rows import prepare_gates_and_swiglu, prepare_project_rows, prepare_project_tokens
from .slots import needs_no_plan, prepare_project_slots, prepare_swiglu_slots
from .swiglu import (
    has_range_for_scales,
    prepare_scaled_swiglu_gradient,
    prepare_swiglu,
    prepare_swiglu_gradient,
)

__all__ = [
    "has_range_for_scales",
    "needs_no_plan",
    "prepare_align_block_size",
    "prepare_combine",
    "prepare_dispatch",
    "prepare_dispatch_and_dots",
    "prepare_dots",
    "prepare_gates_and_swiglu",
    "prepare_outer",
    "prepare_plan",
    "prepare_project_rows",
    "prepare_project_slots",
    "prepare_project_tokens",
    "prepare_route",
    "prepare_route_gradient",
    "prepare_scaled_swiglu_gradient",
    "prepare_swiglu",
    "prepare_swiglu_gradient",
    "prepare_swiglu_slots",
]
