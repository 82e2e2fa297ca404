"""Check and time `Edges.aggregate` on random graphs, beside cuSPARSE and compiled torch."""

from __future__ import annotations

import argparse
import math
import random
import statistics
from functools import partial
from pathlib import Path
from typing import Any

import torch
from kernels import get_kernel

from .. import report, timing
from ..cases.contest import BF16, F32, data, label, relative_error
from . import shapes

# Each width and dtype costs the peer a compilation, so there are few.
WIDTHS = (
    *(1, 2, 3, 4, 7, 8, 12, 16, 24, 32, 37, 48),
    *(64, 75, 100, 128, 129, 200, 256, 300, 433, 512, 602, 1024),
)
FEWEST_EDGES, MOST_EDGES, MOST_MESSAGE_ELEMENTS = 2e5, 2e7, 2e9
REPEATS = 5

_compiled = torch.compile(shapes.aggregate, fullgraph=True, dynamic=False)


def problem(bitsieve: Any, seed: int) -> tuple[dict[str, Any], dict[str, timing.Call]]:
    """Return its description and its contenders, after checking ours."""
    draw = random.Random(seed)
    torch.manual_seed(seed)

    def between(low: float, high: float) -> float:
        return math.exp(draw.uniform(math.log(low), math.log(high)))

    width, kind = WIDTHS[seed % len(WIDTHS)], draw.choice(sorted(shapes.KINDS))
    dtype = draw.choice([F32, F32, BF16])
    count = int(between(FEWEST_EDGES, min(MOST_EDGES, MOST_MESSAGE_ELEMENTS / width)))
    nodes = int(count / between(2, 100))
    graph, x = shapes.KINDS[kind](nodes, count), data(nodes, width, dtype=dtype)
    weights = torch.rand(count, dtype=dtype, device="cuda")
    matrix, operands = shapes.as_csr(graph, weights, nodes), (x, weights, *map(torch.clone, graph))
    for operand in operands:
        torch._dynamo.mark_dynamic(operand, 0)
    calls: dict[str, timing.Call] = {
        "ours": partial(bitsieve.Edges(*graph, nodes).aggregate, x, weights),
        "cuSPARSE": lambda: matrix @ x,
        "compiled": partial(_compiled, *operands),
    }
    described = {
        "kind": kind,
        "nodes": nodes,
        "edges": count,
        "width": width,
        "dtype": label(dtype),
    }
    error = relative_error(calls["ours"](), matrix.float() @ x.float())
    if not error <= (1e-5 if dtype is F32 else 4e-3):
        raise SystemExit(f"bitsieve's result is wrong by {error:.2g} for {described}")
    return described, calls


def speedup(row: dict[str, Any]) -> float:
    return min(row["cuSPARSE"], row["compiled"]) / row["ours"]


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--count", type=int, default=200, help="the number of graphs")
    parser.add_argument("--seed", type=int, default=0, help="the first graph's seed")
    parser.add_argument("--output", type=Path, help="default: benchmarks/results/<GPU>.graphs.json")
    options = parser.parse_args()
    if not torch.cuda.is_available():
        parser.error("the sweep needs a GPU")

    torch._dynamo.config.recompile_limit = 4 * len(WIDTHS)
    bitsieve, rows = get_kernel("bitsieve/bitsieve", version=1), []
    for seed in range(options.seed, options.seed + options.count):
        row, calls = problem(bitsieve, seed)
        row |= {name: round(time, 1) for name, time in timing.device_times(calls, REPEATS).items()}
        print(f"[{seed}] {speedup(row):.2f}x", row, flush=True)
        rows.append(row)
    report.write(options.output or report.path(".graphs"), {"graphs": rows})
    speedups = list(map(speedup, rows))
    print(f"worst {min(speedups):.2f}x, geometric mean {statistics.geometric_mean(speedups):.2f}x")


if __name__ == "__main__":
    main()
