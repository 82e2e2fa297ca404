"""The one cache: the paths that calls have taken so far.

A path is a `run`, and the conditions under which `prepare` would have returned it: first the call's
kind, then all that was asked of its sizes. Where a call fails a condition, another path forks off,
which tests only what is left.
"""

from __future__ import annotations

from collections.abc import Hashable
from typing import Any

from .._symbolic import Trace
from .runs import Run

MAX_PATHS = 4096
# An option with ever new values, such as an `alpha` on a schedule, must not grow an endless chain.
MAX_FORKS_PASSED = 64


class Path:
    """Serves every call that meets its conditions. It holds no tensor.

    Attributes:
        measure: `measure(tensors, options)` gives `run` its sizes, or else the step that failed.
        forks: the paths that go on from a failed step, by its number.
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
    """Programs need far fewer paths, and all can be made again, so a full cache starts afresh."""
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
