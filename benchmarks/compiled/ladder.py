"""The switch's ladder of new batches, compiled with `dynamic=True` by Inductor and by us."""

from __future__ import annotations

import argparse
from pathlib import Path
from typing import Any

import torch
from kernels import get_kernel
from torch._dynamo.utils import counters

from .. import report
from ..switch.ladder import Contender, Rung, check, draw, measure, rungs, step
from .log import Log


class Trial:
    """One rung, compiled at its own size."""

    def __init__(self, rung: Rung, log: Log) -> None:
        torch.compiler.reset()
        # A graph from another rung's cache would be tuned for that rung's size.
        torch.compiler.config.force_disable_caches = True
        # Both contenders' graphs hang on the same functions.
        torch._dynamo.config.recompile_limit = 64
        backends = {
            "compiled": "inductor",
            "ours": get_kernel("bitsieve/bitsieve", version=1).backend,
        }
        self.rung, self.contenders, self.graphs = rung, {}, {}
        for name, backend in backends.items():
            before, model = _graphs(), torch.compile(rung.model, backend=backend, dynamic=True)
            for scale in (1, 0.9, 1.1):
                step(model, draw(rung.edges, scale, rung.dtype))  # type: ignore[arg-type]
            self.contenders[name], self.graphs[name] = Contender(model), _graphs() - before
        self.replaced = log.replaced()

    def record(self) -> dict[str, Any]:
        before = _graphs()
        check(self.rung, self.contenders["compiled"], self.contenders["ours"])
        return {
            "wall": measure(self.rung, self.contenders),
            "graphs": self.graphs,
            "later_graphs": _graphs() - before,
            "replaced": self.replaced,
        }


def _graphs() -> int:
    return counters["stats"]["unique_graphs"]


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("filter", nargs="?", default="", help="a regular expression for the rungs")
    parser.add_argument(
        "--output", type=Path, help="default: benchmarks/results/<GPU>.backend-ladder.json"
    )
    options = parser.parse_args()
    if not torch.cuda.is_available():
        parser.error("the benchmarks need a GPU")

    output = options.output or report.path(".partial" if options.filter else ".backend-ladder")
    log, records = Log(), {}
    for name, rung in rungs(options.filter):
        records[name] = Trial(rung, log).record()
        print(name, records[name], flush=True)
        report.write(output, {"rungs": records})


if __name__ == "__main__":
    main()
