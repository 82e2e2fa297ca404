"""torch's rules for `to` and `record_stream`, for the objects that hold tensors."""

from __future__ import annotations

from collections.abc import Iterable
from typing import Union

import torch
from torch import Tensor

Device = Union[torch.device, str, int]


def is_on(x: Tensor, device: Device) -> bool:
    """Whether `x.to(device)` is `x`. A GPU without a number is the current one."""
    if not isinstance(device, (torch.device, str, int)):
        raise TypeError(f"device must be a torch.device, str or int, got {type(device).__name__}")
    return x.device == torch.empty(0, device=device).device


def moved(x: Tensor, device: torch.device) -> Tensor:
    """Only a copy to the CPU must be waited for."""
    return x.to(device, non_blocking=device.type != "cpu")


def record_stream(tensors: Iterable[Tensor], stream: torch.cuda.Stream) -> None:
    """A CPU tensor belongs to no stream, so it needs nothing."""
    for x in tensors:
        if x.is_cuda:
            x.record_stream(stream)
