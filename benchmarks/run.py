"""Check and time bitsieve beside its peers, and write the figures to a JSON file."""

from __future__ import annotations

import argparse
import re
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

import torch
from kernels import get_kernel

from . import first_call, report, timing
from .cases import all_cases
from .cases.contest import Contest, agree, relative_error
from .timing import Call


def checked(calls: dict[str, Call], contest: Contest) -> tuple[dict[str, Call], dict[str, Any]]:
    """The contenders that are right, and a record of why the others are not."""
    torchs, excluded, errors = contest.compared(calls["torch"]()), {}, {}
    expected, for_peers = torchs, contest.tolerance
    if contest.expected is not None:
        expected = contest.expected
        errors["torch"] = relative_error(torchs, expected)
        for_peers = max(for_peers, 4 * errors["torch"])  # they may round as badly as torch

    def is_right(name: str, tolerance: float) -> bool:
        result = contest.compared(calls[name]())
        if errors:
            errors[name] = relative_error(result, expected)
        return agree(result, expected, tolerance)

    if not is_right("ours", contest.tolerance):
        raise SystemExit(f"bitsieve's result is wrong {errors or ''}")
    for name in sorted(calls.keys() - {"ours", "torch"}):
        try:
            if not is_right(name, for_peers):
                excluded[name] = "wrong result"
        except Exception as error:  # a peer that fails on a case is a finding, not the end
            excluded[name] = type(error).__name__
    record: dict[str, Any] = {"excluded": excluded}
    if errors:
        record["error"] = {name: float(f"{error:.2g}") for name, error in errors.items()}
    return {name: call for name, call in calls.items() if name not in excluded}, record


@contextmanager
def deterministic(mode: bool) -> Iterator[None]:
    torch.use_deterministic_algorithms(mode)
    try:
        yield
    finally:
        torch.use_deterministic_algorithms(False)


def measure(contest: Contest, copy_rate: float, without: list[str]) -> dict[str, Any]:
    present = {name: call for name, call in contest.calls.items() if call and name not in without}
    calls, record = checked(present, contest)
    calls |= contest.bounds
    device = timing.device_times(calls)
    clocks = {
        "device": device,
        "wall": timing.wall_times(calls, device),
        "graph": {n: timing.graph_time(c) for n, c in calls.items() if n in contest.capturable},
    }
    return {
        "floor": round(contest.fewest_bytes / copy_rate, 4),
        **{clock: {n: round(t, 2) for n, t in times.items()} for clock, times in clocks.items()},
        "bytes": {name: timing.memory(calls[name]) for name in ("ours", "torch")},
        **record,
    }


def show(row: dict[str, Any]) -> None:
    print(f"floor {row['floor']:.1f} us", *(f"({n}: {why})" for n, why in row["excluded"].items()))
    for clock in ("device", "graph", "wall"):
        if row[clock]:
            print(f"    {clock:7}", *(f"{name} {t:.1f} " for name, t in row[clock].items()))


def fresh() -> dict[str, Any]:
    return {"copy_terabytes_per_second": round(timing.copy_rate() / 1e6, 3), "cases": {}}


def to_update(output: Path) -> dict[str, Any]:
    figures = report.earlier(output, "")
    if figures is None:
        raise SystemExit(f"no results to update: {report.path('')} is missing")
    report.require_same_setup(figures)
    return figures


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("filter", nargs="?", default="", help="a regular expression for case names")
    parser.add_argument("--list", action="store_true", help="print the cases' names and stop")
    peers = ["compiled", "CUB", "FlagGems", "triton_kernels", "Liger", "ScatterMoE", "vLLM"]
    peers += ["cuSPARSE", "torch_scatter", "FlashInfer"]
    parser.add_argument("--without", nargs="+", default=[], choices=peers, help="peers to skip")
    parser.add_argument("--output", type=Path, help="default: benchmarks/results/<GPU>.json")
    parser.add_argument("--update", action="store_true", help="keep the results' other cases")
    options = parser.parse_args()

    cases = {name: case for name, case in all_cases() if re.search(options.filter, name)}
    if not cases:
        parser.error(f"no case matches {options.filter!r}; see --list")
    if options.list:
        print(*cases, sep="\n")
        return
    if not torch.cuda.is_available():
        parser.error("the benchmarks need a GPU")

    # A partial run must not replace a full one.
    is_partial = (options.filter or options.without) and not options.update
    output = options.output or report.path(".partial" if is_partial else "")
    figures = to_update(output) if options.update else fresh()
    # Updated rows share the file's copy rate, so that all of its floors compare.
    rows, copy_rate = figures["cases"], 1e6 * figures["copy_terabytes_per_second"]
    # Whatever the filter, since the experts that a few tokens choose set a layer's time.
    seeds = {name: seed for seed, (name, _) in enumerate(all_cases(), start=1)}
    bitsieve = get_kernel("bitsieve/bitsieve", version=1)
    print(f"{torch.cuda.get_device_name()}: a copy moves {copy_rate / 1e6:.2f} TB/s")
    for number, (name, case) in enumerate(cases.items(), start=1):
        print(f"[{number}/{len(cases)}] {name}: ", end="", flush=True)
        torch.manual_seed(seeds[name])
        contest = case(bitsieve)
        with deterministic(contest.deterministic):
            row = measure(contest, copy_rate, options.without)
        del contest  # frees its tensors before the next case makes its own
        show(row)
        if name in rows and (lost := rows[name]["device"].keys() - row["device"].keys()):
            print("    no longer has", ", ".join(sorted(lost)))
        rows[name] = {**row, "date": report.header()["date"]} if options.update else row
        figures["cases"] = {title: rows[title] for title, _ in all_cases() if title in rows} | rows
        report.write(output, figures)
    if not (options.filter or options.update):
        report.write(output, {**figures, "first_call_seconds": first_call.measure()})
    print(f"wrote {output}")


if __name__ == "__main__":
    main()
