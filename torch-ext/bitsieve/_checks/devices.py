"""torch's rules for `to` and `record_stream`, for the objects that hold tensors."""

from __future__ import annotations

from typing import Any, TypeVar

import torch
from torch import Tensor

Self = TypeVar("Self", bound="Movable")


class Movable:
    """Gives a selection or an index the two methods, from what it holds and was read from."""

    def to(self: Self, device: torch.device | str | int) -> Self:
        """Return the same on `device`. As with a tensor, that is itself if it is there already."""
        if not isinstance(device, (torch.device, str, int)):
            raise TypeError(
                f"device must be a torch.device, str or int, got {type(device).__name__}"
            )
        # A GPU without a number is the current one.
        if self._tensors()[0].device == torch.empty(0, device=device).device:
            return self
        return type(self)(*self._source_on(torch.device(device)))

    def record_stream(self, stream: torch.cuda.Stream) -> None:
        """As `Tensor.record_stream`: keep its memory until the work queued on `stream` is done."""
        for x in self._tensors():
            if x.is_cuda:  # A CPU tensor belongs to no stream.
                x.record_stream(stream)

    def _tensors(self) -> tuple[Tensor, ...]:
        """All that it holds."""
        raise NotImplementedError

    def _source_on(self, device: torch.device) -> tuple[Any, ...]:
        """The arguments that it was read from, on that device."""
        raise NotImplementedError


def moved(x: Tensor, device: torch.device) -> Tensor:
    """Only a copy to the CPU must be waited for."""
    return x.to(device, non_blocking=device.type != "cpu")
