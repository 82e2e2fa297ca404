"""Writing figures to JSON, with what they were measured on."""

from __future__ import annotations

import datetime
import importlib.metadata
import json
import re
from pathlib import Path
from typing import Any

import torch

_PACKAGES = ("triton", "kernels", "transformers", "flag_gems", "liger_kernel", "triton_kernels")


def path(suffix: str) -> Path:
    gpu = re.sub(r"\W+", "-", torch.cuda.get_device_name().lower())
    return Path(__file__).with_name("results") / f"{gpu}{suffix}.json"


def write(output: Path, figures: dict[str, Any]) -> None:
    versions = {"torch": str(torch.__version__), "cuda": str(torch.version.cuda)}
    for package in _PACKAGES:
        for distribution in importlib.metadata.distributions(name=package):
            versions.setdefault(package, distribution.version)
    header = {
        "gpu": torch.cuda.get_device_name(),
        "date": datetime.date.today().isoformat(),
        "versions": versions,
        "unit": "microseconds",
    }
    output.write_text(json.dumps({**header, **figures}, indent=1) + "\n")
