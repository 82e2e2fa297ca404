"""Mixture of experts: choosing, sorting, moving and, for inference, multiplying."""

from .blocks import prepare_align_block_size
from .move import prepare_combine, prepare_dispatch, prepare_dispatch_and_dots, prepare_dots
from .plan import prepare_plan
from .product import loses_to_grouped_mm, needs_no_plan, prepare_project_rows, prepare_project_slots
from .route import prepare_route, prepare_route_gradient
from .swiglu import prepare_swiglu, prepare_swiglu_gradient
from .unused_rows import bind_clear_unused

__all__ = [
    "bind_clear_unused",
    "loses_to_grouped_mm",
    "needs_no_plan",
    "prepare_align_block_size",
    "prepare_combine",
    "prepare_dispatch",
    "prepare_dispatch_and_dots",
    "prepare_dots",
    "prepare_plan",
    "prepare_project_rows",
    "prepare_project_slots",
    "prepare_route",
    "prepare_route_gradient",
    "prepare_swiglu",
    "prepare_swiglu_gradient",
]
