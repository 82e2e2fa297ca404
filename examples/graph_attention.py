"""Train a graph attention network on `Edges`, beside torch-geometric's layers and their weights.

It needs torch-geometric. On a GPU the graph has ogbn-arxiv's size, and without one it is tiny.
"""

import copy
import time
from typing import Any, Callable

import torch
from kernels import get_kernel
from torch import Tensor, nn
from torch_geometric.nn import GATConv

bitsieve = get_kernel("bitsieve/bitsieve", version=1)
on_gpu = torch.cuda.is_available()
device = "cuda" if on_gpu else "cpu"
NODES, EDGES, CHANNELS, STEPS = (169_343, 2_315_598, 64, 10) if on_gpu else (12, 40, 4, 2)
FEATURES, HEADS, CLASSES = 32, 4, 5


def attend(layer: GATConv, x: Tensor, edges: Any) -> Tensor:
    """What the layer computes, with no row for each edge."""
    values = layer.lin(x).unflatten(1, (layer.heads, -1))
    scores = edges.senders.take((values * layer.att_src).sum(-1))
    scores = scores + edges.receivers.take((values * layer.att_dst).sum(-1))
    shares = edges.receivers.softmax(nn.functional.leaky_relu(scores, layer.negative_slope))
    return edges.aggregate(values, shares).flatten(1) + layer.bias


def train(name: str, layers: nn.ModuleList, apply: Callable[[Any, Tensor], Tensor]) -> Tensor:
    """Return the loss at each step."""
    optimizer, losses, ends = torch.optim.SGD(layers.parameters(), lr=2), [], []
    if on_gpu:
        torch.cuda.reset_peak_memory_stats()
    for _ in range(STEPS):
        logits = apply(layers[1], nn.functional.elu(apply(layers[0], features)))
        loss = nn.functional.cross_entropy(logits, labels)
        optimizer.zero_grad()
        loss.backward()
        optimizer.step()
        losses.append(loss.item())
        ends.append(time.perf_counter())
    step = 1000 * (ends[-1] - ends[0]) / (STEPS - 1)  # The first step compiles the kernels.
    peak = f"{torch.cuda.max_memory_allocated() / 2**30:.2f} GiB" if on_gpu else "not measured"
    print(f"{name}: loss {losses[0]:.4f} to {losses[-1]:.4f}, {step:.1f} ms a step, peak {peak}")
    return torch.tensor(losses)


torch.manual_seed(0)
features = torch.randn(NODES, FEATURES, device=device)
loops = torch.arange(NODES, device=device).expand(2, -1)
graph = torch.cat([torch.randint(NODES, (2, EDGES), device=device), loops], dim=1)
# It is sorted once, for every layer and step.
edges = bitsieve.Edges(graph[0], graph[1], NODES)
# A node's class depends on the nodes within two hops, so that there is something to learn.
labels = edges.aggregate(edges.aggregate(features[:, :CLASSES])).argmax(1)

first = GATConv(FEATURES, CHANNELS, HEADS, add_self_loops=False)
second = GATConv(HEADS * CHANNELS, CLASSES, add_self_loops=False)
theirs = nn.ModuleList([first, second]).to(device)
ours = copy.deepcopy(theirs)
our_losses = train("bitsieve", ours, lambda layer, x: attend(layer, x, edges))
their_losses = train("torch-geometric", theirs, lambda layer, x: layer(x, graph))

torch.testing.assert_close(our_losses, their_losses, rtol=1e-4, atol=0)
torch.testing.assert_close(ours.state_dict(), theirs.state_dict(), rtol=1e-3, atol=1e-3)
print(f"after {STEPS} steps, the losses and the weights match torch-geometric's")
