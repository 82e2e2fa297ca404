"""A count's way to the host: the kernel writes it to pinned memory, which saves a copy."""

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
# About 20 µs while holding the GIL, and then a millisecond without. After that the stream's own
# wait takes over, and reports any fault.
_QUICK_POLLS, _POLLS = range(300), range(3000)
# Calls that do not wait can be any number ahead of the GPU, so they make no more than this many.
_MOST_UNAWAITED = 32


class Mailbox:
    """Serves one launch at a time. It is free again once its ticket is gone and its count has come.

    Attributes:
        count: the cell of pinned memory.
        tally: where a launch's programs add up their counts. The last of them zeroes it again.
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
        """Launch with the cell and the tally after these tensors."""
        ticket = Ticket(self)
        try:
            launch(sizes, *tensors, self.count, self.tally)
        except BaseException:
            self._cancel()
            raise
        return ticket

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

    def give_back(self) -> None:
        """One whose count is still to come goes behind those that are free."""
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
        return type(None), ()  # a copy of its holder reads the count from the device


_returned: defaultdict[int, deque[Mailbox]] = defaultdict(deque)
_all: list[Mailbox] = []


def borrow(device: int) -> Mailbox:
    return _reuse(device) or Mailbox(device)


def borrow_unless_scarce(device: int) -> Mailbox | None:
    """For a call that does not wait for its count."""
    if device >= 0 and torch.cuda.is_current_stream_capturing():  # each replay would write to it
        return None
    return _reuse(device) or (Mailbox(device) if len(_all) < _MOST_UNAWAITED else None)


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
        return ticket.read()
    fetched: Any = count.item()
    assert_in_graph(fetched >= 0)  # lets torch.compile use it as a size
    return fetched
