"""The one cache: for each kind of call, the paths that its sizes have taken so far.

A path is a `run`, and the conditions under which `prepare` would have returned it. Where a call
fails a condition, another path forks off, which tests only what is left.
"""

from __future__ import annotations

from collections.abc import Hashable, Sequence
from numbers import Integral, Number
from typing import Any, Callable, NamedTuple

from .._symbolic import Outline, Trace
from .routes import Route
from .runs import Run, Values

MAX_PATHS, MAX_KINDS_PER_KEY = 4096, 8
# An option with ever new values, such as an `alpha` on a schedule, must not grow an endless chain.
MAX_FORKS_PASSED = 64

_PLAIN_TYPES = (type(None), Number, str, tuple)


class Path:
    """Prepares a call, and keeps what serves all others that meet the same conditions.

    Attributes:
        measure: `measure(tensors, shapes, options)` gives `run` its sizes, or a key of `forks`.
    """

    __slots__ = ("forks", "forks_passed", "measure", "run", "steps")

    def __init__(
        self, run: Run[..., Any], trace: Trace, parent: Path | None = None, fork: int = 0
    ) -> None:
        self.run, self.steps = run, trace.steps
        self.forks: dict[int, Path] = {}
        self.forks_passed: int = parent.forks_passed + 1 if parent else 0
        shared = fork if parent and parent.steps[:fork] == self.steps[:fork] else 0
        self.measure: Callable[..., Any] = trace.compile("tensors, shapes, options", shared)


class Kind(NamedTuple):
    """Calls whose tensors differ only in sizes and strides, which `accepts(*tensors)` tests."""

    accepts: Callable[..., bool]
    device: int
    route: Route
    first_path: Path


# Threads need no lock: at worst two make the same path, and one is dropped.
_kinds: dict[Hashable, tuple[Kind, ...]] = {}
_paths_made = 0

recall = _kinds.get


def add_kind(key: Hashable, kind: Kind) -> None:
    _make_room()
    _kinds[key] = (kind, *_kinds.get(key, ()))[:MAX_KINDS_PER_KEY]


def add_fork(parent: Path, fork: int, path: Path) -> None:
    _make_room()
    parent.forks[fork] = path


def clear() -> None:
    global _paths_made
    _kinds.clear()
    _paths_made = 0


def _make_room() -> None:
    """Programs need far fewer paths, and all can be made again, so a full cache starts afresh."""
    global _paths_made
    if _paths_made >= MAX_PATHS:
        clear()
    _paths_made += 1


def can_keep(options: Values) -> bool:
    """Any other option may be a tensor, which could change, and which a path would keep alive."""
    return all(isinstance(option, _PLAIN_TYPES) for option in options)


def stand_ins(trace: Trace, tensors: Values, options: Values, are_sizes: Sequence[bool]) -> Values:
    """The arguments of `prepare`, whose formulas read those of `Path.measure`."""
    symbolic = [
        _size(trace, f"options[{place}]", option)
        if is_size and isinstance(option, (Integral, tuple)) and not isinstance(option, bool)
        else _fixed(trace, f"options[{place}]", option)
        for place, (option, is_size) in enumerate(zip(options, are_sizes))
    ]
    outlines = [
        None if x is None else Outline.of(x, trace, f"tensors[{place}]", f"shapes[{place}]")
        for place, x in enumerate(tensors)
    ]
    return *outlines, *symbolic


def _size(trace: Trace, formula: str, size: Any) -> Any:
    if isinstance(size, tuple):
        trace.ask(f"len({formula}) == {len(size)}", True)
        return tuple(trace.symbol(f"{formula}[{dim}]", n) for dim, n in enumerate(size))
    return trace.symbol(formula if type(size) is int else f"int({formula})", int(size))


def _fixed(trace: Trace, formula: str, option: Any) -> Any:
    """Its type is in the key. Equality would take -0.0 for 0.0, and never find a NaN."""
    if isinstance(option, Integral):
        trace.ask(f"{formula} == {int(option)}", True)
    elif type(option) is str or (type(option) is float and abs(option) > 0):
        trace.ask(f"{formula} == {option!r}", True)
    elif isinstance(option, Number):
        trace.ask(f"repr(complex({formula})) == {repr(complex(option))!r}", True)  # type: ignore[call-overload]
    elif option is not None:
        trace.ask(f"repr({formula}) == {repr(option)!r}", True)
    return option
