"""The entry point of every call: prepare once for some metadata, then run many times.

    prepare(route, *tensors, *options) -> run    checks, picks a path and binds its launches
    run(*tensors)                                allocates and launches

`prepare` may read anything about its tensors but their data and their addresses, of which only the
remainder by 16 is fixed. It must not leave a tensor in `run`.
"""

from __future__ import annotations

import inspect
from numbers import Integral
from typing import Any, Callable

from torch import _C
from torch._C import _get_deterministic_algorithms as is_deterministic
from torch._C import is_grad_enabled
from torch.autograd import forward_ad
from torch.compiler import is_dynamo_compiling

from .cache import recall, remember
from .devices import on_device, runs_kernels
from .routes import DIRECT, DISPATCHED, ORDINARY_TYPES, RECORDED, Route, eager_route

Run = Callable[..., Any]
Values = tuple[Any, ...]

# Dynamo's test of several tensors in one C call: their types, dtypes, devices, sizes, strides and
# `requires_grad`, and their dispatch keys under this thread's modes. A tensor may appear only once.
_TensorGuards = _C._dynamo.guards.TensorGuards
_EXACT_TYPES = frozenset({type(None), bool, int, str, tuple, _C.Size})


def entry(prepare: Callable[..., Run], reference: Run | None = None) -> Run:
    """Return `call(tensors, options, *late)`, which gives `run(*tensors, *late)`.

    Any of `tensors` may be None. `late` values change from call to call without a new `prepare`.
    CPU tensors go to `reference`, whose keywords are the names of `prepare`'s parameters.
    """
    keywords = tuple(inspect.signature(prepare).parameters)[1:]

    def call(tensors: Values, options: Values, *late: Any) -> Any:
        if is_dynamo_compiling() or forward_ad._current_level >= 0:
            return call_uncached(tensors, options, late)
        try:
            # The key narrows the search, and `accepts` tests all else.
            key = (prepare, is_deterministic(), is_grad_enabled(), options, *map(type, options))
            for x in tensors:
                # A nested tensor would crash `accepts`, but has no shape.
                key += (x.shape, x.data_ptr() & 15) if type(x) in ORDINARY_TYPES else (x is None,)
            known = recall(key, ())
        except (RuntimeError, TypeError):  # a tensor without memory, or a symbolic option
            key, known = (), ()

        for accepts, spelling, device, run in known:
            if accepts(*tensors) and (not spelling or spelling == repr(options)):
                if device < 0 or device == _C._cuda_getDevice():  # spares `on_device`'s frame
                    return run(*tensors, *late)
                return on_device(device, run, *tensors, *late)

        present = [x for x in tensors if x is not None]
        route = route_of(present) if key and is_ours(tensors[0]) else DISPATCHED
        if route is DISPATCHED:
            return call_uncached(tensors, options, late)
        run, device = prepare(route, *tensors, *options), present[0].get_device()
        spelling = "" if _EXACT_TYPES.issuperset(map(type, options)) else _spelling(options)
        if spelling is not None:
            remember(key, (_acceptor(present, tensors), spelling, device, run), known)
        return on_device(device, run, *tensors, *late)

    def is_ours(first: Any) -> bool:
        return reference is None or runs_kernels(first)

    def call_uncached(tensors: Values, options: Values, late: Values) -> Any:
        if reference is None or runs_kernels(tensors[0]):
            return prepare(DISPATCHED, *tensors, *options)(*tensors, *late)
        return reference(**dict(zip(keywords, tensors + options)))

    def route_of(tensors: list[Any]) -> Route:
        """Sizes do not bear on the route, so a new size finds it under the tensors' kind."""
        kinds = recall(key := (prepare, len(tensors)), ())
        for is_of_kind, route in kinds:  # noqa: B007
            if is_of_kind(*tensors):
                break
        else:
            if (route := eager_route(tensors)) is not DISPATCHED:
                free = [[None] * x.ndim for x in tensors]
                guards = _TensorGuards(*tensors, dynamic_dims_sizes=free, dynamic_dims_strides=free)
                remember(key, (guards.check, route), kinds)
        return DIRECT if route is RECORDED and not is_grad_enabled() else route

    return call


def _acceptor(present: list[Any], tensors: Values) -> Callable[..., bool]:
    check = _TensorGuards(*present, dynamic_dims_sizes=None, dynamic_dims_strides=None).check
    if len(present) == len(tensors):
        return check
    return lambda *tensors: check(*[x for x in tensors if x is not None])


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
