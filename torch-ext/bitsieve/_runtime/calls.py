"""The entry point of every call: find its prepared run, or prepare one."""

from __future__ import annotations

import inspect
from collections.abc import Hashable, Sequence
from typing import Any, Callable

from torch import is_grad_enabled
from torch.compiler import is_dynamo_compiling

from .._checks.storage import FREED_BELOW, refuse_freed
from .._checks.values import is_sharded
from .._internals import current_gpu, dispatch_modes, in_forward_mode, is_deterministic
from .._symbolic import Trace
from . import cache
from .cache import Kind, Path, recall
from .devices import on_device, runs_kernels
from .guards import guard
from .routes import DISPATCHED, ORDINARY_TYPES, Route, eager_route
from .runs import Run, Values
from .sharding import Sharding, carrying

_REPLICATED = carrying()


def entry(
    prepare: Callable[..., Run[..., Any]],
    reference: Callable[..., Any] | None = None,
    *,
    sizes: str = "",
    sharded: Sharding = _REPLICATED,
    names: Sequence[str] = (),
) -> Callable[..., Any]:
    """Return `call(tensors, options, *late)`, which gives `run(sizes, *tensors, *late)`.

    Any of `tensors` may be None. `late` values go straight to `run`.

    Args:
        prepare: `prepare(route, *tensors, *options) -> run`.
        reference: takes CPU tensors. Its keywords are the `names`.
        sizes: the options that are sizes or shapes, and so may change with no new `prepare`.
        sharded: takes DTensors, as `sharded(call, tensors, options)`.
        names: of the tensors and options, unless `prepare` has a parameter for each.
    """
    names = names or tuple(inspect.signature(prepare).parameters)[1:]
    are_sizes = [name in sizes.split() for name in names]

    def call(tensors: Values, options: Values, *late: Any) -> Any:
        # A guard sees neither forward mode nor some dispatch modes, such as a checkpoint's.
        if is_dynamo_compiling() or in_forward_mode() or dispatch_modes():
            return call_dispatched(tensors, options, late)
        # The key narrows the search, and a kind's `accepts` tests all else.
        key = (prepare, is_deterministic(), is_grad_enabled(), *map(type, options))
        shapes, may_be_freed = [], False
        try:
            for x in tensors:
                if type(x) in ORDINARY_TYPES:
                    # A nested tensor would crash `accepts`, but has no shape.
                    shapes.append(shape := x.shape)
                    key += x.dtype, len(shape), (address := x.data_ptr()) & 15
                    if address < FREED_BELOW:
                        may_be_freed = True
                else:
                    shapes.append(None)
                    key += (type(x),)
        except RuntimeError:  # It has no memory of its own.
            return call_dispatched(tensors, options, late)
        if may_be_freed:
            refuse_freed(x for x in tensors if type(x) in ORDINARY_TYPES)

        for accepts, device, route, path in recall(key, ()):
            if accepts(*tensors):
                while type(found := path.measure(tensors, shapes, options)) is int:
                    if found not in path.forks:
                        if path.forks_passed >= cache.MAX_FORKS_PASSED:
                            return call_once(route, device, tensors, options, late)
                        cache.add_fork(path, found, new_path(route, tensors, options, path, found))
                    path = path.forks[found]
                if device < 0 or device == current_gpu():  # This spares `on_device`'s frame.
                    return path.run(found, *tensors, *late)
                return on_device(device, path.run, found, *tensors, *late)
        return call_new_kind(key, shapes, tensors, options, late)

    def call_new_kind(
        key: Hashable, shapes: list[Any], tensors: Values, options: Values, late: Values
    ) -> Any:
        present = [x for x in tensors if x is not None]
        is_ours = reference is None or runs_kernels(tensors[0])
        if not is_ours or (route := eager_route(present)) is DISPATCHED:
            return call_dispatched(tensors, options, late)
        device = present[0].get_device()
        if not cache.can_keep(options):
            return call_once(route, device, tensors, options, late)
        path = new_path(route, tensors, options)
        cache.add_kind(key, Kind(guard(tensors), device, route, path))
        return on_device(device, path.run, path.measure(tensors, shapes, options), *tensors, *late)

    def new_path(route: Route, tensors: Values, options: Values, *fork: Any) -> Path:
        trace = Trace()
        arguments = cache.stand_ins(trace, tensors, options, are_sizes[len(tensors) :])
        return Path(prepare(route, *arguments), trace, *fork)

    def call_once(route: Route, device: int, tensors: Values, options: Values, late: Values) -> Any:
        """Prepared on the tensors themselves, a run needs no sizes."""
        return on_device(device, prepare(route, *tensors, *options), (), *tensors, *late)

    def call_dispatched(tensors: Values, options: Values, late: Values) -> Any:
        if any(is_sharded(x) for x in tensors):
            return sharded(call, tensors, options)
        if reference is None or runs_kernels(tensors[0]):
            return prepare(DISPATCHED, *tensors, *options)((), *tensors, *late)
        return reference(**dict(zip(names, tensors + options)))

    return call
