"""The switch's programs, and more of torch-geometric's layers on the same graph."""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import replace
from functools import partial

import torch
from torch import Tensor, nn

from ..switch import models as switch
from ..switch.models import Program, graph


class Transformer(nn.Module):
    """torch-geometric has no ready model of this layer."""

    def __init__(self) -> None:
        super().__init__()
        from torch_geometric.nn import TransformerConv

        widths = (128, 256), (256, 256), (256, 64)
        self.layers = nn.ModuleList(TransformerConv(a, b // 4, heads=4) for a, b in widths)

    def forward(self, x: Tensor, edges: Tensor) -> Tensor:
        for layer in self.layers[:-1]:
            x = layer(x, edges).relu()
        return self.layers[-1](x, edges)


def transformer() -> Program:
    return replace(graph("GCN", torch.float32), model=Transformer().cuda())


def principal_neighbourhoods() -> Program:
    return graph(
        "PNA",
        torch.float32,
        aggregators=["mean", "min", "max", "std"],
        scalers=["identity", "amplification", "attenuation"],
        deg=torch.ones(28),  # a histogram with the graph's mean degree
    )


def under_autocast(program: Program) -> Program:
    return replace(program, loss=torch.autocast("cuda", torch.bfloat16)(program.loss))


GRAPHS: dict[str, Callable[[], Program]] = {
    **{name: make for name, make in switch.PROGRAMS.items() if name.startswith("G")},
    "GATv2, float32": partial(graph, "GAT", torch.float32, heads=4, v2=True),
    "TransformerConv, float32": transformer,
    "EdgeConv, float32": partial(graph, "EdgeCNN", torch.float32),
    "PNA, float32": principal_neighbourhoods,
    "GCN, bf16 autocast": lambda: under_autocast(graph("GCN", torch.float32)),
}
OTHERS = {name: switch.PROGRAMS[name] for name in ("Llava, bf16", "Faster R-CNN", "RetinaNet")}
PROGRAMS = GRAPHS | OTHERS
