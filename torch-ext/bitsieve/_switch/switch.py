"""Turning the switch on and off, and counting its calls."""

from __future__ import annotations

import functools
import inspect
import threading
from collections import Counter
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from typing import Any, Callable, TypeVar, cast

import torch

from .._internals import run_within
from .._runtime.devices import HAS_TRITON, INTERPRETED, NO_TRITON
from .._runtime.override import Override
from .attempts import Builds, attempt
from .table import TABLE

Function = TypeVar("Function", bound=Callable[..., Any])


def accelerate(ops: Iterable[str] | None = None, *, always: bool = False) -> Switch:
    """Run torch's own indexing of GPU tensors on these kernels, until the result is closed.

    It holds in every thread and in backward passes. A call that torch does as fast, or that is not
    covered, is handed back to torch and counted. As `@accelerate()` on a function, it is on only
    while that runs.

    Args:
        ops: which of "masked_select", "masked_scatter", "nonzero", "gather", "index_select",
            "index_add", "scatter_add", "scatter_reduce", "index", "index_put" and "topk" to cover.
            None is all.
        always: take every call that is covered, even where torch is faster. It is for tests.
    """
    if callable(ops):
        raise TypeError("ops must be names, got a function: to decorate it, write @accelerate()")
    names = list(TABLE if ops is None else [ops] if isinstance(ops, str) else ops)
    if unknown := [name for name in names if not (isinstance(name, str) and name in TABLE)]:
        raise ValueError(f"ops must be among {', '.join(TABLE)}, got {unknown[0]!r}")
    if not torch.cuda.device_count():  # unlike is_available, it leaves the process free to fork
        return Switch(names if INTERPRETED else [], "CPU", always)
    if not HAS_TRITON:
        raise ImportError(NO_TRITON)
    return Switch(names, "CUDA", always)


class Switch:
    """Of the switches that are on and cover an operator, the newest decides, and all count.

    One is on until it is closed, and after that while a function that it decorates runs.
    """

    def __init__(self, names: list[str], backend: str, always: bool) -> None:
        rows = [(name, row) for name in TABLE if name in names for row in TABLE[name]]
        builds = Builds()
        self._overrides = [(name, Override.of(row.operator, backend)) for name, row in rows]
        self._attempts = [attempt(row, always, builds) for _, row in rows]
        self._lock, self._holders, self._is_closed = threading.RLock(), 0, False
        # The overrides' totals at each turning off, less those at each turning on.
        self._balance: Counter[tuple[str, bool]] = Counter()
        self._hold()

    @property
    def calls(self) -> dict[str, tuple[int, int]]:
        """`(taken, handed_back)`, for each operator that was called while this was on."""
        with self._lock:
            counts = self._balance.copy()
            if self._holders:
                counts.update(self._totals())
        calls = {name: (counts[name, True], counts[name, False]) for name, _ in self._overrides}
        return {name: pair for name, pair in calls.items() if any(pair)}

    def close(self) -> None:
        """Closing it again does nothing."""
        with self._lock:
            if not self._is_closed:
                self._is_closed = True
                self._release()

    def __enter__(self) -> Switch:
        if self._is_closed:
            raise RuntimeError("this switch is closed: call accelerate() again for a new one")
        return self

    def __exit__(self, *_: object) -> None:
        self.close()

    def __call__(self, function: Function) -> Function:
        """Close the switch, and return a function during whose calls it is on."""
        self.close()
        if not callable(function) or inspect.isasyncgenfunction(function):
            raise TypeError(
                f"accelerate() decorates a function, a generator or a coroutine, got {function!r}"
            )
        if not inspect.iscoroutinefunction(function):
            return cast(Function, run_within(self._held, function))

        @functools.wraps(function)
        async def run(*arguments: Any, **keywords: Any) -> Any:
            with self._held():
                return await function(*arguments, **keywords)

        return cast(Function, run)

    def __repr__(self) -> str:
        rows = {"operator": ("taken", "handed back"), **self.calls}
        return "\n".join(
            f"{name:<14} {taken:>8} {back:>12}" for name, (taken, back) in rows.items()
        )

    @contextmanager
    def _held(self) -> Iterator[None]:
        self._hold()
        try:
            yield
        finally:
            self._release()

    def _hold(self) -> None:
        with self._lock:
            self._holders += 1
            if self._holders == 1:
                self._balance.subtract(self._totals())
                for (_, override), ours in zip(self._overrides, self._attempts):
                    override.add(ours)

    def _release(self) -> None:
        with self._lock:
            self._holders -= 1
            if self._holders == 0:
                for (_, override), ours in zip(self._overrides, self._attempts):
                    override.remove(ours)
                self._balance.update(self._totals())

    def _totals(self) -> Counter[tuple[str, bool]]:
        """The calls so far under any switch, by name and by whether they were taken."""
        totals: Counter[tuple[str, bool]] = Counter()
        for name, override in self._overrides:
            totals[name, True] += override.taken
            totals[name, False] += override.handed_back
        return totals
