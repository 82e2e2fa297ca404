"""Check and time functions beside torch on random shapes, dims, dtypes and layouts."""

from __future__ import annotations

import argparse
import random
import re
import statistics
from pathlib import Path
from typing import Any

import torch
from kernels import get_kernel

from . import report, timing
from .problems import FUNCTIONS, Problem

REPEATS = 7


def fault(problem: Problem) -> str | None:
    try:
        return None if problem.is_right() else "wrong result"
    except Exception as error:  # the other problems are still worth their time
        return f"{type(error).__name__}: {error}"


def sweep(bitsieve: Any, function: str, seeds: range, timed: bool) -> dict[str, Any]:
    rows, failed = {}, {}
    for seed in seeds:
        torch.manual_seed(seed)
        problem, verdict = FUNCTIONS[function](bitsieve, random.Random(seed)), "right"
        if why := fault(problem):
            failed[f"[{seed}] {problem.name}"] = verdict = why
        elif timed:
            calls = filter(None, (problem.ours, problem.torch, problem.torch_also))
            ours, *spellings = timing.device_times(dict(enumerate(calls)), REPEATS).values()
            torchs = min(spellings)
            rows[problem.name] = {"ours": round(ours, 2), "torch": round(torchs, 2)}
            verdict = f"{torchs / ours:.2f}x"
        print(f"{function} [{seed}] {verdict}  {problem.name}", flush=True)
        del problem
        if not timed:
            torch.cuda.empty_cache()  # other shards share the GPU

    swept = {"date": report.header()["date"], "first_seed": seeds.start}
    if speedups := [times["torch"] / times["ours"] for times in rows.values()]:
        swept |= {"worst": min(speedups), "geometric_mean": statistics.geometric_mean(speedups)}
    return {**swept, "failed": failed, "cases": rows}


def others(output: Path, functions: list[str]) -> dict[str, Any]:
    """The earlier results of the functions that are not swept now."""
    figures = report.earlier(output, ".sweep") or {"functions": {}}
    kept = {name: swept for name, swept in figures["functions"].items() if name not in functions}
    if kept:
        report.require_same_setup(figures)
    return kept


def shard(text: str) -> slice:
    found = re.fullmatch(r"(\d+)/(\d+)", text)
    if not found or int(found[1]) >= int(found[2]):
        raise argparse.ArgumentTypeError(f"expected i/n with 0 <= i < n, got {text!r}")
    return slice(int(found[1]), None, int(found[2]))


def parse() -> argparse.Namespace:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("functions", nargs="*", help=f"default: all of {', '.join(FUNCTIONS)}")
    parser.add_argument("--count", type=int, default=200, help="the problems for each function")
    parser.add_argument("--seed", type=int, default=0, help="the first problem's seed")
    parser.add_argument("--check-only", action="store_true", help="time nothing, write nothing")
    parser.add_argument("--shard", type=shard, help="i/n: check every n-th problem, from the i-th")
    parser.add_argument("--output", type=Path, help="default: benchmarks/results/<GPU>.sweep.json")
    options = parser.parse_args()
    if unknown := [name for name in options.functions if name not in FUNCTIONS]:
        parser.error(f"no sweep for {unknown[0]!r}; choose from {', '.join(FUNCTIONS)}")
    if options.shard and not options.check_only:
        parser.error("--shard needs --check-only: shards would disturb each other's times")
    if not torch.cuda.is_available():
        parser.error("the sweep needs a GPU")
    return options


def main() -> None:
    options = parse()
    functions, timed = options.functions or list(FUNCTIONS), not options.check_only
    seeds = range(options.seed, options.seed + options.count)[options.shard or slice(None)]
    output = options.output or report.path(".sweep")
    results = others(output, functions) if timed else {}
    bitsieve = get_kernel("bitsieve/bitsieve", version=1)
    for function in functions:
        results[function] = sweep(bitsieve, function, seeds, timed)
        if timed:
            report.write(output, {"functions": {f: results[f] for f in FUNCTIONS if f in results}})

    for function in functions:
        swept = results[function]
        ratios = (f"{key} {swept[key]:.3f}x" for key in ("worst", "geometric_mean") if key in swept)
        print(f"{function}: {len(swept['failed'])} of {len(seeds)} failed", *ratios, sep=", ")
    if failed := [f"{f} {name}" for f in functions for name in results[f]["failed"]]:
        raise SystemExit("failed:\n" + "\n".join(failed))


if __name__ == "__main__":
    main()
