"""Getting a count from a kernel to the host, without a copy from the device.

A mailbox is a cell of pinned memory. The kernel writes the count there, and the host polls it. A
ticket reserves the mailbox for whoever may still ask for that count.
"""

from __future__ import annotations

import ctypes
from collections import defaultdict, deque
from typing import Any, Callable

import torch
from torch import Tensor

from .._internals import assert_in_graph
from .._symbolic import Sizes
from .streams import lasting

_EMPTY = -1
# The host polls for about 20 µs while holding the GIL, and then for a millisecond without it. After
# that it synchronizes the stream, which also reports any fault.
_QUICK_POLLS, _POLLS = range(300), range(3000)
# Calls that do not wait can run far ahead of the GPU, and each holds a mailbox. So they get no new
# one once this many exist.
_MOST_UNAWAITED = 32


class Mailbox:
    """Serves one launch at a time, and is free once its ticket is dropped and its count has come.

    Attributes:
        count: the cell of pinned memory.
        tally: a cell on the device where a launch's programs add up their counts. The last program
            zeroes it again.
    """

    def __init__(self, device: int) -> None:
        home = torch.device("cuda", device) if device >= 0 else torch.device("cpu")

        def allocate() -> tuple[Tensor, Tensor]:
            count = torch.full((), _EMPTY, device="cpu", pin_memory=device >= 0)
            return count, torch.zeros((), dtype=torch.int64, device=home)

        self._device, self._queue = device, _returned[device]
        self.count, self.tally = lasting(home, allocate)
        self._cell = ctypes.c_int64.from_address(self.count.data_ptr())
        _all.append(self)

    def post(self, launch: Callable[..., None], sizes: Sizes, *tensors: Tensor | None) -> Ticket:
        """Call `launch` with `count` and `tally` after these tensors, and return the ticket."""
        ticket = Ticket(self)
        try:
            launch(sizes, *tensors, self.count, self.tally)
        except BaseException:
            self._cancel()
            raise
        return ticket

    def read(self) -> int:
        """Wait for the count, which arrives before its kernel ends."""
        cell = self._cell
        # torch's sync debug mode cannot see polling, so under it this waits on the stream.
        if self._device < 0 or not torch.cuda.get_sync_debug_mode():
            for _ in _QUICK_POLLS:
                if (count := cell.value) != _EMPTY:
                    return count
            if any(self.count.item() != _EMPTY for _ in _POLLS):
                return cell.value
        torch.accelerator.current_stream(self._device).synchronize()
        if cell.value == _EMPTY:  # The launch is on another stream.
            torch.accelerator.synchronize(self._device)
        return cell.value

    def give_back(self) -> None:
        """Queue it for reuse. If its count is still to come, it goes behind the free mailboxes."""
        if self._cell.value == _EMPTY:
            self._queue.append(self)
        else:
            self._queue.appendleft(self)

    def _cancel(self) -> None:
        """An interrupted launch may or may not have started, so wait until it cannot write."""
        self.tally.zero_().item()
        self._cell.value = 0


class Ticket:
    """Holds a mailbox for a count that may be asked for at once, later, or never."""

    __slots__ = ("mailbox",)

    def __init__(self, mailbox: Mailbox) -> None:
        self.mailbox = mailbox

    def read(self) -> int:
        return self.mailbox.read()

    def __del__(self) -> None:
        self.mailbox.give_back()

    def __reduce__(self) -> tuple[Any, ...]:
        return type(None), ()  # A copy of its holder reads the count from the device.


_returned: defaultdict[int, deque[Mailbox]] = defaultdict(deque)
_all: list[Mailbox] = []


def borrow(device: int) -> Mailbox:
    """Return a free mailbox, or a new one, for a call that waits for its count at once."""
    return _reuse(device) or Mailbox(device)


def borrow_unless_scarce(device: int) -> Mailbox | None:
    """Return a mailbox for a call that does not wait for its count, or None if it gets none."""
    # Each replay of a CUDA graph would write to the mailbox, whoever holds it by then.
    if device >= 0 and torch.cuda.is_current_stream_capturing():
        return None
    return _reuse(device) or (Mailbox(device) if len(_all) < _MOST_UNAWAITED else None)


def _reuse(device: int) -> Mailbox | None:
    queue = _returned[device]
    try:
        mailbox = queue.popleft()
    except IndexError:
        return None
    if mailbox._cell.value == _EMPTY:  # It came back unread, and its count is still to come.
        queue.append(mailbox)
        return None
    mailbox._cell.value = _EMPTY
    return mailbox


def fetch(count: Tensor, ticket: Ticket | None = None) -> int:
    """Wait for a count. It comes from the ticket's mailbox if possible, and else from `count`."""
    if not torch.compiler.is_compiling() and ticket is not None:
        return ticket.read()
    fetched: Any = count.item()
    assert_in_graph(fetched >= 0)  # This lets torch.compile use it as a size.
    return fetched
