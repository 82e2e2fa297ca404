"""Check and time a training step of unchanged models: eager, with the switch, and compiled."""

from __future__ import annotations

import argparse
import contextlib
import copy
import re
import statistics
import time
from pathlib import Path
from typing import Any

import torch
from kernels import get_kernel
from torch import Tensor, nn

from .. import report, timing
from ..cases.contest import relative_error
from .models import PROGRAMS, Program

TURNS, STEPS = 12, 3
MOST_GAP = 0.05  # torch's own 16-bit sums put GraphSAGE's gradients 2% off


def step(program: Program, model: nn.Module, batch: tuple[Any, ...]) -> tuple[Tensor, ...]:
    """Return the loss and its gradients."""
    loss, weights = program.loss(model, *batch), [x for x in model.parameters() if x.requires_grad]
    return loss.detach(), *torch.autograd.grad(loss, weights, materialize_grads=True)


def time_compiling(program: Program, model: nn.Module) -> float:
    """The seconds of the first three steps, since the second batch can bring new sizes."""
    start = time.perf_counter()
    for _ in range(3):
        step(program, model, program.draw())
    torch.cuda.synchronize()
    return round(time.perf_counter() - start, 1)


def time_steps(program: Program, model: nn.Module) -> float:
    batches = [program.draw() for _ in range(STEPS)]
    return timing.wall_time(lambda: step(program, model, batches.pop()), STEPS)


class Trial:
    """One program's contenders. Each is a model, and a context to run it in."""

    def __init__(self, name: str) -> None:
        torch.manual_seed(0)
        self.name, self.program = name, PROGRAMS[name]()
        self.accelerate = get_kernel("bitsieve/bitsieve", version=1).accelerate
        self.contenders: dict[str, tuple[Any, Any]] = {
            "torch": (self.program.model, contextlib.nullcontext),
            "ours": (self.program.model, self.accelerate),
        }
        self.record: dict[str, Any] = {}

    def compile(self) -> None:
        model: Any = torch.compile(self.program.model)
        self.record["compile_seconds"] = time_compiling(self.program, model)
        self.contenders["compiled"] = model, contextlib.nullcontext

    def check(self) -> None:
        """The switch's gradients must be near torch's, and about as near to float64's."""
        batch = self.program.draw()

        def results(model: nn.Module, batch: tuple[Any, ...]) -> tuple[Tensor, Tensor]:
            torch.manual_seed(1)
            loss, *gradients = step(self.program, model, batch)
            return loss.float(), torch.cat([x.flatten().float() for x in gradients])

        wide = tuple(x.double() if x.is_floating_point() else x for x in batch)
        exact = results(copy.deepcopy(self.program.model).double(), wide)
        errors, gradients = {}, {}
        for name, (model, context) in self.contenders.items():
            with context():
                loss, gradients[name] = results(model, batch)
            errors[name] = list(map(relative_error, (loss, gradients[name]), exact))
        for at, what in enumerate(("loss_error", "gradient_error")):
            self.record[what] = {name: float(f"{both[at]:.2g}") for name, both in errors.items()}
        # An untrained detector's gradients in bf16 are nothing like float64's, even in torch.
        gap = relative_error(gradients["ours"], gradients["torch"])
        if not (gap <= MOST_GAP and errors["ours"][1] <= 1.5 * errors["torch"][1] + 1e-5):
            raise SystemExit(f"{self.name}: wrong gradients, {gap:.2g} from torch's: {errors}")

    def time(self) -> None:
        """Each step has a new batch: one that came twice would find cuBLAS's choices made."""
        times: dict[str, list[float]] = {name: [] for name in self.contenders}
        for turn in range(TURNS):
            for name in sorted(times, reverse=bool(turn % 2)):
                model, context = self.contenders[name]
                with context():
                    times[name].append(time_steps(self.program, model))
        with self.accelerate() as switch:
            step(self.program, self.program.model, self.program.draw())
        self.record["wall"] = {name: round(statistics.median(each)) for name, each in times.items()}
        self.record["calls"] = switch.calls


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("filter", nargs="?", default="", help="a regular expression for the names")
    parser.add_argument("--eager", action="store_true", help="leave torch.compile out")
    parser.add_argument(
        "--output", type=Path, help="default: benchmarks/results/<GPU>.programs.json"
    )
    options = parser.parse_args()
    if not (names := [name for name in PROGRAMS if re.search(options.filter, name)]):
        parser.error(f"no program matches {options.filter!r}; choose from {', '.join(PROGRAMS)}")
    if not torch.cuda.is_available():
        parser.error("the benchmarks need a GPU")

    is_partial, records = options.filter or options.eager, {}
    output = options.output or report.path(".partial" if is_partial else ".programs")
    for name in names:
        trial = Trial(name)
        if not options.eager:
            trial.compile()
        trial.check()
        trial.time()
        records[name] = trial.record
        print(name, trial.record, flush=True)
        report.write(output, {"programs": records})
        del trial
        torch.compiler.reset()


if __name__ == "__main__":
    main()
