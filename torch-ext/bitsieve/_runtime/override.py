"""Replacing one of torch's own kernels in the dispatcher, below autograd, autocast and tracers."""

from __future__ import annotations

import threading
import warnings
from collections import deque
from functools import partial
from typing import Any, Callable, NamedTuple

import torch
from torch import Tensor

from .._internals import OpOverload, hide_from_dynamo, key_set, unregister


class Attempt(NamedTuple):
    """How a switch tries to handle a call. Both functions take the operator's arguments.

    Attributes:
        wanted: a quick test of whether to try. It gets no keyword arguments, and nothing has
            checked the others yet.
        run: returns the result, or None to hand the call back to torch.
    """

    wanted: Callable[..., bool]
    run: Callable[..., Tensor | None]


class Override:
    """Offers each call of one operator to the newest attempt, and counts the outcomes.

    With no attempts, torch's own kernel is back in place. All loaded copies of the package share
    one override, whatever their versions, so its public names must not change.
    """

    def __init__(self, operator: OpOverload, backend: str) -> None:
        self.taken = self.handed_back = 0
        self._operator, self._backend = operator, backend
        self._attempts: list[Attempt] = []
        self._lock = threading.RLock()
        # Unregistering a kernel frees it, even while another thread waits inside it for the GIL. So
        # the recent ones are kept alive here.
        self._recent_kernels: deque[Any] = deque(maxlen=256)

    @staticmethod
    def of(operator: OpOverload, backend: str) -> Override:
        """Return the shared override, which is stored on torch's operator object."""
        return vars(operator).setdefault(f"bitsieve_{backend}", Override(operator, backend))

    def add(self, attempt: Attempt) -> None:
        with self._lock:
            self._newest = attempt
            if not self._attempts:
                self._library = self._register()
            self._attempts.append(attempt)

    def remove(self, attempt: Attempt) -> None:
        with self._lock:
            self._attempts.remove(attempt)
            if self._attempts:
                self._newest = self._attempts[-1]
            else:
                unregister(self._library)

    def _register(self) -> torch.library.Library:
        original = torch.library.get_kernel(self._operator, self._backend)
        # Fixed dispatch keys are cheaper than having the dispatcher pass each call's keys.
        hand_back = partial(original.call_boxed, key_set(self._backend))

        def kernel(*arguments: Any, **keywords: Any) -> Any:
            wanted, run = self._newest
            if wanted(*arguments) and (result := run(*arguments, **keywords)) is not None:
                self.taken += 1
                return result
            self.handed_back += 1
            return hand_back(*arguments, **keywords)

        hide_from_dynamo(kernel.__code__)  # Dynamo would compile it after a graph break.
        library = torch.library.Library("aten", "IMPL")
        with warnings.catch_warnings():
            warnings.filterwarnings("ignore", "(?s).*Overriding a previously registered kernel")
            library.impl(self._operator, kernel, self._backend, allow_override=True)
        self._recent_kernels.append(torch.library.get_kernel(self._operator, self._backend))
        return library
