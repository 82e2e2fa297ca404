"""Train an unchanged torch-geometric model, compiled with `bitsieve.backend`."""

import copy
import logging
import time
from typing import Any

import torch
from kernels import get_kernel
from torch_geometric.nn import GraphSAGE

bitsieve = get_kernel("bitsieve/bitsieve", version=1)
on_gpu = torch.cuda.is_available()
device = "cuda" if on_gpu else "cpu"
NODES, EDGES, WIDTH, STEPS = (100_000, 2_000_000, 128, 20) if on_gpu else (10, 30, 4, 1)

features = torch.randn(NODES, WIDTH, device=device)
edges = torch.randint(NODES, (2, EDGES), device=device)
labels = features[:, :4].argmax(1)
untrained = GraphSAGE(WIDTH, WIDTH, num_layers=2, out_channels=4).to(device)


def train(name: str, **compiling: Any) -> float:
    """Print how long a step takes after the first, and return the last loss."""
    model = copy.deepcopy(untrained)
    forward = torch.compile(model, **compiling)
    optimizer, ends = torch.optim.SGD(model.parameters(), lr=0.1), []
    for _ in range(1 + STEPS):
        optimizer.zero_grad()
        loss = torch.nn.functional.cross_entropy(forward(features, edges), labels)
        loss.backward()
        optimizer.step()
        last_loss = loss.item()  # waits for the GPU
        ends.append(time.perf_counter())
    print(f"{name}: {1000 * (ends[-1] - ends[0]) / STEPS:.1f} ms a step")
    return last_loss


# The backend tells what it replaces.
logging.getLogger("bitsieve").addHandler(logging.StreamHandler())
logging.getLogger("bitsieve").setLevel(logging.INFO)

expected = train("eager torch", disable=True)
if on_gpu:
    train("Inductor", backend="inductor")
# A tiny graph would all be left to Inductor.
loss = train("bitsieve", backend=bitsieve.backend, options={"bitsieve.always": not on_gpu})

torch.testing.assert_close(loss, expected, rtol=1e-4, atol=0)
print(f"the losses match torch: {loss:.4f}")
