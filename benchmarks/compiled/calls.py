"""Check and time two of our own calls in compiled code, beside torch's spelling of each."""

from __future__ import annotations

import argparse
from collections.abc import Callable
from functools import partial
from pathlib import Path
from typing import Any

import torch
from kernels import get_kernel
from torch import Tensor

from .. import report, timing
from ..cases.contest import BF16, F32, agree, data, label

TOKENS, VOCABULARY = 8192, 151_936
TABLE_BYTES, WIDTH = 1 << 32, 1024
IGNORED = -100

Calls = dict[str, timing.Call]


def three_ways(bitsieve: Any, torchs: Callable[..., Any], ours: Callable[..., Any]) -> Any:
    compiled = partial(torch.compile, dynamic=False)
    return {
        "torch's spelling": compiled(torchs),
        "ours under Inductor": compiled(ours),
        "ours": compiled(ours, backend=bitsieve.backend),
    }


def log_probabilities(bitsieve: Any, trains: bool) -> Calls:
    logits = data(TOKENS, VOCABULARY, dtype=BF16).requires_grad_(trains)
    labels = torch.randint(VOCABULARY, (TOKENS, 1), device="cuda")
    labels[::10] = IGNORED

    def torchs(logits: Tensor, labels: Tensor) -> Tensor:
        return logits.log_softmax(-1).gather(1, labels.clamp(min=0)).where(labels >= 0, 0)

    def ours(logits: Tensor, labels: Tensor) -> Tensor:
        return bitsieve.gather(logits.log_softmax(-1), 1, labels, fill_value=0)

    def call(function: Callable[..., Tensor]) -> Tensor:
        picked = function(logits, labels)
        return torch.autograd.grad(picked.sum(), logits)[0] if trains else picked

    calls: Calls = {
        name: partial(call, each) for name, each in three_ways(bitsieve, torchs, ours).items()
    }
    require(agree(calls["ours"](), calls["torch's spelling"](), tolerance=0.01))
    return calls


def table_update(bitsieve: Any, rows: int, dtype: torch.dtype) -> Calls:
    table = data(TABLE_BYTES // (WIDTH * dtype.itemsize), WIDTH, dtype=dtype)
    ids, source = torch.randint(len(table), (rows,), device="cuda"), data(rows, WIDTH, dtype=dtype)

    def torchs(table: Tensor, ids: Tensor, source: Tensor) -> None:
        table.index_add_(0, ids, source)

    def ours(table: Tensor, ids: Tensor, source: Tensor) -> None:
        bitsieve.index_add_(table, 0, ids, source)

    ways, expected = three_ways(bitsieve, torchs, ours), table.index_add(0, ids, source)
    ways["ours"](table, ids, source)
    require(agree(table, expected, tolerance=0.01) and agree(table[ids], expected[ids], 0.01))
    return {name: partial(each, table, ids, source) for name, each in ways.items()}


def require(is_right: bool) -> None:
    if not is_right:
        raise SystemExit("our result is not torch's")


CASES: dict[str, Callable[[Any], Calls]] = {
    "gather of log_softmax": partial(log_probabilities, trains=False),
    "gather of log_softmax, and its gradient": partial(log_probabilities, trains=True),
    **{
        f"index_add_, {rows} rows, {label(dtype)}": partial(table_update, rows=rows, dtype=dtype)
        for dtype in (F32, BF16)
        for rows in (1024, 8192, 65_536)
    },
}


def measure(calls: Calls) -> dict[str, Any]:
    device = timing.device_times(calls, repeats=9)
    return {
        "device": {name: round(time) for name, time in device.items()},
        "wall": {name: round(time) for name, time in timing.wall_times(calls, device).items()},
        "peak": {name: timing.memory(call)["peak"] for name, call in calls.items()},
    }


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument(
        "--output", type=Path, help="default: benchmarks/results/<GPU>.backend-calls.json"
    )
    options = parser.parse_args()
    if not torch.cuda.is_available():
        parser.error("the benchmarks need a GPU")

    bitsieve, records = get_kernel("bitsieve/bitsieve", version=1), {}
    for name, case in CASES.items():
        torch.compiler.reset()
        records[name] = measure(case(bitsieve))
        print(name, records[name], flush=True)
        report.write(options.output or report.path(".backend-calls"), {"calls": records})


if __name__ == "__main__":
    main()
