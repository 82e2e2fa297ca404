"""The methods `to` and `record_stream` of `Selection`, `Index`, `Edges` and their references."""

from __future__ import annotations

from typing import Any, TypeVar

import torch
from torch import Tensor

Self = TypeVar("Self", bound="Movable")


class Movable:
    """A base class that gives `to` and `record_stream` to an object that holds tensors."""

    def to(self: Self, device: torch.device | str | int) -> Self:
        """Return an equivalent object on `device`, or this same object if it is there already.

        On another device the mask is ranked again, or the index or the edges are sorted again. A
        move from a GPU to the CPU waits for the GPU.

        Args:
            device: a `torch.device`, a string such as "cuda:0", or the number of a GPU. Plain
                "cuda" is the current GPU.
        """
        if not isinstance(device, (torch.device, str, int)):
            raise TypeError(
                f"device must be a torch.device, str or int, got {type(device).__name__}"
            )
        # A GPU without a number is the current one.
        if self._tensors()[0].device == torch.empty(0, device=device).device:
            return self
        return type(self)(*self._source_on(torch.device(device)))

    def record_stream(self, stream: torch.cuda.Stream) -> None:
        """Keep this object's memory from being reused until the work queued on `stream` is done.

        This is `Tensor.record_stream` for each tensor that the object holds. Call it if you use the
        object on another stream than the one that made it, and may drop it while that work is
        queued. It does not make either stream wait, and on the CPU it does nothing.

        Args:
            stream: the CUDA stream on which the object is used.
        """
        for x in self._tensors():
            if x.is_cuda:  # A CPU tensor belongs to no stream.
                x.record_stream(stream)

    def _tensors(self) -> tuple[Tensor, ...]:
        """Every tensor that the object holds."""
        raise NotImplementedError

    def _source_on(self, device: torch.device) -> tuple[Any, ...]:
        """The constructor's arguments for an equivalent object, on `device`."""
        raise NotImplementedError


def moved(x: Tensor, device: torch.device) -> Tensor:
    """Return `x` on `device`. It waits only for a copy to the CPU, which the host may read next."""
    return x.to(device, non_blocking=device.type != "cpu")
