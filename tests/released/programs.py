"""Loads the exported programs, and compares them with their stored results."""

import gzip
import io
from pathlib import Path

import torch
from safetensors.torch import load_file
from torch.export.passes import move_to_device_pass

FOLDER = Path(__file__).parent
# A GPU rounds sums and exponentials in its own way. The other programs only move data.
ROUNDING = ["moe", "gradients", "bcfb04f/rows", "bcfb04f/experts", "bcfb04f/cpu_experts"]
NAMES = ["selection", "indexing", *ROUNDING]


def load(name):
    return torch.export.load(io.BytesIO(gzip.decompress((FOLDER / f"{name}.pt2.gz").read_bytes())))


def check(program, name, device):
    stored = load_file(FOLDER / f"{name}.safetensors", device=device)
    inputs, expected = (
        [stored[f"{kind}.{i}"] for i in range(sum(key.startswith(kind) for key in stored))]
        for kind in ("input", "result")
    )
    run, tolerance = move_to_device_pass(program, device).module(), 1e-4 * (name in ROUNDING)
    for _ in range(3):  # the third call is the first that the cache serves whole
        torch.testing.assert_close([*run(*inputs)], expected, rtol=tolerance, atol=tolerance)
