"""Drop a batch's padding for flash attention, run a layer on the real tokens, and pad again."""

import torch
from kernels import get_kernel
from torch import Tensor

bitsieve = get_kernel("bitsieve/bitsieve", version=1)
device = "cuda" if torch.cuda.is_available() else "cpu"
layer = torch.nn.Linear(64, 64, device=device)


def unpadded(hidden: Tensor, attention_mask: Tensor) -> tuple[Tensor, Tensor]:
    text = bitsieve.Selection(attention_mask.bool())  # reads the mask once, for all that follows
    return text.put_(torch.zeros_like(hidden), layer(text.take(hidden))), text.offsets


def with_torch(hidden: Tensor, attention_mask: Tensor) -> tuple[Tensor, Tensor]:
    lengths = attention_mask.sum(1, dtype=torch.int32)
    cu_seqlens = torch.nn.functional.pad(lengths.cumsum(0, dtype=torch.int32), (1, 0))
    positions = attention_mask.flatten().nonzero()[:, 0]
    rows = hidden.flatten(0, 1)
    repadded = torch.zeros_like(rows).index_copy_(0, positions, layer(rows[positions]))
    return repadded.view_as(hidden), cu_seqlens


lengths = torch.tensor([96, 17, 128, 50], device=device)
attention_mask = (torch.arange(128, device=device) < lengths[:, None]).long()
hidden = torch.randn(4, 128, 64, device=device, requires_grad=True)

results = [run(hidden, attention_mask) for run in (unpadded, with_torch)]
torch.testing.assert_close(*results)
torch.testing.assert_close(*(torch.autograd.grad(y.square().sum(), hidden) for y, _ in results))
print(f"cu_seqlens is {results[0][1].tolist()}; results and gradients match torch")
