"""Selection by mask: the mask's ranked bits, and the copies that read them."""

from . import small
from .indices import prepare_indices
from .put import prepare_put
from .ranked import prepare_rank, prepare_rank_and_post, prepare_rank_and_wait
from .take import prepare_take

__all__ = [
    "prepare_indices",
    "prepare_put",
    "prepare_rank",
    "prepare_rank_and_post",
    "prepare_rank_and_wait",
    "prepare_take",
    "small",
]
