"""Mixture-of-experts routing: choosing, sorting and moving."""

from .blocks import prepare_align_block_size
from .few import prepare_sort_tokens
from .move import prepare_combine, prepare_dispatch, prepare_dots
from .plan import prepare_plan
from .route import prepare_route, prepare_route_gradient

__all__ = [
    "prepare_align_block_size",
    "prepare_combine",
    "prepare_dispatch",
    "prepare_dots",
    "prepare_plan",
    "prepare_route",
    "prepare_route_gradient",
    "prepare_sort_tokens",
]
