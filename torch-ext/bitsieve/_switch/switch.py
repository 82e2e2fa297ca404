"""Turning the switch on and off, and counting its calls."""

from __future__ import annotations

from collections.abc import Iterable

import torch

from .._runtime.devices import HAS_TRITON, INTERPRETED, NO_TRITON
from .._runtime.override import Override
from .table import TABLE

Counts = dict[str, tuple[int, int]]


def accelerate(ops: Iterable[str] | None = None, *, always: bool = False) -> Switch:
    """Run torch's own indexing of GPU tensors on these kernels, until the result is closed.

    It holds in every thread and in backward passes. A call that torch does as fast, or that is not
    covered, is handed back to torch and counted.

    Args:
        ops: which of "masked_select", "masked_scatter", "nonzero", "gather", "index_select",
            "index_add", "scatter_add", "index" and "index_put" to cover. None is all.
        always: take every call that is covered, even where torch is faster. It is for tests.
    """
    names = list(TABLE if ops is None else [ops] if isinstance(ops, str) else ops)
    if unknown := [name for name in names if not (isinstance(name, str) and name in TABLE)]:
        raise ValueError(f"ops must be among {', '.join(TABLE)}, got {unknown[0]!r}")
    if not torch.cuda.device_count():  # unlike is_available, it leaves the process free to fork
        return Switch(names if INTERPRETED else [], "CPU", always)
    if not HAS_TRITON:
        raise ImportError(NO_TRITON)
    return Switch(names, "CUDA", always)


class Switch:
    """Of the open switches that cover an operator, the newest decides, and all count."""

    def __init__(self, names: list[str], backend: str, always: bool) -> None:
        rows = [(name, row) for name in TABLE if name in names for row in TABLE[name]]
        self._overrides = [(name, Override.of(row.operator, backend)) for name, row in rows]
        self._attempts = [row.attempt(always) for _, row in rows]
        self._at_start = self._totals()
        self._at_close: Counts | None = None
        for (_, override), attempt in zip(self._overrides, self._attempts):
            override.add(attempt)

    @property
    def calls(self) -> Counts:
        """`(taken, handed_back)`, for each operator that was called while this was open."""
        calls = {}
        for name, (taken, handed_back) in (self._at_close or self._totals()).items():
            if (taken, handed_back) != (start := self._at_start[name]):
                calls[name] = taken - start[0], handed_back - start[1]
        return calls

    def close(self) -> None:
        """Closing it again does nothing."""
        attempts, self._attempts = self._attempts, []
        for (_, override), attempt in zip(self._overrides, attempts):
            override.remove(attempt)
        self._at_close = self._at_close or self._totals()

    def __enter__(self) -> Switch:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()

    def __repr__(self) -> str:
        rows = {"operator": ("taken", "handed back"), **self.calls}
        return "\n".join(
            f"{name:<14} {taken:>8} {back:>12}" for name, (taken, back) in rows.items()
        )

    def _totals(self) -> Counts:
        totals: Counts = {}
        for name, override in self._overrides:
            taken, handed_back = totals.get(name, (0, 0))
            totals[name] = taken + override.taken, handed_back + override.handed_back
        return totals
