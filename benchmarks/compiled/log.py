"""Reading what the backend's pass has replaced."""

from __future__ import annotations

import logging
from collections import Counter
from logging.handlers import BufferingHandler


class Log(BufferingHandler):
    def __init__(self) -> None:
        super().__init__(capacity=10_000)
        logging.getLogger("bitsieve").addHandler(self)
        logging.getLogger("bitsieve").setLevel(logging.INFO)

    def replaced(self) -> dict[str, int]:
        """How often each way was put in since the last time this was asked."""
        ways = Counter(record.getMessage().rpartition(" by ")[2] for record in self.buffer)
        self.flush()
        return dict(ways)
