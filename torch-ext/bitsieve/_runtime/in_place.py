"""An operator's result, written over its first tensor."""

from __future__ import annotations

from typing import Any, Callable

import torch
from torch import Tensor
from torch.autograd.graph import increment_version

from .calls import Run
from .operator import Operator
from .routes import DISPATCHED, RECORDED, Route


def bind_in_place(
    operator: Operator, prepare: Callable[..., Run], route: Route, *arguments: Any
) -> Run:
    """As `operator.bind`, given the launcher that writes in place. `run` returns its first tensor.

    Tracers see the operator and a copy, so that no registered operator changes an argument. The
    operator's `keep` must not save the first tensor.
    """
    x, count = arguments[0], len(operator.tensor_names)
    if route is DISPATCHED:
        compute = operator.bind(route, *arguments)
        return lambda x, *others: x.copy_(compute(x, *others))
    if x.is_inference() and not torch.is_inference_mode_enabled():
        raise RuntimeError("an inference tensor cannot be updated outside inference_mode")
    write = prepare(*arguments)
    record = operator.recorded(lambda x, *_: x, arguments[count:])

    def run(x: Tensor, *others: Tensor) -> Tensor:
        increment_version(x)
        return write(x, *others)

    def run_recorded(x: Tensor, *others: Tensor) -> Tensor:
        record(x, *others)  # first, so that nothing is written to a tensor that autograd refuses
        with torch.no_grad():
            return write(x, *others)

    return run_recorded if route is RECORDED else run
