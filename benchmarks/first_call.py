"""The seconds that a function's first call takes, with Triton's disk cache empty and full."""

from __future__ import annotations

import json
import os
import subprocess
import sys
import tempfile
import time
from typing import Any, Callable

import torch
from kernels import get_kernel


def _time_calls() -> dict[str, float]:
    bitsieve = get_kernel("bitsieve/bitsieve", version=1)
    x = torch.randn(8192, 128, device="cuda")
    mask, index = x > 0, x.argsort()
    calls: dict[str, Callable[[], Any]] = {
        "pack_bits, which also starts Triton": lambda: bitsieve.pack_bits(mask),
        "masked_select": lambda: bitsieve.masked_select(x, mask),
        "gather": lambda: bitsieve.gather(x, 1, index),
        "compaction": lambda: bitsieve.compaction(x, index, mask),
        "index_add": lambda: bitsieve.index_add(x, 0, index[:, 0], x),
        "Edges.aggregate": lambda: bitsieve.Edges(index[:, 0], index[:, 1], len(x)).aggregate(x),
        "topk": lambda: bitsieve.topk(x, 8),
        "moe.route": lambda: bitsieve.moe.route(x, 8),
        "moe.plan": lambda: bitsieve.moe.plan(index[:, :8], 128),
    }
    seconds = {}
    for name, call in calls.items():
        torch.cuda.synchronize()
        start = time.perf_counter()
        call()
        torch.cuda.synchronize()
        seconds[name] = round(time.perf_counter() - start, 3)
    return seconds


def measure() -> dict[str, dict[str, float]]:
    with tempfile.TemporaryDirectory() as cache:
        command, env = [sys.executable, "-m", __name__], {**os.environ, "TRITON_CACHE_DIR": cache}
        return {
            state: json.loads(subprocess.check_output(command, env=env))
            for state in ("empty", "full")
        }


if __name__ == "__main__":
    print(json.dumps(_time_calls()))
