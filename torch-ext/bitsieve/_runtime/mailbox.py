"""A count's way to the host: the kernel writes it to pinned memory, which saves a copy."""

from __future__ import annotations

import ctypes
from collections import defaultdict

import torch
from torch import Tensor

_EMPTY = -1
# About a millisecond. After that the stream's own wait takes over, and reports any fault.
_POLLS = 3000


class Mailbox:
    """Serves one call at a time. If that call is interrupted, it is never used again."""

    def __init__(self, device: int) -> None:
        self._device = device
        self.count = torch.full((), _EMPTY, device="cpu", pin_memory=device >= 0)
        self._cell = ctypes.c_int64.from_address(self.count.data_ptr())
        # Where a launch's programs add up their counts. The last of them zeroes it again.
        self.tally = torch.zeros((), dtype=torch.int64, device=device if device >= 0 else "cpu")
        _all.append(self)

    def collect(self) -> int:
        """Wait for the count, which arrives before its kernel ends, and give the mailbox back."""
        if self._device >= 0 and not self._arrives_soon():
            torch.accelerator.current_stream(self._device).synchronize()
        count, self._cell.value = self._cell.value, _EMPTY
        _idle[self._device].append(self)
        return count

    def _arrives_soon(self) -> bool:
        if torch._C._cuda_get_sync_debug_mode():  # whoever hunts for waits must find this one
            return False
        read = self.count.item  # unlike the cell, this lets other threads run
        return any(read() != _EMPTY for _ in range(_POLLS))


_idle: defaultdict[int, list[Mailbox]] = defaultdict(list)
_all: list[Mailbox] = []  # an abandoned mailbox may still be written to, so none is ever freed


def mailbox_for(x: Tensor) -> Mailbox:
    device = x.get_device()
    try:
        return _idle[device].pop()
    except IndexError:
        with torch.inference_mode(False):
            return Mailbox(device)
