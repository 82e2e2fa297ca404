"""Check and time `topk` beside torch's, on random problems in any dim, dtype and k."""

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
from torch import Tensor

from .. import report, timing

DTYPES = (
    *("float32", "float32", "float32", "bfloat16", "bfloat16", "float16", "float64"),
    *("int64", "int32", "int16", "int8", "uint8"),
)
FEWEST_ELEMENTS, MOST_ELEMENTS, SHORTEST_LINE = 2**20, 2**27, 4
REPEATS = 5


def problem(seed: int) -> dict[str, Any]:
    """The elements, the line's length and k are each uniform in their logarithm."""
    draw = random.Random(seed)

    def between(low: float, high: float) -> int:
        return round(math.exp(draw.uniform(math.log(low), math.log(high))))

    elements = between(FEWEST_ELEMENTS, MOST_ELEMENTS)
    length = between(SHORTEST_LINE, elements)
    if draw.random() < 0.5 and length > 64:  # Half of all lengths are round.
        length -= length % 64
    lines = math.ceil(elements / length)
    inner = draw.choice([1, 1, lines, between(1, lines)])
    return {
        "shape": [math.ceil(lines / inner), length, inner],
        "dtype": draw.choice(DTYPES),
        "k": between(1, length),
        "largest": draw.random() < 0.7,
        "sorted": draw.random() < 0.6,
    }


def operands(described: dict[str, Any]) -> tuple[Tensor, int, int, bool, bool]:
    shape, dtype = described["shape"], getattr(torch, described["dtype"])
    x = torch.empty(shape, dtype=dtype, device="cuda")
    x = x.normal_() if dtype.is_floating_point else x.random_()
    return x, described["k"], 1, described["largest"], described["sorted"]


def measure(bitsieve: Any, seed: int) -> dict[str, Any]:
    torch.manual_seed(seed)
    arguments = operands(described := problem(seed))
    calls = {"ours": partial(bitsieve.topk, *arguments), "torch": partial(torch.topk, *arguments)}
    if not all(map(torch.equal, calls["ours"](), bitsieve.reference.topk(*arguments))):
        raise SystemExit(f"bitsieve's result is wrong for {described}")
    times = timing.device_times(calls, REPEATS)
    return described | {name: round(time, 1) for name, time in times.items()}


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--count", type=int, default=200, help="the number of problems")
    parser.add_argument("--seed", type=int, default=0, help="the first problem's seed")
    parser.add_argument("--output", type=Path, help="default: benchmarks/results/<GPU>.ranks.json")
    options = parser.parse_args()
    if not torch.cuda.is_available():
        parser.error("the sweep needs a GPU")

    bitsieve, rows = get_kernel("bitsieve/bitsieve", version=1), []
    for seed in range(options.seed, options.seed + options.count):
        rows.append(row := measure(bitsieve, seed))
        print(f"[{seed}] {row['torch'] / row['ours']:.2f}x", *row.values(), flush=True)
    report.write(options.output or report.path(".ranks"), {"problems": rows})
    speedups = [row["torch"] / row["ours"] for row in rows]
    print(f"worst {min(speedups):.2f}x, geometric mean {statistics.geometric_mean(speedups):.2f}x")


if __name__ == "__main__":
    main()
