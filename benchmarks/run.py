"""Check and time bitsieve beside its peers, and write the figures to a JSON file."""

from __future__ import annotations

import argparse
import re
from pathlib import Path
from typing import Any

import torch
from kernels import get_kernel

from . import first_call, report, timing
from .cases import all_cases
from .cases.contest import Contest, agree
from .timing import Call


def checked(calls: dict[str, Call], contest: Contest) -> tuple[dict[str, Call], dict[str, str]]:
    """Split the contenders into those that are right and those that are not, with the reason."""
    expected, excluded = contest.compared(calls["torch"]()), {}

    def is_right(name: str) -> bool:
        return agree(contest.compared(calls[name]()), expected, contest.tolerance)

    if not is_right("ours"):
        raise SystemExit("bitsieve disagrees with torch")
    for name in calls.keys() - {"ours", "torch"}:
        try:
            if not is_right(name):
                excluded[name] = "wrong result"
        except Exception as error:  # a peer that fails on a case is a finding, not the end
            excluded[name] = type(error).__name__
    return {name: call for name, call in calls.items() if name not in excluded}, excluded


def measure(contest: Contest, copy_rate: float, without: list[str]) -> dict[str, Any]:
    present = {name: call for name, call in contest.calls.items() if call and name not in without}
    calls, excluded = checked(present, contest)
    calls |= contest.bounds
    device = {name: timing.device_time(call) for name, call in calls.items()}
    clocks = {
        "device": device,
        "wall": timing.wall_times(calls, device),
        "graph": {n: timing.graph_time(c) for n, c in calls.items() if n in contest.capturable},
    }
    return {
        "floor": round(contest.fewest_bytes / copy_rate, 4),
        **{clock: {n: round(t, 2) for n, t in times.items()} for clock, times in clocks.items()},
        "bytes": {name: timing.memory(calls[name]) for name in ("ours", "torch")},
        "excluded": excluded,
    }


def show(row: dict[str, Any]) -> None:
    print(f"floor {row['floor']:.1f} us", *(f"({n}: {why})" for n, why in row["excluded"].items()))
    for clock in ("device", "graph", "wall"):
        if row[clock]:
            print(f"    {clock:7}", *(f"{name} {t:.1f} " for name, t in row[clock].items()))


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("filter", nargs="?", default="", help="a regular expression for case names")
    parser.add_argument("--list", action="store_true", help="print the cases' names and stop")
    peers = ["compiled", "CUB", "FlagGems", "triton_kernels", "Liger", "ScatterMoE"]
    parser.add_argument("--without", nargs="+", default=[], choices=peers, help="peers to skip")
    parser.add_argument("--output", type=Path, help="default: benchmarks/results/<GPU>.json")
    options = parser.parse_args()

    cases = {name: case for name, case in all_cases() if re.search(options.filter, name)}
    if not cases:
        parser.error(f"no case matches {options.filter!r}; see --list")
    if options.list:
        print(*cases, sep="\n")
        return
    if not torch.cuda.is_available():
        parser.error("the benchmarks need a GPU")

    bitsieve = get_kernel("bitsieve/bitsieve", version=1)
    gpu, copy_rate = torch.cuda.get_device_name(), timing.copy_rate()
    # A partial run must not replace a full one.
    output = options.output or report.path(".partial" if options.filter or options.without else "")
    rows: dict[str, Any] = {}
    figures = {"copy_terabytes_per_second": round(copy_rate / 1e6, 3), "cases": rows}
    print(f"{gpu}: a copy moves {copy_rate / 1e6:.2f} TB/s")
    for number, (name, case) in enumerate(cases.items(), start=1):
        print(f"[{number}/{len(cases)}] {name}: ", end="", flush=True)
        torch.manual_seed(number)
        rows[name] = measure(case(bitsieve), copy_rate, options.without)
        show(rows[name])
        report.write(output, figures)
    if not options.filter:
        report.write(output, {**figures, "first_call_seconds": first_call.measure()})
    print(f"wrote {output}")


if __name__ == "__main__":
    main()
