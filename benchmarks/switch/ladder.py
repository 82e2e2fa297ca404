"""Check and time a training step of unchanged graph models, on a batch of a new size each time."""

from __future__ import annotations

import argparse
import contextlib
import copy
import itertools
import operator
import random
import re
import statistics
from pathlib import Path
from typing import Any
from unittest import mock

import torch
from kernels import get_kernel
from torch import Tensor, nn

from .. import report, timing
from ..cases.contest import relative_error

WIDTH, LAYERS, CLASSES = 128, 3, 64
MODELS: dict[str, tuple[str, dict[str, Any]]] = {
    "GraphSAGE": ("GraphSAGE", {}),
    "GCN": ("GCN", {}),
    "GATv2": ("GAT", {"v2": True, "heads": 4}),
}
DTYPES = {"float32": torch.float32, "bf16": torch.bfloat16}
NODES_FOR_EDGES = {
    10_000: 800,
    40_000: 2300,
    120_000: 10_000,
    400_000: 30_000,
    1_200_000: 90_000,
    4_000_000: 300_000,
}
STEPS, MICROSECONDS_EACH, FEWEST_TURNS = 3, 500_000, 3

Batch = tuple[Tensor, Tensor, Tensor]


def draw(edges: int, scale: float, dtype: torch.dtype) -> Batch:
    """A few nodes and edges more or less, so that no contender finds another's sizes."""
    nodes = int(NODES_FOR_EDGES[edges] * scale) + random.randrange(40)
    edges = int(edges * scale) + random.randrange(200)
    features = torch.randn(nodes, WIDTH, device="cuda", dtype=dtype)
    labels = torch.randint(CLASSES, (nodes,), device="cuda")
    return features, torch.randint(nodes, (2, edges), device="cuda"), labels


def step(model: nn.Module, batch: Batch) -> tuple[Tensor, ...]:
    features, edges, labels = batch
    loss = nn.functional.cross_entropy(model(features, edges).float(), labels)
    return torch.autograd.grad(loss, list(model.parameters()))


def handing_all_back(bitsieve: Any) -> Any:
    """A switch that costs the way into Python and out again, and takes nothing."""
    table = bitsieve._switch.table.TABLE
    refusing = {
        name: [row._replace(wins=lambda *_: False) for row in table[name]] for name in table
    }
    with mock.patch.dict(table, refusing):
        return bitsieve.accelerate()


def check(model: nn.Module, batch: Batch, bitsieve: Any) -> dict[str, tuple[int, int]]:
    """The switch's gradients must be about as near to float32's as torch's. Return its calls."""

    def gradients(model: nn.Module, batch: Batch) -> Tensor:
        return torch.cat([x.flatten().float() for x in step(model, batch)])

    exact = gradients(copy.deepcopy(model).float(), (batch[0].float(), *batch[1:]))
    torchs = relative_error(gradients(model, batch), exact)
    with bitsieve.accelerate() as switch:
        ours = relative_error(gradients(model, batch), exact)
    if not ours <= 1.5 * torchs + 1e-3:
        raise SystemExit(f"wrong gradients: {ours:.2g} off, where torch's are {torchs:.2g}")
    return switch.calls


def measure(
    model: nn.Module, edges: int, dtype: torch.dtype, contexts: dict[str, Any]
) -> dict[str, float]:
    def time_steps(context: Any, scale: float) -> float:
        batches = [draw(edges, scale, dtype) for _ in range(STEPS + 1)]
        with context():
            step(model, batches.pop())  # Opening a switch leaves the host's caches cold.
            return timing.wall_time(lambda: step(model, batches.pop()), STEPS)

    estimate = min(time_steps(context, 1.1) for context in contexts.values())
    turns = max(int(MICROSECONDS_EACH / (STEPS * estimate)), FEWEST_TURNS)
    times: dict[str, list[float]] = {name: [] for name in contexts}
    for _ in range(turns):
        scale = random.uniform(0.9, 1.1)
        for name in random.sample(list(contexts), len(contexts)):
            times[name].append(time_steps(contexts[name], scale))
    # A turn's sizes and the host's drift are shared, so its ratios are steadier than its times.
    typical = statistics.median(times["torch"])
    ratios = {name: map(operator.truediv, each, times["torch"]) for name, each in times.items()}
    return {name: round(typical * statistics.median(each)) for name, each in ratios.items()}


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("filter", nargs="?", default="", help="a regular expression for the rungs")
    parser.add_argument("--output", type=Path, help="default: benchmarks/results/<GPU>.ladder.json")
    options = parser.parse_args()
    if not torch.cuda.is_available():
        parser.error("the benchmarks need a GPU")
    import torch_geometric.nn

    bitsieve, rungs = get_kernel("bitsieve/bitsieve", version=1), {}
    contexts = {
        "torch": contextlib.nullcontext,
        "handed back": lambda: handing_all_back(bitsieve),
        "ours": bitsieve.accelerate,
    }
    output = options.output or report.path(".partial" if options.filter else ".ladder")
    for model_name, dtype_name, edges in itertools.product(MODELS, DTYPES, NODES_FOR_EDGES):
        if not re.search(options.filter, name := f"{model_name}, {dtype_name}, {edges}"):
            continue
        random.seed(0)
        torch.manual_seed(0)
        (kind, keywords), dtype = MODELS[model_name], DTYPES[dtype_name]
        model = getattr(torch_geometric.nn, kind)(WIDTH, WIDTH, LAYERS, CLASSES, **keywords)
        model = model.to("cuda", dtype)
        calls = check(model, draw(edges, 1, dtype), bitsieve)
        rungs[name] = {"wall": measure(model, edges, dtype, contexts), "calls": calls}
        print(name, rungs[name], flush=True)
        report.write(output, {"rungs": rungs})


if __name__ == "__main__":
    main()
