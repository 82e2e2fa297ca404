"""The three tracks by which a call can reach its kernels, and the choice among them."""

from __future__ import annotations

import enum
from collections.abc import Sequence
from functools import reduce
from operator import or_
from typing import Any, Callable, TypeVar

import torch
from torch import Tensor

from .._internals import is_observed, key_bits


class Track(enum.Enum):
    """How a call reaches its kernels. A `prepare` never tests it, and only passes it to `bind`."""

    DIRECT = "straight to the launches"
    RECORDED = "the same, inside a node of autograd's graph"
    DISPATCHED = "through torch's dispatcher, where tracers and transforms see each operator"


DIRECT, RECORDED, DISPATCHED = Track

Bind = TypeVar("Bind", bound=Callable[..., Any])

ORDINARY_TYPES = frozenset({Tensor, torch.nn.Parameter})
# A tensor with any other dispatch key cannot simply be read from memory. It may be conjugated,
# batched, a zero tensor, or on the meta device.
_ORDINARY_NAMES = ("CPU", "CUDA", "ADInplaceOrView", "AutogradCPU", "AutocastCPU", "AutocastCUDA")
_ORDINARY_KEYS = reduce(or_, map(key_bits, _ORDINARY_NAMES))


def eager_track(tensors: Sequence[Any]) -> Track:
    """The fastest track that a call can take. The caller has ruled out Dynamo and forward mode."""
    if is_observed():
        return DISPATCHED
    for x in tensors:
        if type(x) not in ORDINARY_TYPES or key_bits(x) & ~_ORDINARY_KEYS:
            return DISPATCHED
    is_recorded = torch.is_grad_enabled() and any(x.requires_grad for x in tensors)
    return RECORDED if is_recorded else DIRECT


def shortcut(prepare: Callable[..., Any], *, loses_gradients: bool) -> Callable[[Bind], Bind]:
    """Give a function that binds operators a faster alternative with the same result.

    Args:
        prepare: the faster launcher. It takes the decorated function's arguments without the track,
            and may return None to decline. It is never tried on the dispatched track.
        loses_gradients: whether it would lose a gradient, which rules out the recorded track too.
    """

    def decorate(bind: Bind) -> Any:
        def choose(track: Track, *arguments: Any) -> Any:
            if track is DIRECT or (track is RECORDED and not loses_gradients):
                return prepare(*arguments) or bind(track, *arguments)
            return bind(track, *arguments)

        return choose

    return decorate
