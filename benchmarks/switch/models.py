"""Models from other libraries, as they ship, with random weights and data."""

from __future__ import annotations

from dataclasses import dataclass
from functools import partial
from typing import Any, Callable

import torch
from torch import Tensor, nn

from ..graphs.shapes import EDGES, NODES

VOCABULARY = 32000


@dataclass
class Program:
    model: nn.Module
    draw: Callable[[], tuple[Any, ...]]  # the batch for a step
    loss: Callable[..., Tensor]  # of the model and a batch


def graph(kind: str, dtype: torch.dtype, **options: Any) -> Program:
    import torch_geometric.nn

    model = getattr(torch_geometric.nn, kind)(128, 256, 3, 64, **options).to("cuda", dtype)
    shares = (torch.arange(NODES, device="cuda") + 50.0).pow(-0.6)  # degrees follow a power law
    edges = torch.multinomial(shares[torch.randperm(NODES, device="cuda")], 2 * EDGES, True)
    features = torch.randn(NODES, 128, device="cuda", dtype=dtype)
    batch = features, edges.view(2, EDGES), torch.randint(64, (NODES,), device="cuda")

    def loss(model: nn.Module, features: Tensor, edges: Tensor, labels: Tensor) -> Tensor:
        logits = model(features, edges)
        wide = torch.promote_types(logits.dtype, torch.float32)
        return nn.functional.cross_entropy(logits.to(wide), labels)

    return Program(model, lambda: batch, loss)


def vision_language() -> Program:
    """Llava, on 8 sequences of 1024 tokens, of which an image takes 576."""
    from transformers import LlavaConfig, LlavaForConditionalGeneration

    vision = {"hidden_size": 1024, "num_attention_heads": 16, "image_size": 336, "patch_size": 14}
    text = {"hidden_size": 2048, "num_attention_heads": 16, "intermediate_size": 5632}
    config = LlavaConfig(
        vision_config={"model_type": "clip_vision_model", "num_hidden_layers": 4, **vision},
        text_config={"num_hidden_layers": 4, "vocab_size": VOCABULARY, **text},
        image_token_index=0,
    )
    with torch.device("cuda"):
        model = LlavaForConditionalGeneration(config).bfloat16()

    def draw() -> tuple[Tensor, Tensor]:
        tokens = torch.randint(1, VOCABULARY, (8, 1024), device="cuda")
        tokens[:, 10:586] = config.image_token_index
        return tokens, torch.randn(8, 3, 336, 336, device="cuda", dtype=torch.bfloat16)

    return Program(model, draw, lambda model, ids, images: model(ids, images, labels=ids).loss)


def mixture_of_experts(layers: int, width: int, experts: int, k: int, inner: int) -> Program:
    """Qwen3-MoE on its eager experts, for 4096 tokens."""
    from transformers import Qwen3MoeConfig, Qwen3MoeForCausalLM

    config = Qwen3MoeConfig(
        vocab_size=VOCABULARY,
        num_hidden_layers=layers,
        hidden_size=width,
        num_attention_heads=width // 128,
        num_experts=experts,
        num_experts_per_tok=k,
        moe_intermediate_size=inner,
        experts_implementation="eager",
    )
    with torch.device("cuda"):
        model = Qwen3MoeForCausalLM(config).bfloat16()
    return Program(
        model,
        lambda: (torch.randint(VOCABULARY, (4, 1024), device="cuda"),),
        lambda model, ids: model(ids, labels=ids).loss,
    )


def detector(kind: str) -> Program:
    """On 4 images of 800 x 1066 with 20 boxes each, under bf16 autocast."""
    from torchvision.models import detection

    model = getattr(detection, kind)(weights=None, weights_backbone=None).cuda()

    def draw() -> tuple[Tensor, ...]:
        images, corners = (
            torch.rand(4, *shape, device="cuda") for shape in ((3, 800, 1066), (20, 2))
        )
        boxes = torch.cat([corners * 500, corners * 500 + 200], dim=2)
        return images, boxes, torch.randint(1, 91, (4, 20), device="cuda")

    def loss(model: nn.Module, images: Tensor, boxes: Tensor, labels: Tensor) -> Tensor:
        targets = [{"boxes": each, "labels": its} for each, its in zip(boxes, labels)]
        with torch.autocast("cuda", torch.bfloat16, enabled=images.dtype is torch.float32):
            return torch.stack([*model(list(images), targets).values()]).sum()

    return Program(model, draw, loss)


PROGRAMS: dict[str, Callable[[], Program]] = {
    "GCN, float32": partial(graph, "GCN", torch.float32),
    "GraphSAGE, float32": partial(graph, "GraphSAGE", torch.float32),
    "GraphSAGE, bf16": partial(graph, "GraphSAGE", torch.bfloat16),
    "GAT, float32": partial(graph, "GAT", torch.float32, heads=4),
    "Llava, bf16": vision_language,
    "Qwen3-30B-A3B, one layer": partial(mixture_of_experts, 1, 2048, 128, 8, 768),
    "a small Qwen3-MoE": partial(mixture_of_experts, 4, 1024, 32, 4, 512),
    "Faster R-CNN": partial(detector, "fasterrcnn_resnet50_fpn"),
    "RetinaNet": partial(detector, "retinanet_resnet50_fpn"),
}
