"""Drop a batch's padding, run a layer on the real tokens alone, and pad the result again."""

import torch
from kernels import get_kernel

bitsieve = get_kernel("bitsieve/bitsieve", version=1)
device = "cuda" if torch.cuda.is_available() else "cpu"

lengths = torch.tensor([96, 17, 128, 50], device=device)
is_text = torch.arange(128, device=device) < lengths[:, None]
hidden = torch.randn(4, 128, 64, device=device, requires_grad=True)
layer = torch.nn.Linear(64, 64, device=device)

selection = bitsieve.Selection(is_text)  # reads the mask once, for all that follows
tokens = selection.take(hidden)
positions = selection.indices() % 128
repadded = selection.put(torch.zeros_like(hidden), layer(tokens))

expected = layer(hidden) * is_text[..., None]
torch.testing.assert_close(repadded, expected)
torch.testing.assert_close(positions, is_text.nonzero()[:, 1])
torch.testing.assert_close(
    torch.autograd.grad(repadded.square().sum(), hidden),
    torch.autograd.grad(expected.square().sum(), hidden),
)
print(f"ran on {len(tokens)} of {is_text.numel()} tokens; results and gradients match torch")
