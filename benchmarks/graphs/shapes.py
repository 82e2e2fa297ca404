"""Random graphs, as `[2, E]` senders and receivers, and what the peers make of them."""

from __future__ import annotations

import math
from typing import Callable

import torch
from torch import Tensor

NODES, EDGES = 169_343, 2_315_598  # ogbn-arxiv's, undirected


def uniform(nodes: int, edges: int) -> Tensor:
    return torch.randint(nodes, (2, edges), device="cuda")


def power_law(nodes: int, edges: int) -> Tensor:
    shares = (torch.arange(nodes, dtype=torch.float64, device="cuda") + 50).pow(-0.6)
    bounds = shares[torch.randperm(nodes, device="cuda")].cumsum(0)
    draws = bounds[-1] * torch.rand(2, edges, dtype=torch.float64, device="cuda")
    return torch.searchsorted(bounds[:-1], draws)


def spatial(nodes: int, edges: int) -> Tensor:
    """Nodes on a cubic lattice hear from others nearby. Receivers are in order, as in a search."""
    side, reach = math.ceil(nodes ** (1 / 3)), math.ceil((edges / nodes) ** (1 / 3) / 2)
    receivers = torch.randint(nodes, (edges,), device="cuda").sort().values
    x, y, z = torch.randint(-reach, reach + 1, (3, edges), device="cuda")
    return torch.stack([(receivers + x + side * (y + side * z)) % nodes, receivers])


KINDS: dict[str, Callable[[int, int], Tensor]] = {
    "uniform": uniform,
    "power law": power_law,
    "spatial": spatial,
}


def by_receiver(graph: Tensor) -> Tensor:
    return graph[:, graph[1].argsort(stable=True)]


def as_csr(graph: Tensor, weights: Tensor, nodes: int) -> Tensor:
    """With int32 indices, and with the weights sorted beforehand."""
    receivers, order = graph[1].sort(stable=True)
    starts = torch.searchsorted(receivers, torch.arange(nodes + 1, device="cuda"), out_int32=True)
    senders, shape = graph[0, order].int(), (nodes, nodes)
    return torch.sparse_csr_tensor(starts, senders, weights[order], shape, check_invariants=False)


def aggregate(x: Tensor, weights: Tensor, senders: Tensor, receivers: Tensor) -> Tensor:
    """As a layer is written in torch."""
    return torch.zeros_like(x).index_add_(0, receivers, x[senders] * weights[:, None])
