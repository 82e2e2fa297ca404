"""A count's way to the host: the kernel writes it to pinned memory, which saves a copy."""

from __future__ import annotations

import ctypes
from collections import defaultdict, deque
from typing import Any

import torch
from torch import Tensor

from .._internals import assert_in_graph

_EMPTY = -1
# About 20 µs while holding the GIL, and then a millisecond without. After that the stream's own
# wait takes over, and reports any fault.
_QUICK_POLLS, _POLLS = range(300), range(3000)
# Calls that do not wait can be any number ahead of the GPU, so they make no more than this many.
_MOST_FOR_TICKETS = 32


class Mailbox:
    """Serves one launch at a time. If the call is interrupted, it is never used again."""

    def __init__(self, device: int) -> None:
        self._device = device
        with torch.inference_mode(False):
            self.count = torch.full((), _EMPTY, device="cpu", pin_memory=device >= 0)
            # Where a launch's programs add up their counts. The last of them zeroes it again.
            self.tally = torch.zeros((), dtype=torch.int64, device=device if device >= 0 else "cpu")
        self._cell = ctypes.c_int64.from_address(self.count.data_ptr())
        _all.append(self)

    def is_empty(self) -> bool:
        return self._cell.value == _EMPTY

    def read(self) -> int:
        """Wait for the count, which arrives before its kernel ends."""
        cell = self._cell
        # Whoever hunts for waits must find this one.
        if self._device < 0 or not torch.cuda.get_sync_debug_mode():
            for _ in _QUICK_POLLS:
                if (count := cell.value) != _EMPTY:
                    return count
            if any(self.count.item() != _EMPTY for _ in _POLLS):
                return cell.value
        torch.accelerator.current_stream(self._device).synchronize()
        if cell.value == _EMPTY:  # the launch is on another stream
            torch.accelerator.synchronize(self._device)
        return cell.value

    def collect(self) -> int:
        """Read the count, and give the mailbox back."""
        count = self.read()
        _returned[self._device].appendleft(self)
        return count


class Ticket:
    """Holds a mailbox for a count that may be asked for later, or never."""

    def __init__(self, mailbox: Mailbox) -> None:
        self.mailbox, self._give_back = mailbox, _returned[mailbox._device].append

    def __del__(self) -> None:
        self._give_back(self.mailbox)

    def __reduce__(self) -> tuple[Any, ...]:
        return type(None), ()  # a copy of its holder reads the count from the device


_returned: defaultdict[int, deque[Mailbox]] = defaultdict(deque)
_all: list[Mailbox] = []  # an abandoned mailbox may still be written to, so none is ever freed


def borrow(device: int) -> Mailbox:
    return _reuse(device) or Mailbox(device)


def borrow_for_ticket(device: int) -> Mailbox | None:
    if device >= 0 and torch.cuda.is_current_stream_capturing():  # each replay would write to it
        return None
    return _reuse(device) or (Mailbox(device) if len(_all) < _MOST_FOR_TICKETS else None)


def _reuse(device: int) -> Mailbox | None:
    queue = _returned[device]
    try:
        mailbox = queue.popleft()
    except IndexError:
        return None
    if mailbox._cell.value == _EMPTY:  # returned unread, and its launch is still to come
        queue.append(mailbox)
        return None
    mailbox._cell.value = _EMPTY
    return mailbox


def fetch(count: Tensor, ticket: Ticket | None = None) -> int:
    """Wait for a count that is on the device, and that the ticket's mailbox gets too."""
    if not torch.compiler.is_compiling() and ticket is not None:
        return ticket.mailbox.read()
    fetched: Any = count.item()
    assert_in_graph(fetched >= 0)  # lets torch.compile use it as a size
    return fetched
