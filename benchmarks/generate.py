"""Time transformers' `generate` with each implementation of the experts, and with ours."""

from __future__ import annotations

import argparse
import statistics
from functools import partial
from pathlib import Path
from typing import Any

import torch
from kernels import get_kernel
from torch import Tensor
from transformers import AutoModelForCausalLM, Qwen3MoeConfig
from transformers.integrations.moe import ALL_EXPERTS_FUNCTIONS

from . import report, timing
from .cases.contest import relative_error

LAYERS, PROMPT, NEW_TOKENS, BATCHES, TURNS = 4, 32, 32, (1, 16), 5
# In bf16 a few tokens choose other experts, from the second layer on.
MOST_ERROR = 0.1


def qwen3_30b() -> Any:
    """Its first layers, with random weights."""
    sizes = {"hidden_size": 2048, "head_dim": 128, "num_attention_heads": 32}
    experts = {"num_experts": 128, "moe_intermediate_size": 768, "norm_topk_prob": True}
    config = Qwen3MoeConfig(num_hidden_layers=LAYERS, eos_token_id=None, **sizes, **experts)
    with torch.device("cuda"):
        return AutoModelForCausalLM.from_config(config, dtype=torch.bfloat16).eval()


def generate(model: Any, name: str, prompt: Tensor) -> Tensor:
    """Return the logits of the first new token."""
    model.set_experts_implementation(name)
    options = {"do_sample": False, "output_logits": True, "return_dict_in_generate": True}
    mask = torch.ones_like(prompt)
    out = model.generate(prompt, attention_mask=mask, max_new_tokens=NEW_TOKENS, **options)
    return out.logits[0]


def measure(model: Any, batch: int) -> dict[str, Any]:
    prompt = torch.randint(model.config.vocab_size, (batch, PROMPT), device="cuda")
    expected, calls, excluded = generate(model, "eager", prompt), {}, {}
    for name in ("eager", *ALL_EXPERTS_FUNCTIONS):
        call = partial(generate, model, name, prompt)
        try:
            if (error := relative_error(call(), expected)) <= MOST_ERROR:
                calls[name] = call
            else:
                excluded[name] = f"logits are {error:.2f} off"
        except Exception as failure:  # some load their kernels from the Hub
            excluded[name] = type(failure).__name__
    if "bitsieve" in excluded:
        raise SystemExit(f"bitsieve failed: {excluded['bitsieve']}")
    turns = [
        {name: timing.wall_time(call, 1) for name, call in calls.items()} for _ in range(TURNS)
    ]
    seconds = {name: statistics.median(turn[name] for turn in turns) / 1e6 for name in calls}
    rates = {name: round(batch * NEW_TOKENS / duration, 1) for name, duration in seconds.items()}
    return {"tokens_per_second": rates, "excluded": excluded}


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--output", type=Path, help="default: results/<GPU>.generate.json")
    options = parser.parse_args()
    if not torch.cuda.is_available():
        parser.error("the benchmarks need a GPU")
    torch.manual_seed(0)
    model = get_kernel("bitsieve/bitsieve", version=1).moe.use_in(qwen3_30b())
    batches = {}
    for batch in BATCHES:
        batches[batch] = measure(model, batch)
        print(f"batch {batch}: {batches[batch]}", flush=True)
    report.write(options.output or report.path(".generate"), {"batches": batches})


if __name__ == "__main__":
    main()
