"""Flush a padded batch to one side: to the right for generation, to the left for training."""

import torch
from kernels import get_kernel
from torch import Tensor

bitsieve = get_kernel("bitsieve/bitsieve", version=1)
device = "cuda" if torch.cuda.is_available() else "cpu"
PAD = -1


def flushed(tokens: Tensor, mask: Tensor, side: str) -> Tensor:
    return bitsieve.Selection(mask).compact(tokens, fill_value=PAD, side=side)


def with_torch(tokens: Tensor, mask: Tensor, side: str) -> Tensor:
    order = mask.sort(dim=1, descending=side == "left", stable=True)
    return tokens.gather(1, order.indices).masked_fill(~order.values, PAD)


# A prompt padded on the left, joined to a completion padded on the right.
tokens = torch.tensor([[PAD, PAD, 5, 6, 7, PAD], [PAD, 1, 2, 3, 4, 9]], device=device)
for side in ("left", "right"):
    result = flushed(tokens, tokens != PAD, side)
    torch.testing.assert_close(result, with_torch(tokens, tokens != PAD, side))
    print(f"{side}: {result.tolist()}")
print("both sides match torch")
