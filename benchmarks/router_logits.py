"""Real, skewed router logits. Run this module to save them for a GPU machine with no network."""

from __future__ import annotations

from pathlib import Path
from pydoc_data.topics import topics

import torch
from torch import Tensor

MODEL, LAYER, TOKENS = "ibm-granite/granite-3.1-1b-a400m-instruct", 12, 8192
SAVED = Path(__file__).with_name("build") / "granite_router_logits.pt"


@torch.no_grad()
def _record() -> Tensor:
    """One layer's logits, on the prose of Python's language reference."""
    from transformers import AutoModel, AutoTokenizer

    text = " ".join(" ".join(dict.fromkeys(topics.values())).split())[: 8 * TOKENS]
    ids = AutoTokenizer.from_pretrained(MODEL)(text, return_tensors="pt").input_ids[0, :TOKENS]
    model, recorded = AutoModel.from_pretrained(MODEL, dtype=torch.float32), []
    del model.layers[LAYER + 1 :]
    router = model.layers[LAYER].block_sparse_moe.router
    router.register_forward_hook(lambda module, inputs, outputs: recorded.append(outputs[2]))
    model(ids.view(-1, 1024), use_cache=False)
    return recorded[0].bfloat16()


def granite() -> Tensor:
    """`[TOKENS, 32]`, on the CPU."""
    if not SAVED.exists():
        SAVED.parent.mkdir(exist_ok=True)
        torch.save(_record(), SAVED)
    return torch.load(SAVED)


if __name__ == "__main__":
    load = granite().topk(8).indices.flatten().bincount().float()
    print(f"{SAVED}: the busiest expert has {load.max() / load.mean():.1f} times the mean load")
