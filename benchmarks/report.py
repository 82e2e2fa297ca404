"""Writing figures to JSON, with what they were measured on."""

from __future__ import annotations

import datetime
import importlib.metadata
import json
import re
from pathlib import Path
from typing import Any

import torch

_PACKAGES = (
    "triton",
    "kernels",
    "transformers",
    "flag_gems",
    "liger_kernel",
    "triton_kernels",
    "vllm",
    "torch_geometric",
    "torch_scatter",
    "flashinfer_python",
)


def path(suffix: str) -> Path:
    gpu = re.sub(r"\W+", "-", torch.cuda.get_device_name().lower())
    return Path(__file__).with_name("results") / f"{gpu}{suffix}.json"


def header() -> dict[str, Any]:
    versions = {"torch": str(torch.__version__), "cuda": str(torch.version.cuda)}
    for package in _PACKAGES:
        for distribution in importlib.metadata.distributions(name=package):
            versions.setdefault(package, distribution.version)
    return {
        "gpu": torch.cuda.get_device_name(),
        "date": datetime.date.today().isoformat(),
        "versions": versions,
        "unit": "microseconds",
    }


def write(output: Path, figures: dict[str, Any]) -> None:
    """Figures that were read from a file keep their header."""
    output.write_text(json.dumps({**header(), **figures}, indent=1) + "\n")


def earlier(output: Path, suffix: str) -> dict[str, Any] | None:
    """The figures to add to: those in `output`, or else in this GPU's usual file."""
    found = next(filter(Path.exists, (output, path(suffix))), None)
    return json.loads(found.read_text()) if found else None


def require_same_setup(figures: dict[str, Any]) -> None:
    then, now = (
        "{gpu}, torch {versions[torch]}, Triton {versions[triton]}".format(**setup)
        for setup in (figures, header())
    )
    if then != now:
        raise SystemExit(f"cannot add to results from {then}: this is {now}")
