"""The ways from a call to its kernels, and which one its tensors and torch's modes allow."""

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
    """A family never looks at its track: it only hands it on to `bind`."""

    DIRECT = "straight to the launches"
    RECORDED = "the same, inside a node of autograd's graph"
    DISPATCHED = "through torch's dispatcher, where tracers and transforms see each operator"


DIRECT, RECORDED, DISPATCHED = Track

Bind = TypeVar("Bind", bound=Callable[..., Any])

ORDINARY_TYPES = frozenset({Tensor, torch.nn.Parameter})
# With any other key a tensor is more than its memory: conjugated, batched, all zero, meta...
_ORDINARY_NAMES = ("CPU", "CUDA", "ADInplaceOrView", "AutogradCPU", "AutocastCPU", "AutocastCUDA")
_ORDINARY_KEYS = reduce(or_, map(key_bits, _ORDINARY_NAMES))


def eager_track(tensors: Sequence[Any]) -> Track:
    """The shortest track outside Dynamo and forward mode."""
    if is_observed():
        return DISPATCHED
    for x in tensors:
        if type(x) not in ORDINARY_TYPES or key_bits(x) & ~_ORDINARY_KEYS:
            return DISPATCHED
    is_recorded = torch.is_grad_enabled() and any(x.requires_grad for x in tensors)
    return RECORDED if is_recorded else DIRECT


def shortcut(prepare: Callable[..., Any], *, loses_gradients: bool) -> Callable[[Bind], Bind]:
    """Decorate a way to bind operators with a launcher that gives the same result sooner.

    The launcher serves calls that no tracer needs to see, unless it returns None.
    """

    def decorate(bind: Bind) -> Any:
        def choose(track: Track, *arguments: Any) -> Any:
            if track is DIRECT or (track is RECORDED and not loses_gradients):
                return prepare(*arguments) or bind(track, *arguments)
            return bind(track, *arguments)

        return choose

    return decorate
