"""Graph models in two spellings that share their weights: torch-geometric's, and on `Edges`."""

from __future__ import annotations

import math
from typing import Any

import torch
import torch_geometric.nn as geometric
from torch import Tensor, nn
from torch_geometric.nn.models import schnet

FEATURES, HIDDEN, HEADS, CLASSES = 128, 256, 4, 64


class Model(nn.Module):
    """`forward` takes the `[2, E]` graph, and `on_edges` what `edges` has made of it."""

    def inputs(self, nodes: int) -> tuple[Tensor, Tensor]:
        """The nodes' features, and what the loss compares the result with."""
        return torch.randn(nodes, FEATURES), torch.randint(CLASSES, (nodes,))

    def edges(self, bitsieve: Any, graph: Tensor, nodes: int) -> Any:
        return bitsieve.Edges(*graph, nodes)

    def on_edges(self, x: Tensor, edges: Any) -> Tensor:
        raise NotImplementedError

    def loss(self, result: Tensor, x: Tensor, labels: Tensor) -> Tensor:
        return nn.functional.cross_entropy(result, labels)


class GCN(Model):
    def __init__(self) -> None:
        super().__init__()
        self.net = geometric.GCN(FEATURES, HIDDEN, 3, CLASSES)

    def forward(self, x: Tensor, graph: Tensor) -> Tensor:
        return self.net(x, graph)

    def edges(self, bitsieve: Any, graph: Tensor, nodes: int) -> Any:
        """Each node gets exactly one loop."""
        loops = torch.arange(nodes, device=graph.device).expand(2, -1)
        return bitsieve.Edges(*torch.cat([graph.where(graph[0] != graph[1], -1), loops], 1), nodes)

    def on_edges(self, x: Tensor, edges: Any) -> Tensor:
        scale = edges.receivers.counts.to(x.dtype).rsqrt()[:, None]
        weights = edges.dot(scale, scale)
        for depth, layer in enumerate(self.net.convs):
            x = edges.aggregate(layer.lin(x.relu() if depth else x), weights) + layer.bias
        return x


class Transformer(Model):
    def __init__(self) -> None:
        super().__init__()
        self.layers: Any = nn.ModuleList(
            geometric.TransformerConv(width, HIDDEN // HEADS, HEADS)
            for width in (FEATURES, HIDDEN, HIDDEN)
        )
        self.head = nn.Linear(HIDDEN, CLASSES)

    def forward(self, x: Tensor, graph: Tensor) -> Tensor:
        for layer in self.layers:
            x = layer(x, graph).relu()
        return self.head(x)

    def on_edges(self, x: Tensor, edges: Any) -> Tensor:
        for layer in self.layers:
            keys, queries, values = (
                linear(x).unflatten(1, (HEADS, -1))
                for linear in (layer.lin_key, layer.lin_query, layer.lin_value)
            )
            scores = edges.dot(keys, queries) / math.sqrt(layer.out_channels)
            attended = edges.aggregate(values, edges.receivers.softmax(scores))
            x = (attended.flatten(1) + layer.lin_skip(x)).relu()
        return self.head(x)


class SchNet(Model):
    """Three blocks of filters on the atoms' distances. The loss is on the energy's gradient."""

    GAUSSIANS, CUTOFF = 50, 10.0

    def __init__(self) -> None:
        super().__init__()
        self.atom = nn.Parameter(torch.randn(FEATURES))
        self.expansion = schnet.GaussianSmearing(0, self.CUTOFF, self.GAUSSIANS)
        self.blocks: Any = nn.ModuleList(
            schnet.InteractionBlock(FEATURES, self.GAUSSIANS, FEATURES, self.CUTOFF)
            for _ in range(3)
        )
        self.head = nn.Linear(FEATURES, 1)

    def inputs(self, nodes: int) -> tuple[Tensor, Tensor]:
        return 5 * torch.rand(nodes, 3), torch.randn(nodes, 3)

    def forward(self, x: Tensor, graph: Tensor) -> Tensor:
        distances = _lengths(x[graph[0]] - x[graph[1]])
        atoms, basis = self.atom.expand(len(x), -1), self.expansion(distances)
        for block in self.blocks:
            atoms = atoms + block(atoms, graph, distances, basis)
        return self.head(atoms)

    def on_edges(self, x: Tensor, edges: Any) -> Tensor:
        distances = _lengths(edges.senders.take(x) - edges.receivers.take(x))
        atoms, basis = self.atom.expand(len(x), -1), self.expansion(distances)
        fading = 0.5 * (torch.cos(distances * math.pi / self.CUTOFF) + 1)
        for block in self.blocks:
            heard = edges.aggregate(block.conv.lin1(atoms), block.mlp(basis) * fading[:, None])
            atoms = atoms + block.lin(block.act(block.conv.lin2(heard)))
        return self.head(atoms)

    def loss(self, result: Tensor, x: Tensor, labels: Tensor) -> Tensor:
        (slopes,) = torch.autograd.grad(result.sum(), x, create_graph=True)
        return nn.functional.mse_loss(-slopes, labels)


def _lengths(vectors: Tensor) -> Tensor:
    """A loop's length would have no derivative at exactly 0."""
    return (vectors.square().sum(1) + 1e-6).sqrt()
