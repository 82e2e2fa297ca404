"""Check and time random calls of torch's operators, with the switch off and on."""

from __future__ import annotations

import argparse
import contextlib
import statistics
from functools import partial
from pathlib import Path
from typing import Any

import torch
from kernels import get_kernel
from torch import Tensor

from .. import report, timing
from ..problems import described
from ..sweep import shard
from .calls import TorchCall, draw

TURNS, BATCH_MICROSECONDS = 7, 1500


def name_of(call: TorchCall) -> str:
    def spelled(x: Any) -> str:
        if isinstance(x, list):
            return f"[{', '.join(map(spelled, x))}]"
        return described(x) if isinstance(x, Tensor) else str(x)

    arguments = ", ".join(map(spelled, call.arguments))
    return f"{call.function.__name__.lstrip('_')}({arguments}), {call.remark}"


def is_right(call: TorchCall, switched: Any) -> bool:
    """A sum is torch's in float64, rounded once. All else is torch's to the bit and the stride."""
    x, *others = call.arguments
    start = x.clone()
    expected = call.function(x, *others)
    strides, expected = expected.stride(), expected.clone()
    x.copy_(start)
    with switched() as switch:
        result = call.function(x, *others)
    if call.is_sum and any(taken for taken, _ in switch.calls.values()):
        addends = next(y for y in others[::-1] if isinstance(y, Tensor))
        wide = (addends.double() if y is addends else y for y in others)
        expected = call.function(start.double(), *wide).to(x.dtype)
    elif call.is_sum:  # torch's own, which in 16 bits differs from run to run
        expected = result
    return result.stride() == strides and torch.equal(result, expected)


def measure(call: TorchCall, switched: Any) -> dict[str, Any]:
    run = partial(call.function, *call.arguments)
    repeats = max(2, min(100, int(BATCH_MICROSECONDS / timing.wall_time(run, 1))))
    times: dict[str, list[float]] = {"torch": [], "ours": []}
    for _ in range(TURNS):
        for name, context in (("torch", contextlib.nullcontext), ("ours", switched)):
            with context():
                timing.wall_time(run, repeats)  # opening and closing leave the host's caches cold
                times[name].append(timing.wall_time(run, repeats))
    with switched() as switch:
        run()
    medians = {name: round(statistics.median(each), 2) for name, each in times.items()}
    return {**medians, "taken": [name for name, (taken, _) in switch.calls.items() if taken]}


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--count", type=int, default=500, help="the number of calls")
    parser.add_argument("--seed", type=int, default=0, help="the first call's seed")
    parser.add_argument("--always", action="store_true", help="take all, to find the crossovers")
    parser.add_argument(
        "--shard", type=shard, help="i/n: only check every n-th call, from the i-th"
    )
    parser.add_argument("--output", type=Path, help="default: benchmarks/results/<GPU>.calls.json")
    options = parser.parse_args()
    if not torch.cuda.is_available():
        parser.error("the sweep needs a GPU")

    switched = partial(get_kernel("bitsieve/bitsieve", version=1).accelerate, always=options.always)
    rows = []
    for seed in range(options.seed, options.seed + options.count)[options.shard or slice(None)]:
        kind, call = draw(seed)
        if not is_right(call, switched):
            raise SystemExit(f"[{seed}] wrong result: {name_of(call)}")
        if options.shard:
            torch.cuda.empty_cache()  # other shards share the GPU
            continue
        rows.append(row := {"kind": kind, "call": name_of(call), **measure(call, switched)})
        print(f"[{seed}] {row['torch']:.1f} -> {row['ours']:.1f} us  {row['call']}", flush=True)
    if not options.shard:
        output = options.output or report.path(".partial" if options.always else ".calls")
        report.write(output, {"first_seed": options.seed, "calls": rows})


if __name__ == "__main__":
    main()
