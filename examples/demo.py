"""Four kernels on a language model's outputs, checked against torch and, on a GPU, timed."""

from __future__ import annotations

import argparse
import os
from pathlib import Path
from typing import Any, Callable

import torch
from safetensors.torch import load_file, save_file
from torch import Tensor

MODEL = "distilbert/distilgpt2"
TOP_K = 10
INTERPRETED_SCORES = 250_000  # The interpreter takes seconds to rank this many.
TEXTS = [
    "The river rose in the night, and by morning the lower field was under water.",
    "A sieve keeps what is large and lets the rest fall through.",
    "Thank you.",
    "To bake the bread, heat the oven, shape the dough, and leave it to rise for an hour "
    "in a warm place while you wash the bowl and sweep the floor.",
    "The train to the coast leaves at nine, and the last one back is at six.",
    "Most of the time that a program spends is spent waiting for memory.",
    "She opened the window, looked at the sky, and decided to walk.",
    "Water boils at a lower temperature on a mountain, so an egg takes longer to cook there.",
]


def run_model() -> dict[str, Tensor]:
    from transformers import AutoModelForCausalLM, AutoTokenizer

    tokenizer = AutoTokenizer.from_pretrained(MODEL)
    tokenizer.pad_token = tokenizer.eos_token
    batch = tokenizer(TEXTS, padding=True, return_tensors="pt")
    with torch.no_grad():
        logits = AutoModelForCausalLM.from_pretrained(MODEL)(**batch).logits
    tokens = tokenizer.batch_decode(torch.arange(logits.shape[-1])[:, None])
    return {
        "log_probs": logits[:, :-1].log_softmax(-1).bfloat16().contiguous(),
        "labels": batch["input_ids"][:, 1:].contiguous(),
        "is_text": batch["attention_mask"][:, 1:].bool().contiguous(),
        "is_word": torch.tensor([t.startswith(" ") and t[1:].isalpha() for t in tokens]),
    }


def compare(title: str, ours: Callable[[], Any], theirs: Callable[[], Any]) -> Any:
    result = ours()
    torch.testing.assert_close(result, theirs(), rtol=0, atol=0)
    timing = ""
    if torch.cuda.is_available():
        from torch.utils.benchmark import Timer

        times = [Timer("f()", globals={"f": f}).blocked_autorange().median for f in (ours, theirs)]
        timing = "; {:.0f} us a call, torch {:.0f} us".format(*(1e6 * t for t in times))
    print(f"{title}\n  equals torch{timing}")
    return result


def show(
    bitsieve: Any, log_probs: Tensor, labels: Tensor, is_text: Tensor, is_word: Tensor
) -> None:
    index = labels[..., None]
    at_labels = compare(
        f"gather: the log-probability of each label, from {list(log_probs.shape)}",
        lambda: bitsieve.gather(log_probs, -1, index),
        lambda: torch.gather(log_probs, -1, index),
    )[..., 0]

    of_text = compare(
        "masked_select: those that are not padding",
        lambda: bitsieve.masked_select(at_labels, is_text),
        lambda: torch.masked_select(at_labels, is_text),
    )
    perplexity = of_text.float().mean().neg().exp()
    print(f"  {len(of_text)} of {is_text.numel()} tokens, perplexity {perplexity:.1f}")

    rows = log_probs.flatten(0, 1)
    if not rows.is_cuda:
        rows = rows[: INTERPRETED_SCORES // rows.shape[1]]
    scores, ids = bitsieve.topk(rows, TOP_K)
    compare(  # torch may choose other indices among equal values.
        f"topk: the {TOP_K} likeliest guesses at each of {len(rows)} tokens",
        lambda: bitsieve.topk(rows, TOP_K).values,
        lambda: torch.topk(rows, TOP_K).values,
    )

    allowed = bitsieve.pack_bits(is_word[None])
    _, kept = compare(
        "compaction: those guesses that begin a word",
        lambda: bitsieve.compaction(scores, ids, allowed),
        lambda: bitsieve.compaction_torch(scores, ids, allowed),
    )
    print(f"  {int((kept >= 0).sum())} of {kept.numel()} guesses kept")

    if log_probs.is_cuda:  # too much for the interpreter
        is_likely = log_probs > -12
        likely = compare(
            f"masked_select: every log-probability above -12, of {log_probs.numel():,}",
            lambda: bitsieve.masked_select(log_probs, is_likely),
            lambda: torch.masked_select(log_probs, is_likely),
        )
        print(f"  {len(likely):,} kept")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    source = parser.add_mutually_exclusive_group()
    source.add_argument("--save", type=Path, help="write the model's outputs to this file")
    source.add_argument("--load", type=Path, help="read them back instead of running the model")
    options = parser.parse_args()
    if options.load and not options.load.is_file():
        parser.error(f"{options.load} is not a file; write it with --save")
    if options.save and not options.save.parent.is_dir():
        parser.error(f"{options.save.parent} is not a folder")

    device = "cuda" if torch.cuda.is_available() else "cpu"
    if device == "cpu":
        os.environ["TRITON_INTERPRET"] = "1"  # before anything imports Triton
    from kernels import get_kernel

    bitsieve = get_kernel("bitsieve/bitsieve", version=1)
    tensors = load_file(options.load) if options.load else run_model()
    if options.save:
        save_file(tensors, options.save)
    place = torch.cuda.get_device_name() if device == "cuda" else "Triton's interpreter, untimed"
    print(f"bitsieve from get_kernel, on the outputs of {MODEL} ({place})\n")
    show(bitsieve, **{name: tensor.to(device) for name, tensor in tensors.items()})


if __name__ == "__main__":
    main()
