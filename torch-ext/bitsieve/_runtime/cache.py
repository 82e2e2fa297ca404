"""The cache of prepared calls, which all functions and operators share.

It holds paths. A path is a `run`, with the conditions under which `prepare` would return that `run`
again: first those on the call's kind (see `kinds.py`), then each comparison that `prepare` made on
its sizes. The paths form a tree. A call that fails a condition goes on to the path that forks off
at that condition, which skips the tests that the call has already passed.
"""

from __future__ import annotations

from collections.abc import Hashable
from typing import Any

from .._symbolic import Trace
from .runs import Run

MAX_PATHS = 4096
# An option that differs on every call, such as an `alpha` on a schedule, adds a fork each time. A
# call that has passed this many forks is not cached, so that the chain stays short.
MAX_FORKS_PASSED = 64


class Path:
    """A `run` that serves every call that meets its conditions. It holds no tensor.

    Attributes:
        measure: `measure(tensors, options)` returns the `sizes` for `run`, or the number of the
            first step whose condition fails.
        forks: the path to try next, by the number of the step that failed.
        forks_passed: how many paths a call tries before this one.
    """

    __slots__ = ("device", "forks", "forks_passed", "measure", "run", "steps")

    def __init__(
        self, run: Run[..., Any], device: int, trace: Trace, parent: Path | None, fork: int
    ) -> None:
        self.run, self.device, self.steps = run, device, trace.steps
        self.forks: dict[int, Path] = {}
        self.forks_passed: int = parent.forks_passed + 1 if parent else 0
        shared = fork if parent and parent.steps[:fork] == self.steps[:fork] else 0
        self.measure = trace.compile("tensors, options", first_step=shared)


# Threads need no lock: at worst two make the same path, and one is dropped.
_first_paths: dict[Hashable, Path] = {}
_paths_made = 0

recall = _first_paths.get


def remember(path: Path, key: Hashable, parent: Path | None, fork: int) -> None:
    """Store a path as the first for `key`, or as the fork of `parent` at step number `fork`.

    A full cache is emptied. Programs need far fewer paths, and any path can be prepared again.
    """
    global _paths_made
    if _paths_made >= MAX_PATHS:
        clear()
    _paths_made += 1
    if parent:
        parent.forks[fork] = path
    else:
        _first_paths[key] = path


def clear() -> None:
    global _paths_made
    _first_paths.clear()
    _paths_made = 0
