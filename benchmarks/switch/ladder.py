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
from collections.abc import Iterator
from pathlib import Path
from typing import Any, Callable, NamedTuple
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


class Rung(NamedTuple):
    model: nn.Module
    edges: int
    dtype: torch.dtype


class Contender(NamedTuple):
    model: Any
    context: Callable[[], Any] = contextlib.nullcontext


def rungs(pattern: str) -> Iterator[tuple[str, Rung]]:
    import torch_geometric.nn

    for model_name, dtype_name, edges in itertools.product(MODELS, DTYPES, NODES_FOR_EDGES):
        if re.search(pattern, name := f"{model_name}, {dtype_name}, {edges}"):
            random.seed(0)
            torch.manual_seed(0)
            (kind, keywords), dtype = MODELS[model_name], DTYPES[dtype_name]
            model = getattr(torch_geometric.nn, kind)(WIDTH, WIDTH, LAYERS, CLASSES, **keywords)
            yield name, Rung(model.to("cuda", dtype), edges, dtype)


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


def check(rung: Rung, theirs: Contender, ours: Contender) -> None:
    """Our gradients must be about as near to eager float32's as theirs."""
    batch = draw(rung.edges, 1, rung.dtype)

    def gradients(contender: Contender, batch: Batch) -> Tensor:
        with contender.context():
            return torch.cat([x.flatten().float() for x in step(contender.model, batch)])

    exact = gradients(Contender(copy.deepcopy(rung.model).float()), (batch[0].float(), *batch[1:]))
    their_gap, our_gap = (relative_error(gradients(each, batch), exact) for each in (theirs, ours))
    if not our_gap <= 1.5 * their_gap + 1e-3:
        raise SystemExit(f"wrong gradients: {our_gap:.2g} off, beside {their_gap:.2g}")


def measure(rung: Rung, contenders: dict[str, Contender]) -> dict[str, float]:
    """The first contender is the baseline."""

    def time_steps(contender: Contender, scale: float) -> float:
        batches = [draw(rung.edges, scale, rung.dtype) for _ in range(STEPS + 1)]
        with contender.context():
            step(contender.model, batches.pop())  # Changing over leaves the host's caches cold.
            return timing.wall_time(lambda: step(contender.model, batches.pop()), STEPS)

    estimate = min(time_steps(contender, 1.1) for contender in contenders.values())
    turns = max(int(MICROSECONDS_EACH / (STEPS * estimate)), FEWEST_TURNS)
    times: dict[str, list[float]] = {name: [] for name in contenders}
    for _ in range(turns):
        scale = random.uniform(0.9, 1.1)
        for name in random.sample(list(contenders), len(contenders)):
            times[name].append(time_steps(contenders[name], scale))
    # A turn's sizes and the host's drift are shared, so its ratios are steadier than its times.
    baseline = next(iter(times.values()))
    typical = statistics.median(baseline)
    ratios = {name: map(operator.truediv, each, baseline) for name, each in times.items()}
    return {name: round(typical * statistics.median(each)) for name, each in ratios.items()}


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("filter", nargs="?", default="", help="a regular expression for the rungs")
    parser.add_argument("--output", type=Path, help="default: benchmarks/results/<GPU>.ladder.json")
    options = parser.parse_args()
    if not torch.cuda.is_available():
        parser.error("the benchmarks need a GPU")

    bitsieve, records = get_kernel("bitsieve/bitsieve", version=1), {}
    output = options.output or report.path(".partial" if options.filter else ".ladder")
    for name, rung in rungs(options.filter):
        contenders = {
            "torch": Contender(rung.model),
            "handed back": Contender(rung.model, lambda: handing_all_back(bitsieve)),
            "ours": Contender(rung.model, bitsieve.accelerate),
        }
        check(rung, contenders["torch"], contenders["ours"])
        with bitsieve.accelerate() as switch:
            step(rung.model, draw(rung.edges, 1, rung.dtype))
        records[name] = {"wall": measure(rung, contenders), "calls": switch.calls}
        print(name, records[name], flush=True)
        report.write(output, {"rungs": records})


if __name__ == "__main__":
    main()
