"""Selection by mask: the mask's ranked bits, and the copies that read them."""

from . import small
from .counts import prepare_counts, prepare_offsets
from .indices import prepare_indices
from .put import prepare_put, prepare_put_in_place
from .rank import prepare_rank, prepare_rank_and_post, prepare_rank_and_wait
from .take import prepare_take

__all__ = [
    "prepare_counts",
    "prepare_indices",
    "prepare_offsets",
    "prepare_put",
    "prepare_put_in_place",
    "prepare_rank",
    "prepare_rank_and_post",
    "prepare_rank_and_wait",
    "prepare_take",
    "small",
]
