"""An operator's result, written over its first tensor."""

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
    """As `operator.bind`, given the launcher that writes in place. `run` returns its first tensor.

    Tracers see the operator and a copy, so that no registered operator changes an argument. The
    operator's `keep` must not save the first tensor.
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
        # This comes first, so that nothing is written to a tensor that autograd refuses.
        record(sizes, x, *others)
        with torch.no_grad():
            return write(sizes, x, *others)

    return run_recorded if track is RECORDED else run
