"""A count's way to the host: the kernel writes it to pinned memory, which saves a copy."""

from __future__ import annotations

from collections import defaultdict

import torch
from torch import Tensor


class Mailbox:
    """Serves one call at a time. If that call is interrupted, it is never used again."""

    def __init__(self, device: int) -> None:
        self._device = device
        self.count = torch.empty((), dtype=torch.int64, device="cpu", pin_memory=device >= 0)
        # Lets the last program of a launch know that it is the last. That program zeroes it again.
        self.finished = torch.zeros((), dtype=torch.int32, device=device if device >= 0 else "cpu")
        _all.append(self)

    def collect(self) -> int:
        """Wait for the current stream, read the count, and give the mailbox back."""
        if self._device >= 0:
            torch.accelerator.current_stream(self._device).synchronize()
        count = int(self.count.item())
        _idle[self._device].append(self)
        return count


_idle: defaultdict[int, list[Mailbox]] = defaultdict(list)
_all: list[Mailbox] = []  # an abandoned mailbox may still be written to, so none is ever freed


def mailbox_for(x: Tensor) -> Mailbox:
    device = x.get_device()
    try:
        return _idle[device].pop()
    except IndexError:
        with torch.inference_mode(False):
            return Mailbox(device)
