"""Three clocks, all in microseconds, and the memory that a call borrows."""

from __future__ import annotations

import functools
import math
import statistics
import time
from collections.abc import Mapping
from typing import Any, Callable, TypeVar

import torch

Call = Callable[[], Any]
Name = TypeVar("Name")

_LONG = 5000  # A longer call is repeated less often, in proportion.
_TURNS = 5


@functools.cache
def _larger_than_l2() -> torch.Tensor:
    return torch.empty(2**30, dtype=torch.uint8, device="cuda")


def _between_events(call: Call, before: Call, repeats: int) -> float:
    events = [[torch.cuda.Event(enable_timing=True) for _ in "ab"] for _ in range(repeats)]
    for start, stop in events:
        before()
        start.record()
        call()
        stop.record()
    torch.cuda.synchronize()
    return 1000 * statistics.median(start.elapsed_time(stop) for start, stop in events)


def _affordable(repeats: int, duration: float) -> int:
    return max(1, min(repeats, int(repeats * _LONG / duration)))


def device_times(calls: Mapping[Name, Call], repeats: int = 25) -> dict[Name, float]:
    """With a cold L2. The host runs ahead during the flush, so only a wait in mid-call counts.

    Contenders take turns, since long calls heat the GPU and slow whichever comes next.
    """
    flush, left = _larger_than_l2().zero_, {}
    for name, call in calls.items():
        call()  # It may compile something.
        left[name] = _affordable(repeats, _between_events(call, flush, 1))
    samples: dict[Name, list[float]] = {name: [] for name in calls}
    for turns_left in range(_TURNS, 0, -1):
        for name in calls if turns_left % 2 else reversed([*calls]):
            if share := math.ceil(left[name] / turns_left):
                samples[name].append(_between_events(calls[name], flush, share))
                left[name] -= share
    return {name: statistics.median(times) for name, times in samples.items()}


def device_time(call: Call) -> float:
    return device_times({"alone": call})["alone"]


def graph_time(call: Call) -> float:
    """Back to back in a CUDA graph, with whatever fits staying in L2."""
    calls, graph = 20, torch.cuda.CUDAGraph()
    with torch.cuda.graph(graph):
        for _ in range(calls):
            call()
    return _between_events(graph.replay, graph.replay, repeats=3) / calls


def wall_time(call: Call, repeats: int) -> float:
    """Back to back in eager mode, on the host's clock."""
    torch.cuda.synchronize()
    start = time.perf_counter()
    for _ in range(repeats):
        call()
    torch.cuda.synchronize()
    return 1e6 * (time.perf_counter() - start) / repeats


def wall_times(calls: dict[str, Call], durations: dict[str, float]) -> dict[str, float]:
    """Contenders take turns to share drift."""
    samples: dict[str, list[float]] = {name: [] for name in calls}
    for turn in range(9):
        for name, call in calls.items():
            duration = durations[name]
            if turn >= _affordable(9, duration):
                continue
            repeats = _affordable(max(3, min(200, int(5000 / duration))), duration)
            samples[name].append(wall_time(call, repeats))
    return {name: statistics.median(times) for name, times in samples.items()}


def copy_rate() -> float:
    """Bytes read plus bytes written each microsecond, in a large copy."""
    source = torch.randn(2**28, device="cuda")
    target = torch.empty_like(source)
    return 2 * source.nbytes / device_time(lambda: target.copy_(source))


def memory(call: Call) -> dict[str, int]:
    """The most that a call holds at once, and how much of that is beyond what it returns."""
    torch.cuda.reset_peak_memory_stats()
    before, result = torch.cuda.memory_allocated(), call()
    peak, after = torch.cuda.max_memory_allocated(), torch.cuda.memory_allocated()
    del result
    return {"peak": peak - before, "scratch": peak - after}
