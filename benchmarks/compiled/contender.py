"""One way to run one program, in a process of its own, so that its caches start empty."""

from __future__ import annotations

import multiprocessing
import os
from concurrent.futures import ProcessPoolExecutor
from tempfile import TemporaryDirectory
from typing import Any

import torch
from kernels import get_kernel

from .. import timing
from ..cases.contest import relative_error
from ..switch.programs import step, time_compiling, time_steps
from .log import Log
from .models import PROGRAMS

WAYS = "eager", "compiled", "ours", "deterministic"


class Contender:
    """`ask(name)` calls that method of a `Runner` in the other process."""

    def __init__(self, program: str, way: str) -> None:
        self._caches = TemporaryDirectory()
        self._process = ProcessPoolExecutor(
            1, multiprocessing.get_context("spawn"), _start, (program, way, self._caches.name)
        )

    def ask(self, method: str) -> Any:
        return self._process.submit(_answer, method).result()

    def close(self) -> None:
        self._process.shutdown()
        self._caches.cleanup()


class Runner:
    def __init__(self, program: str, way: str) -> None:
        torch.manual_seed(0)
        self.program, self.log = PROGRAMS[program](), Log()
        self.batch, self.model = self.program.draw(), self.program.model
        torch.use_deterministic_algorithms(way == "deterministic")
        backend = get_kernel("bitsieve/bitsieve", version=1).backend
        if way != "eager":
            chosen = "inductor" if way == "compiled" else backend
            self.model = torch.compile(self.model, backend=chosen)  # type: ignore[assignment]

    def first_steps(self) -> float:
        return time_compiling(self.program, self.model)

    def replaced(self) -> dict[str, int]:
        return self.log.replaced()

    def gap(self) -> float:
        """How far its gradients are from eager torch's."""
        return relative_error(self._gradients(self.model), self._gradients(self.program.model))

    def repeats(self) -> bool:
        return torch.equal(self._gradients(self.model), self._gradients(self.model))

    def peak(self) -> int:
        return timing.memory(lambda: step(self.program, self.model, self.batch))["peak"]

    def wall(self) -> float:
        step(self.program, self.model, self.batch)  # This fills the allocator's cache again.
        return time_steps(self.program, self.model)

    def _gradients(self, model: torch.nn.Module) -> torch.Tensor:
        torch.manual_seed(1)
        _, *gradients = step(self.program, model, self.batch)
        return torch.cat([x.flatten().float() for x in gradients])


_runner: Runner


def _start(program: str, way: str, caches: str) -> None:
    global _runner
    os.environ["TORCHINDUCTOR_CACHE_DIR"] = os.environ["TRITON_CACHE_DIR"] = caches
    os.environ["CUBLAS_WORKSPACE_CONFIG"] = ":4096:8"  # Deterministic mode asks for it.
    _runner = Runner(program, way)


def _answer(method: str) -> Any:
    answer = getattr(_runner, method)()
    torch.cuda.empty_cache()  # The contenders share the GPU's memory.
    return answer
