"""Sample an acrostic from a language model, under a packed token mask that changes at each step.

On a GPU, the step from logits to a token replays a CUDA graph.
"""

import argparse
from collections.abc import Callable

import torch
from kernels import get_kernel
from transformers import AutoModelForCausalLM, AutoTokenizer

parser = argparse.ArgumentParser(description=__doc__)
parser.add_argument("initials", nargs="?", default="sieve", help="the first letter of each word")
parser.add_argument("--model", default="distilbert/distilgpt2")
options = parser.parse_args()
if not (options.initials.isascii() and options.initials.isalpha()):
    parser.error("the initials must be letters from a to z")

bitsieve = get_kernel("bitsieve/bitsieve", version=1)
TOP_K, PROMPT = 20, "The old miller said that"

torch.set_grad_enabled(False)
device = "cuda" if torch.cuda.is_available() else "cpu"
tokenizer = AutoTokenizer.from_pretrained(options.model)
model = AutoModelForCausalLM.from_pretrained(options.model).to(device)
tokens = tokenizer.batch_decode(torch.arange(model.config.vocab_size)[:, None])

# The graph reads these two, and writes `token`. A grammar engine would fill the words.
logits = torch.zeros(1, len(tokens), device=device)
words = bitsieve.pack_bits(logits == 0)
token = torch.zeros(1, 1, dtype=torch.int64, device=device)


def sample() -> None:
    values, indices = bitsieve.topk(logits, TOP_K, bitmask=words)
    # The first of exponential waits follows the softmax. Padding is -inf, and never wins.
    waits = torch.empty_like(values).exponential_().log() - values
    token.copy_(indices.gather(1, waits.argmin(1, keepdim=True)))


step: Callable[[], None] = sample
if device == "cuda":
    sample()  # compiles the kernels before the capture
    graph = torch.cuda.CUDAGraph()
    with torch.cuda.graph(graph):
        sample()
    step = graph.replay

ids = tokenizer(PROMPT, return_tensors="pt").input_ids.to(device)
for letter in options.initials.lower():
    is_word = [text.startswith(f" {letter}") and text[1:].isalpha() for text in tokens]
    allowed = torch.tensor([is_word], device=device)
    words.copy_(bitsieve.pack_bits(allowed))
    logits.copy_(model(ids).logits[:, -1])
    step()
    assert token in logits.masked_fill(~allowed, -torch.inf).topk(TOP_K).indices
    ids = torch.cat([ids, token], 1)

print(tokenizer.decode(ids[0]))
print(f"each word is among torch's best {TOP_K} of those allowed")
