"""Train an unchanged torch-geometric model, with and without `accelerate()`."""

import contextlib
import copy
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


def train(context: Any) -> tuple[float, float]:
    """Return the last loss, and the milliseconds that a step takes after the first."""
    model = copy.deepcopy(untrained)
    optimizer, ends = torch.optim.SGD(model.parameters(), lr=0.1), []
    with context:
        for _ in range(1 + STEPS):
            optimizer.zero_grad()
            loss = torch.nn.functional.cross_entropy(model(features, edges), labels)
            loss.backward()
            optimizer.step()
            last_loss = loss.item()  # waits for the GPU
            ends.append(time.perf_counter())
    return last_loss, 1000 * (ends[-1] - ends[0]) / STEPS


expected, plain = train(contextlib.nullcontext())
switch = bitsieve.accelerate(always=not on_gpu)  # a tiny graph would all be handed back
loss, switched = train(switch)

print(switch)
print(f"a step takes {plain:.1f} ms in torch, and {switched:.1f} ms with the switch")
torch.testing.assert_close(loss, expected, rtol=1e-4, atol=0)
print(f"the losses match torch: {loss:.4f}")
