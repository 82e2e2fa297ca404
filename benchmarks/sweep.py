"""Check and time gather beside torch on random shapes, dims, dtypes and layouts."""

from __future__ import annotations

import argparse
import math
import random
import statistics
from pathlib import Path
from typing import Any, Callable

import torch
from kernels import get_kernel
from torch import Tensor

from . import report, timing

DTYPES = [torch.int8, torch.float16, torch.bfloat16, torch.float32, torch.int64, torch.float64]
FEWEST, MOST = 2**20, 2**26  # elements, of the input and of the index


def _permuted(x: Tensor, rng: random.Random) -> Tensor:
    order = rng.sample(range(x.ndim), x.ndim)
    return torch.empty_permuted(x.shape, order, dtype=x.dtype, device=x.device).copy_(x)


# Each returns the same values, laid out differently.
LAYOUTS: dict[str, Callable[[Tensor, random.Random], Tensor]] = {
    "contiguous": lambda x, _: x,
    "permuted": _permuted,
    "sliced": lambda x, _: torch.nn.functional.pad(x, (1, 2))[..., 1:-2],
    "stepped": lambda x, _: torch.stack([x, x], -1)[..., 0],
}


def _shapes(rng: random.Random) -> tuple[list[int], int, list[int]]:
    ndim = rng.choice([1, 2, 2, 2, 3, 3, 4])
    while True:
        shape = [int(2 ** rng.uniform(1, 2 + 36 / ndim)) for _ in range(ndim)]
        shape = [-(-size // 16) * 16 if rng.random() < 0.3 else size for size in shape]
        dim, index_shape = rng.randrange(ndim), list(shape)
        if rng.random() < 0.7:
            index_shape[dim] = math.ceil(shape[dim] * 2 ** rng.uniform(-5, 2))
        if all(FEWEST < math.prod(sizes) <= MOST for sizes in (shape, index_shape)):
            return shape, dim, index_shape


def problem(rng: random.Random) -> tuple[str, Tensor, int, Tensor]:
    shape, dim, index_shape = _shapes(rng)
    dtype, index_dtype = rng.choice(DTYPES), rng.choice([torch.int64, torch.int64, torch.int32])
    layout, index_layout = rng.choices(list(LAYOUTS), [3, 2, 1, 1], k=2)
    is_expanded = rng.random() < 0.3
    stored = [
        1 if is_expanded and other != dim and rng.random() < 0.7 else size
        for other, size in enumerate(index_shape)
    ]
    x = LAYOUTS[layout]((torch.randn(shape, device="cuda") * 30).to(dtype), rng)
    index = torch.randint(shape[dim], stored, dtype=index_dtype, device="cuda")
    index = LAYOUTS[index_layout](index, rng).expand(index_shape)
    tensors = (f"{t.dtype} {list(t.shape)} by {list(t.stride())}" for t in (x, index))
    return f"dim {dim}, " + ", index ".join(tensors).replace("torch.", ""), x, dim, index


def measure(bitsieve: Any, x: Tensor, dim: int, index: Tensor) -> dict[str, float]:
    calls = {"ours": lambda: bitsieve.gather(x, dim, index), "torch": lambda: x.gather(dim, index)}
    if not torch.equal(*(call() for call in calls.values())):
        raise SystemExit("bitsieve disagrees with torch")
    return {name: round(timing.device_time(call), 2) for name, call in calls.items()}


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--count", type=int, default=200, help="the number of problems")
    parser.add_argument("--seed", type=int, default=0, help="the first problem's seed")
    parser.add_argument("--output", type=Path, help="default: benchmarks/results/<GPU>.sweep.json")
    options = parser.parse_args()
    if not torch.cuda.is_available():
        parser.error("the sweep needs a GPU")

    bitsieve, rows = get_kernel("bitsieve/bitsieve", version=1), {}
    for seed in range(options.seed, options.seed + options.count):
        torch.manual_seed(seed)
        name, x, dim, index = problem(random.Random(seed))
        rows[name] = times = measure(bitsieve, x, dim, index)
        print(f"[{seed}] {times['torch'] / times['ours']:.2f}x  {name}", flush=True)

    speedups = [times["torch"] / times["ours"] for times in rows.values()]
    summary = {"worst": min(speedups), "geometric_mean": statistics.geometric_mean(speedups)}
    print(*(f"{name} {speedup:.3f}x" for name, speedup in summary.items()))
    output = options.output or report.path(".sweep")
    report.write(output, {"first_seed": options.seed, **summary, "cases": rows})


if __name__ == "__main__":
    main()
