"""Generate with a pretrained mixture of experts, on transformers' own experts and on bitsieve's."""

import argparse

import torch
from kernels import get_kernel
from transformers import AutoModelForCausalLM, AutoTokenizer

parser = argparse.ArgumentParser(description=__doc__)
parser.add_argument("prompt", nargs="?", default="In one sentence, what does a sieve do?")
parser.add_argument("--model", default="ibm-granite/granite-3.1-1b-a400m-instruct")
parser.add_argument("--tokens", type=int, default=32, help="the most tokens to generate")
options = parser.parse_args()

bitsieve = get_kernel("bitsieve/bitsieve", version=1)

device = "cuda" if torch.cuda.is_available() else "cpu"
tokenizer = AutoTokenizer.from_pretrained(options.model)
# In bf16 the two round differently, which can tip a close choice of token.
model = AutoModelForCausalLM.from_pretrained(
    options.model, dtype=torch.float32, experts_implementation="eager"
).to(device)
inputs = tokenizer.apply_chat_template(
    [{"role": "user", "content": options.prompt}], add_generation_prompt=True, return_tensors="pt"
).to(device)


def answer(label: str) -> str:
    output = model.generate(**inputs, max_new_tokens=options.tokens, do_sample=False)
    text = tokenizer.decode(output[0, inputs.input_ids.shape[1] :], skip_special_tokens=True)
    print(f"{label:>8}: {text}")
    return text


expected = answer("eager")
bitsieve.moe.use_in(model)
assert answer("bitsieve") == expected
print("the texts match")
