"""Making tensors that outlive their call, safely across CUDA streams and memory pools."""

from __future__ import annotations

from concurrent.futures import Future
from threading import Thread
from typing import Callable, Generic, TypeVar

import torch

from .._internals import current_stream, is_observed

T = TypeVar("T")


def lasting(device: torch.device, make: Callable[[], T]) -> T:
    """Return `make()`, queued on the current stream, but called from a thread of its own.

    The caller's thread may be in `inference_mode`, or may allocate from the pool of a CUDA graph,
    as under `mode="reduce-overhead"`, where nothing is allowed to stay.
    """
    stream = torch.cuda.current_stream(device) if device.type == "cuda" else None
    made: Future[T] = Future()

    def work() -> None:
        try:
            if stream is not None:
                torch.cuda.set_stream(stream)
            made.set_result(make())
        except BaseException as error:
            made.set_exception(error)

    # A thread pool would refuse this work once the main thread has ended.
    Thread(target=work).start()
    return made.result()


def is_captured(x: torch.Tensor) -> bool:
    """Whether work on this tensor now goes into a CUDA graph or a trace, which may be replayed."""
    if torch.compiler.is_compiling() or is_observed():
        return True
    return x.is_cuda and torch.cuda.is_current_stream_capturing()


def _stream_on(device: torch.device) -> int:
    return current_stream(device.index) if device.type == "cuda" else 0


class PerStream(Generic[T]):
    """A value that is made on first use, and then kept.

    Each stream makes its own, so that none reads a value that another stream has yet to write.

    Args:
        home: the device of the object that owns this. On the stream that is current there, the
            value is made without the thread of `lasting`. That is safe because a CUDA graph has a
            stream of its own: the stream that made the owner has no pool that the owner outlives.
    """

    def __init__(self, home: torch.device | None = None) -> None:
        self._made: dict[torch.device, dict[int, T]] = {}
        self._home = None if home is None else (home, _stream_on(home))

    def __reduce__(self) -> tuple[type, tuple[()]]:
        """A copy starts empty, since a stream means nothing in another process."""
        return PerStream, ()

    def get(self, device: torch.device, make: Callable[[], T]) -> T:
        # A trace may run on any stream, and a checkpoint's two passes must make the same calls.
        if torch.compiler.is_compiling() or is_observed():
            return make()
        by_stream = self._made.setdefault(device, {})
        if (stream := _stream_on(device)) in by_stream:
            return by_stream[stream]
        # A CUDA graph's capture begins by waiting for all streams, so any stream's value will do.
        if device.type == "cuda" and torch.cuda.is_current_stream_capturing():
            return next(iter(by_stream.values())) if by_stream else make()
        if (device, stream) != self._home:
            return by_stream.setdefault(stream, lasting(device, make))
        with torch.inference_mode(False):
            return by_stream.setdefault(stream, make())
