"""The in-place form of an operator, which writes its result over its first tensor."""

from __future__ import annotations

from typing import Any, Callable

import torch
from torch import Tensor
from torch.autograd.graph import increment_version

from .._symbolic import Sizes
from .operator import Operator
from .runs import Run
from .tracks import DISPATCHED, RECORDED, Track


def bind_in_place(
    operator: Operator[..., ..., Tensor],
    prepare: Callable[..., Run[..., Tensor]],
    track: Track,
    *arguments: Any,
) -> Run[..., Tensor]:
    """Like `operator.bind`, but the `run` writes into its first tensor and returns that tensor.

    `prepare` is the launcher that writes in place. Tracers see the operator followed by a copy, so
    that no registered operator changes an argument. The operator's `keep` must not save the first
    tensor, since that is overwritten.
    """
    x, count = arguments[0], len(operator.schema.tensors)
    if track is DISPATCHED:
        compute = operator.bind(track, *arguments)
        return lambda sizes, x, *others: x.copy_(compute(sizes, x, *others))
    if x.is_inference() and not torch.is_inference_mode_enabled():
        raise RuntimeError("an inference tensor cannot be updated outside inference_mode")
    write = prepare(*arguments)
    record = operator.recorded(lambda sizes, x, *_: x, arguments[count:])

    def run(sizes: Sizes, x: Tensor, *others: Tensor) -> Tensor:
        increment_version(x)
        return write(sizes, x, *others)

    def run_recorded(sizes: Sizes, x: Tensor, *others: Tensor) -> Tensor:
        # Record first, so that nothing has been written if autograd refuses the change.
        record(sizes, x, *others)
        with torch.no_grad():
            return write(sizes, x, *others)

    return run_recorded if track is RECORDED else run
