"""What `Selection`, `Index` and `Edges` share: moving between devices, streams and files."""

from __future__ import annotations

from typing import Any, ClassVar, TypeVar

import torch
from torch import Tensor

from .._checks.devices import Movable
from .devices import runs_kernels
from .streams import PerStream

Self = TypeVar("Self", bound="Selector")


class Selector(Movable):
    """Holds what it has read in the form that its device works with: a kernel's or a reference's.

    Every form has the `_tensors` and the `_source_on` of a `Movable`.
    """

    # Files store this name for the form, and the names of its class and of its attributes.
    _stored_as: ClassVar[str]
    _kernels_form: ClassVar[type]
    _reference_form: ClassVar[type]

    def __init__(self, form: Any) -> None:
        self._form, self._device, self._suits_device = form, form._tensors()[0].device, True
        self._copies: PerStream[Any] = PerStream()

    @classmethod
    def _around(cls: type[Self], form: Any) -> Self:
        """For a form that the class's own constructor did not make."""
        selector = object.__new__(cls)
        Selector.__init__(selector, form)
        return selector

    def __getstate__(self) -> dict[str, Any]:
        return {self._stored_as: self._form}

    def __setstate__(self, state: dict[str, Any]) -> None:
        """`map_location` may have moved the form. Its data may not be loaded yet, so it stays."""
        self._form, self._copies = state[self._stored_as], PerStream()
        held = self._form._tensors()[0]
        unsuited = self._reference_form if runs_kernels(held) else self._kernels_form
        self._device, self._suits_device = held.device, not isinstance(self._form, unsuited)

    def _tensors(self) -> tuple[Tensor, ...]:
        return self._form._tensors()

    def _source_on(self, device: torch.device) -> tuple[Any, ...]:
        return self._form._source_on(device)

    def _at_home(self) -> Any:
        return self._form if self._suits_device else self._copy_on(self._device)

    def _copy_on(self, device: torch.device) -> Any:
        def read_again() -> Any:
            return type(self)(*self._form._source_on(device))._form

        return self._copies.get(device, read_again)
