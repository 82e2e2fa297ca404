"""A count's way to the host: the kernel writes it to pinned memory, which saves a copy."""

from __future__ import annotations

import functools
import threading

import torch
from torch import Tensor


def open_for(x: Tensor) -> Tensor:
    """Return this thread's mailbox. One is enough, since the thread waits for what it posts."""
    return _mailbox(threading.get_ident(), x.is_cuda)


def collect(mailbox: Tensor, x: Tensor) -> int:
    """Wait for the work queued on `x`'s device and the current stream, and read the count."""
    if x.is_cuda:
        torch.accelerator.current_stream(x.get_device()).synchronize()
    return int(mailbox)


@functools.lru_cache(maxsize=256)
def _mailbox(thread: int, pinned: bool) -> Tensor:
    with torch.inference_mode(False):
        return torch.empty((), dtype=torch.int64, device="cpu", pin_memory=pinned)
