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
    """Run torch's own indexing of GPU tensors on bitsieve's kernels, until the result is closed.

    The switch is on as soon as this returns, in every thread and in backward passes. Use it in a
    `with` block, or call its `close()`. As `@accelerate()` on a function, it is on only while that
    function runs.

        with bitsieve.accelerate() as switch:
            loss = model(batch)
            loss.backward()
        print(switch)

    A call that torch does about as fast, or that the kernels do not support, is handed back to
    torch, which adds 3 to 20 µs. Results have torch's values, shapes, strides and dtypes, but a sum
    may round differently, a zero may have the other sign, and `topk` may differ where torch leaves
    the order open. Code under `torch.compile` needs `bitsieve.backend` instead. Open and close a
    switch only while no other thread is starting one of the covered calls.

    Args:
        ops: the operators to cover, as one name or several: "masked_select", "masked_scatter",
            "nonzero", "gather", "index_select", "index_add", "scatter_add", "scatter_reduce",
            "index" (`x[mask]` and `x[ids]`), "index_put" (`x[mask] = rows`, and the gradients of
            "index") and "topk". None covers all of them.
        always: take every call that the kernels support, even where torch is faster. It is for
            tests.

    Returns:
        A `Switch` that is on. Its `calls` counts what was taken and what was handed back. With no
        GPU it does nothing, except in Triton's interpreter, where it takes CPU tensors.

    Raises:
        ValueError: `ops` has an unknown name.
        ImportError: there is a GPU, but Triton is not installed.
    """
    if callable(ops):
        raise TypeError("ops must be names, got a function: to decorate it, write @accelerate()")
    if ops is None:
        ops = TABLE
    names = [ops] if isinstance(ops, str) else list(ops)
    if unknown := [name for name in names if not (isinstance(name, str) and name in TABLE)]:
        raise ValueError(f"ops must be among {', '.join(TABLE)}, got {unknown[0]!r}")
    if not torch.cuda.device_count():  # Unlike `is_available`, this still allows a fork.
        return Switch(names if INTERPRETED else [], "CPU", always)
    if not HAS_TRITON:
        raise ImportError(NO_TRITON)
    return Switch(names, "CUDA", always)


class Switch:
    """What `bitsieve.accelerate()` returns. Get one from there, and do not construct it yourself.

    While it is on, torch's own indexing of GPU tensors runs on bitsieve's kernels where they are
    faster. It is on from the start, and there are three ways to use it:

        with bitsieve.accelerate() as switch:  # on until the block ends
            ...

        switch = bitsieve.accelerate()  # on until it is closed
        switch.close()

        @bitsieve.accelerate()  # on only while the function runs
        def step(batch): ...

    `switch.calls` counts each operator's calls that were taken, and those that were handed back to
    torch. `print(switch)` shows the same as a table. Both still work after it is closed.

    Several switches can be on at once, and be closed in any order. Of those that cover an operator,
    the newest decides whether to take a call, and all of them count it.
    """

    def __init__(self, names: list[str], backend: str, always: bool) -> None:
        """Turn a new switch on. Only `accelerate` calls this, after checking its arguments.

        Args:
            names: the operators to cover, by the names that `accelerate` takes in `ops`.
            backend: the dispatch key whose kernels are replaced: "CUDA", or "CPU" with no GPU.
            always: take every call that the kernels support, even where torch is faster.
        """
        rows = [(name, row) for name in TABLE if name in names for row in TABLE[name]]
        builds = Builds()
        self._overrides = [(name, Override.of(row.operator, backend)) for name, row in rows]
        self._attempts = [attempt(row, always, builds) for _, row in rows]
        self._lock, self._holders, self._is_closed = threading.RLock(), 0, False
        # All switches share the overrides' counters. Subtracting those each time that this one
        # turns on, and adding them each time that it turns off, leaves the calls in between.
        self._balance: Counter[tuple[str, bool]] = Counter()
        self._hold()

    @property
    def calls(self) -> dict[str, tuple[int, int]]:
        """A dict from an operator's name to `(taken, handed_back)`, such as `{"index": (3, 1)}`.

        `taken` counts the calls that ran on bitsieve's kernels, and `handed_back` those that torch
        ran. They include every thread's calls while this switch was on, but no call with `out=`. An
        operator that was never called is left out.
        """
        with self._lock:
            counts = self._balance.copy()
            if self._holders:
                counts.update(self._totals())
        calls = {name: (counts[name, True], counts[name, False]) for name, _ in self._overrides}
        return {name: pair for name, pair in calls.items() if any(pair)}

    def close(self) -> None:
        """Turn the switch off. Closing it again does nothing.

        Once no switch is on, torch has its own kernels back. A function that this switch decorates
        still turns it on while it runs.
        """
        with self._lock:
            if not self._is_closed:
                self._is_closed = True
                self._release()

    def __enter__(self) -> Switch:
        """Return the switch, which is on already. Raise a RuntimeError if it has been closed."""
        if self._is_closed:
            raise RuntimeError("this switch is closed: call accelerate() again for a new one")
        return self

    def __exit__(self, *_: object) -> None:
        """Close the switch."""
        self.close()

    def __call__(self, function: Function) -> Function:
        """Close the switch, and return a wrapper of `function` that turns it on for each call.

        A backward pass that starts after the function has returned runs on torch's kernels.

        Args:
            function: a plain function, a generator function or a coroutine function. The switch is
                on during each step of a generator, and until a coroutine ends. An asynchronous
                generator is a TypeError.
        """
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
        """Add a reason to be on: being open, or a running call of a decorated function."""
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
