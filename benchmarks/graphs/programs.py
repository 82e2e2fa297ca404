"""Check and time a training step of graph models: on `Edges`, and in torch-geometric."""

from __future__ import annotations

import argparse
import random
import re
import statistics
from pathlib import Path
from typing import Any, Callable, NamedTuple

import torch
from kernels import get_kernel
from torch import Tensor

from .. import report, timing
from ..cases.contest import relative_error
from . import models, shapes

TURNS, MOST_ERROR = 7, 1e-3


class Program(NamedTuple):
    """If it has `new_batches`, each step has another graph of about this size, and sorts it."""

    model: type[models.Model]
    shape: Callable[[int, int], Tensor]
    nodes: int
    edges: int
    new_batches: bool = False


PROGRAMS = {
    "GCN": Program(models.GCN, shapes.power_law, shapes.NODES, shapes.EDGES),
    "TransformerConv": Program(models.Transformer, shapes.power_law, shapes.NODES, shapes.EDGES),
    "SchNet, on forces": Program(models.SchNet, shapes.spatial, 32_768, 1_000_000),
    "GCN, new batches": Program(models.GCN, shapes.uniform, 10_000, 40_000, True),
    "TransformerConv, new batches": Program(
        models.Transformer, shapes.uniform, 10_000, 40_000, True
    ),
}


class Batch(NamedTuple):
    x: Tensor
    labels: Tensor
    graph: Tensor


class Trial:
    def __init__(self, program: Program) -> None:
        torch.manual_seed(0)
        self.program, self.model, self._sizes = program, program.model().cuda(), random.Random(0)
        self._bitsieve = get_kernel("bitsieve/bitsieve", version=1)
        self._first = self._new_batch()
        self._edges = self.model.edges(self._bitsieve, self._first.graph, len(self._first.x))
        self.forwards: dict[str, Any] = {"ours": self._on_edges, "eager": self.model}
        # torch.compile has no second derivatives.
        if program.model is not models.SchNet:
            self.forwards["compiled"] = torch.compile(self.model, dynamic=program.new_batches)

    def step(self, name: str, batch: Batch) -> tuple[Tensor, ...]:
        result = self.forwards[name](batch.x, batch.graph)
        loss = self.model.loss(result, batch.x, batch.labels)
        return torch.autograd.grad(loss, list(self.model.parameters()), materialize_grads=True)

    def draw(self) -> Batch:
        return self._new_batch() if self.program.new_batches else self._first

    def measure(self) -> dict[str, Any]:
        batch, steps = self.draw(), 20 if self.program.new_batches else 1
        gradients = {
            name: torch.cat([x.flatten() for x in self.step(name, batch)]) for name in self.forwards
        }
        if not (error := relative_error(gradients["ours"], gradients["eager"])) <= MOST_ERROR:
            raise SystemExit(f"the gradients are {error:.2g} from torch-geometric's")
        times: dict[str, list[float]] = {name: [] for name in self.forwards}
        for name in times:  # Some sizes take other paths, for us and for the compiler.
            self._time(name, 5 * steps)
        for _ in range(TURNS):
            for name, samples in times.items():
                samples.append(self._time(name, steps))
        return {
            "wall": {name: round(statistics.median(samples)) for name, samples in times.items()},
            "peak": {name: self._peak(name, batch) for name in times},
            "gradient_error": float(f"{error:.2g}"),
        }

    def _time(self, name: str, steps: int) -> float:
        batches = [self.draw() for _ in range(steps)]
        return timing.wall_time(lambda: self.step(name, batches.pop()), steps)

    def _peak(self, name: str, batch: Batch) -> int:
        return timing.memory(lambda: self.step(name, batch))["peak"]

    def _on_edges(self, x: Tensor, graph: Tensor) -> Tensor:
        is_new = self.program.new_batches
        edges = self.model.edges(self._bitsieve, graph, len(x)) if is_new else self._edges
        return self.model.on_edges(x, edges)

    def _new_batch(self) -> Batch:
        model, shape, nodes, edges, varies = self.program
        if varies:
            nodes, edges = (round(n * self._sizes.uniform(0.9, 1.1)) for n in (nodes, edges))
        with torch.device("cuda"):
            x, labels = self.model.inputs(nodes)
        return Batch(x.requires_grad_(model is models.SchNet), labels, shape(nodes, edges))


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("filter", nargs="?", default="", help="a regular expression for the names")
    parser.add_argument("--output", type=Path, help="default: benchmarks/results/<GPU>.models.json")
    options = parser.parse_args()
    if not (names := [name for name in PROGRAMS if re.search(options.filter, name)]):
        parser.error(f"no program matches {options.filter!r}; choose from {', '.join(PROGRAMS)}")
    if not torch.cuda.is_available():
        parser.error("the benchmarks need a GPU")

    output, records = options.output or report.path(".partial" if options.filter else ".models"), {}
    for name in names:
        torch.compiler.reset()
        records[name] = Trial(PROGRAMS[name]).measure()
        print(name, records[name], flush=True)
        report.write(output, {"models": records})


if __name__ == "__main__":
    main()
