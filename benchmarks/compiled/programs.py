"""Check and time a training step of unchanged models, under Inductor and under our backend."""

from __future__ import annotations

import argparse
import re
import statistics
from pathlib import Path
from typing import Any

import torch

from .. import report
from .contender import WAYS, Contender
from .models import GRAPHS, PROGRAMS

TURNS = 5


def contenders_of(name: str) -> dict[str, Contender]:
    return {way: Contender(name, way) for way in WAYS if name in GRAPHS or way != "deterministic"}


def check(name: str, contenders: dict[str, Contender]) -> dict[str, float]:
    """Our gradients must be about as near to eager torch's as Inductor's are."""
    gaps = {way: float(f"{contenders[way].ask('gap'):.2g}") for way in contenders if way != "eager"}
    # Eager torch's own sums in bf16 put GraphSAGE's gradients 2% off.
    if not max(gaps.values()) <= 1.5 * gaps["compiled"] + (0.03 if "bf16" in name else 1e-4):
        raise SystemExit(f"{name}: wrong gradients, which are so far from eager torch's: {gaps}")
    if "deterministic" in contenders and not contenders["deterministic"].ask("repeats"):
        raise SystemExit(f"{name}: other bits on a second run in deterministic mode")
    return gaps


def measure(name: str, contenders: dict[str, Contender]) -> dict[str, Any]:
    gaps = check(name, contenders)
    times: dict[str, list[float]] = {way: [] for way in contenders}
    for turn in range(TURNS):
        # Eager torch is only there for scale, and takes the longest.
        ways = sorted(way for way in contenders if way != "eager" or not turn)
        for way in reversed(ways) if turn % 2 else ways:
            times[way].append(contenders[way].ask("wall"))
    return {
        "wall": {way: round(statistics.median(each)) for way, each in times.items()},
        "peak": {way: each.ask("peak") for way, each in contenders.items()},
        "gradient_gap": gaps,
        "replaced": contenders["ours"].ask("replaced"),
    }


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("filter", nargs="?", default="", help="a regular expression for the names")
    parser.add_argument(
        "--output", type=Path, help="default: benchmarks/results/<GPU>.backend.json"
    )
    options = parser.parse_args()
    if not (names := [name for name in PROGRAMS if re.search(options.filter, name)]):
        parser.error(f"no program matches {options.filter!r}; choose from {', '.join(PROGRAMS)}")
    if not torch.cuda.is_available():
        parser.error("the benchmarks need a GPU")

    output = options.output or report.path(".partial" if options.filter else ".backend")
    records = {}
    for name in names:
        contenders = contenders_of(name)
        seconds = {way: contenders[way].ask("first_steps") for way in contenders if way != "eager"}
        records[name] = measure(name, contenders) | {"compile_seconds": seconds}
        print(name, records[name], flush=True)
        report.write(output, {"programs": records})
        for each in contenders.values():
            each.close()


if __name__ == "__main__":
    main()
