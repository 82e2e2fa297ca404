"""The entry point of every call: prepare once for some metadata, then run many times.

    prepare(route, *tensors, *options) -> run    checks, picks a path and binds its launches
    run(*tensors)                                allocates and launches

`prepare` may read anything about its tensors but their data and their addresses, of which only the
remainder by 16 is fixed. It must not leave a tensor in `run`.
"""

from __future__ import annotations

import inspect
from collections.abc import Hashable
from numbers import Integral
from typing import Any, Callable

from torch import Size, is_grad_enabled
from torch.compiler import is_dynamo_compiling

from .._checks.storage import FREED_BELOW, refuse_freed
from .._checks.values import is_sharded
from .._internals import current_gpu, dispatch_modes, in_forward_mode, is_deterministic
from .cache import recall, remember
from .devices import on_device, runs_kernels
from .guards import free_rows, free_sizes, guard
from .routes import DIRECT, DISPATCHED, ORDINARY_TYPES, RECORDED, Route, eager_route
from .sharding import Sharding, carrying

Run = Callable[..., Any]
Values = tuple[Any, ...]

_EXACT_TYPES = frozenset({type(None), bool, int, str, tuple, Size})
_REPLICATED = carrying()


def entry(
    prepare: Callable[..., Run],
    reference: Run | None = None,
    row_class: Callable[..., Hashable] | None = None,
    sharded: Sharding = _REPLICATED,
) -> Run:
    """Return `call(tensors, options, *late)`, which gives `run(*tensors, *late)`.

    Any of `tensors` may be None. `late` values change from call to call without a new `prepare`.

    Args:
        reference: takes CPU tensors. Its keywords are the names of `prepare`'s parameters.
        row_class: lets a `resizable` run serve other leading sizes, with no new `prepare`.
            `row_class(*tensors, *options)` must be false where those sizes could fail a check, and
            equal only where they lead to the same launchers.
        sharded: takes DTensors, as `sharded(call, tensors, options)`.
    """
    keywords = tuple(inspect.signature(prepare).parameters)[1:]

    def call(tensors: Values, options: Values, *late: Any) -> Any:
        # A guard sees neither forward mode nor some dispatch modes, such as a checkpoint's.
        if is_dynamo_compiling() or in_forward_mode() or dispatch_modes():
            return call_uncached(tensors, options, late)
        may_be_freed = False
        try:
            # The key narrows the search, and `accepts` tests all else.
            key = (prepare, is_deterministic(), is_grad_enabled(), options, *map(type, options))
            for x in tensors:
                if type(x) in ORDINARY_TYPES:
                    # A nested tensor would crash `accepts`, but has no shape.
                    key += x.shape, (address := x.data_ptr()) & 15
                    if address < FREED_BELOW:
                        may_be_freed = True
                else:
                    key += x is None, 0
            known = recall(key)
        except (RuntimeError, TypeError):  # a tensor without memory, or a symbolic option
            return call_uncached(tensors, options, late)
        if may_be_freed:
            refuse_freed(x for x in tensors if type(x) in ORDINARY_TYPES)

        for accepts, spelling, device, run in known or ():
            if accepts(*tensors) and (not spelling or spelling == repr(options)):
                if device < 0 or device == current_gpu():  # spares `on_device`'s frame
                    return run(*tensors, *late)
                return on_device(device, run, *tensors, *late)

        spelling = "" if _EXACT_TYPES.issuperset(map(type, options)) else _spelling(options)
        if (made := make(key, spelling, tensors, options)) is None:
            return call_uncached(tensors, options, late)
        device, run = made
        if spelling is None:  # an option may be a tensor, which the key would keep alive
            pass
        elif known is None:  # most sizes never return, so a key must come twice to earn a guard
            remember(key)
        else:
            remember(key, (guard(tensors), spelling, device, run), *known)
        return on_device(device, run, *tensors, *late)

    def make(key: Values, spelling: str | None, tensors: Values, options: Values) -> Any:
        """Return the device and the run, or None for a call that takes no short route."""
        kind = None
        if row_class and spelling is not None and type(tensors[0]) in ORDINARY_TYPES:
            head = len(options) + 4
            kind = key[:head], key[head + 1 :: 2], spelling, tensors[0].stride()
            for accepts, device, its_class, fit in recall(kind, ()):
                if accepts(*tensors) and row_class(*tensors, *options) == its_class:
                    return device, fit(*tensors)

        present = [x for x in tensors if x is not None]
        is_ours = reference is None or runs_kernels(tensors[0])
        if not is_ours or (route := route_of(present)) is DISPATCHED:
            return None
        run, device = prepare(route, *tensors, *options), present[0].get_device()
        if row_class and kind and hasattr(run, "fit") and all(x.ndim for x in present):  # noqa: SIM102
            if its_class := row_class(*tensors, *options):
                item = guard(tensors, free_rows), device, its_class, run.fit
                remember(kind, item, *recall(kind, ()))
        return device, run

    def call_uncached(tensors: Values, options: Values, late: Values) -> Any:
        if any(is_sharded(x) for x in tensors):
            return sharded(call, tensors, options)
        if reference is None or runs_kernels(tensors[0]):
            return prepare(DISPATCHED, *tensors, *options)(*tensors, *late)
        return reference(**dict(zip(keywords, tensors + options)))

    def route_of(tensors: list[Any]) -> Route:
        """No size bears on the route, so it is kept for all sizes."""
        known = recall(key := (prepare, len(tensors)), ())
        for accepts, route in known:  # noqa: B007
            if accepts(*tensors):
                break
        else:
            if (route := eager_route(tensors)) is not DISPATCHED:
                remember(key, (guard(tensors, free_sizes), route), *known)
        return DIRECT if route is RECORDED and not is_grad_enabled() else route

    return call


def resizable(fit: Callable[..., Run], *tensors: Any) -> Run:
    """Return `fit(*tensors)`, a run that keeps `fit` for tensors with other leading sizes."""
    run: Any = fit(*tensors)
    run.fit = fit
    return run


def _spelling(options: Values) -> str | None:
    """What tells these options from equal ones, as 0.0 from -0.0. None if nothing can."""
    spelling = ""
    for option in options:
        if isinstance(option, (float, complex)):
            if option == 0 or isinstance(option, complex):
                spelling = repr(options)
        elif type(option) not in _EXACT_TYPES and not isinstance(option, Integral):
            return None
    return spelling
