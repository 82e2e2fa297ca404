"""The entry point of every call: find its prepared run, or prepare one."""

from __future__ import annotations

import inspect
from collections.abc import Hashable, Sequence
from typing import Any, Callable

from torch import is_grad_enabled
from torch.compiler import is_dynamo_compiling

from .._checks.storage import refuse_freed
from .._checks.values import is_sharded
from .._internals import current_gpu, dispatch_modes, in_forward_mode, is_deterministic
from .._symbolic import Trace
from . import cache
from .cache import Path, recall
from .devices import on_device, runs_kernels
from .kinds import are_plain, stand_ins
from .runs import Run, Values
from .sharding import Sharding, carrying
from .tracks import DISPATCHED, eager_track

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
        prepare: `prepare(track, *tensors, *options) -> run`.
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
        # The key only narrows the search. A path's conditions test all else.
        key = prepare, is_deterministic(), is_grad_enabled(), getattr(tensors[0], "dtype", None)
        path, parent = recall(key), None
        found: Any = 0
        while path:
            try:
                found = path.measure(tensors, options)
            except RuntimeError:  # A tensor has no plain memory.
                return call_dispatched(tensors, options, late)
            if type(found) is int:
                path, parent = path.forks.get(found), path
            elif path.device < 0 or path.device == current_gpu():  # This spares a frame.
                return path.run(found, *tensors, *late)
            else:
                return on_device(path.device, path.run, found, *tensors, *late)
        return call_first(key, parent, found, tensors, options, late)

    def call_first(
        key: Hashable,
        parent: Path | None,
        fork: int,
        tensors: Values,
        options: Values,
        late: Values,
    ) -> Any:
        present = [x for x in tensors if x is not None]
        if (track := eager_track(present)) is not DISPATCHED:
            refuse_freed(present)
        if track is DISPATCHED or not (reference is None or runs_kernels(tensors[0])):
            return call_dispatched(tensors, options, late)
        device = present[0].get_device()
        if not are_plain(options) or (parent and parent.forks_passed >= cache.MAX_FORKS_PASSED):
            # Prepared on the tensors themselves, a run serves one call and needs no sizes.
            return on_device(device, prepare(track, *tensors, *options), (), *tensors, *late)
        trace = Trace()
        run = prepare(track, *stand_ins(trace, tensors, options, are_sizes[len(tensors) :]))
        cache.remember(path := Path(run, device, trace, parent, fork), key, parent, fork)
        return on_device(device, run, path.measure(tensors, options), *tensors, *late)

    def call_dispatched(tensors: Values, options: Values, late: Values) -> Any:
        if any(is_sharded(x) for x in tensors):
            return sharded(call, tensors, options)
        if reference is None or runs_kernels(tensors[0]):
            return prepare(DISPATCHED, *tensors, *options)((), *tensors, *late)
        return reference(**dict(zip(names, tensors + options)))

    return call
