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
    """A mask, an index or a list of edges that has been read once, for many later calls.

    What was read is held in a form: an object that either the kernels or the reference work with,
    depending on the device. Every form has the `_tensors` and the `_source_on` of a `Movable`.
    """

    # Saved files hold the form under this key. They also name its class and its attributes.
    _stored_as: ClassVar[str]
    _kernels_form: ClassVar[type]
    _reference_form: ClassVar[type]

    def __init__(self, form: Any) -> None:
        self._form, self._device, self._suits_device = form, form._tensors()[0].device, True
        self._copies: PerStream[Any] = PerStream()

    @classmethod
    def _around(cls: type[Self], form: Any) -> Self:
        """Wrap an existing form, without calling the subclass's constructor."""
        selector = object.__new__(cls)
        Selector.__init__(selector, form)
        return selector

    def __getstate__(self) -> dict[str, Any]:
        return {self._stored_as: self._form}

    def __setstate__(self, state: dict[str, Any]) -> None:
        """Note whether the form suits its device, since `map_location` may have moved it.

        Its data may not be loaded yet, so an unsuitable form is converted only when it is used.
        """
        self._form, self._copies = state[self._stored_as], PerStream()
        held = self._form._tensors()[0]
        unsuited = self._reference_form if runs_kernels(held) else self._kernels_form
        self._device, self._suits_device = held.device, not isinstance(self._form, unsuited)

    def _tensors(self) -> tuple[Tensor, ...]:
        return self._form._tensors()

    def _source_on(self, device: torch.device) -> tuple[Any, ...]:
        return self._form._source_on(device)

    def _at_home(self) -> Any:
        """Return a form that works on the selector's own device."""
        return self._form if self._suits_device else self._copy_on(self._device)

    def _copy_on(self, device: torch.device) -> Any:
        """Return a form for `device`, which is made on first use and then kept."""

        def read_again() -> Any:
            return type(self)(*self._form._source_on(device))._form

        return self._copies.get(device, read_again)
