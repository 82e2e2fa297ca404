"""The entry point of every call: find its `run` in the cache, or prepare one."""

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

    Any of `tensors` may be None. The `late` values go straight to `run`: `prepare` never sees them.

    Args:
        prepare: `prepare(track, *tensors, *options) -> run`.
        reference: the plain-torch function for CPU tensors. It is called with `names` as keywords.
        sizes: the names of the options that are sizes or shapes, separated by spaces. They become
            symbols, so one path serves many of their values.
        sharded: handles a call that has DTensors, as `sharded(call, tensors, options)`.
        names: the names of the tensors and options. By default they are `prepare`'s parameters.
    """
    names = names or tuple(inspect.signature(prepare).parameters)[1:]
    are_sizes = [name in sizes.split() for name in names]

    def call(tensors: Values, options: Values, *late: Any) -> Any:
        # A path's guard would not notice forward mode, nor a dispatch mode such as a checkpoint's.
        if is_dynamo_compiling() or in_forward_mode() or dispatch_modes():
            return call_dispatched(tensors, options, late)
        # The key only narrows the search. A path's conditions test everything else.
        key = prepare, is_deterministic(), is_grad_enabled(), getattr(tensors[0], "dtype", None)
        path, parent = recall(key), None
        found: Any = 0
        while path:
            try:
                found = path.measure(tensors, options)
            except RuntimeError:  # A sparse or nested tensor has no address or no shape.
                return call_dispatched(tensors, options, late)
            if type(found) is int:
                path, parent = path.forks.get(found), path
            elif path.device < 0 or path.device == current_gpu():  # Inlined to save a call.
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
        """Handle a call that no cached path serves, and cache a new path for it if possible."""
        present = [x for x in tensors if x is not None]
        if (track := eager_track(present)) is not DISPATCHED:
            refuse_freed(present)
        if track is DISPATCHED or not (reference is None or runs_kernels(tensors[0])):
            return call_dispatched(tensors, options, late)
        device = present[0].get_device()
        if not are_plain(options) or (parent and parent.forks_passed >= cache.MAX_FORKS_PASSED):
            # This `run` is prepared on the real tensors, so it needs no sizes and is not cached.
            return on_device(device, prepare(track, *tensors, *options), (), *tensors, *late)
        trace = Trace()
        run = prepare(track, *stand_ins(trace, tensors, options, are_sizes[len(tensors) :]))
        cache.remember(path := Path(run, device, trace, parent, fork), key, parent, fork)
        return on_device(device, run, path.measure(tensors, options), *tensors, *late)

    def call_dispatched(tensors: Values, options: Values, late: Values) -> Any:
        """Handle a call without the cache: by shards, through the dispatcher, or by reference."""
        if any(is_sharded(x) for x in tensors):
            return sharded(call, tensors, options)
        if reference is None or runs_kernels(tensors[0]):
            return prepare(DISPATCHED, *tensors, *options)((), *tensors, *late)
        return reference(**dict(zip(names, tensors + options)))

    return call
