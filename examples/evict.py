"""Evict from a KV cache inside a CUDA graph. Each head keeps its own entries, up to a budget."""

import torch
from kernels import get_kernel
from torch import Tensor

if not torch.cuda.is_available():
    raise SystemExit("this example needs a GPU")
bitsieve = get_kernel("bitsieve/bitsieve", version=1)
BATCH, HEADS, LENGTH, WIDTH, BUDGET = 2, 8, 1024, 128, 256


def evicted(cache: tuple[Tensor, ...], keep: Tensor) -> list[Tensor]:
    kept = bitsieve.Selection(keep)
    return [kept.compact(x, size=BUDGET, side="right") for x in cache]  # the newest stay


def with_torch(cache: tuple[Tensor, ...], keep: Tensor) -> list[Tensor]:
    is_kept, order = (x[..., -BUDGET:, None] for x in keep.sort(stable=True))
    order = order.expand(-1, -1, -1, WIDTH)
    return [x.gather(2, order).masked_fill(~is_kept, 0) for x in cache]


cache = torch.randn(2, BATCH, HEADS, LENGTH, WIDTH, dtype=torch.bfloat16, device="cuda").unbind()
keep = torch.zeros(BATCH, HEADS, LENGTH, dtype=torch.bool, device="cuda")

evicted(cache, keep)  # compiles the kernels before the capture
graph = torch.cuda.CUDAGraph()
with torch.cuda.graph(graph):
    keys, values = evicted(cache, keep)

for share in (0.1, 0.25, 0.9):
    keep.copy_(torch.rand(keep.shape, device="cuda") < share)
    graph.replay()
    torch.testing.assert_close([keys, values], with_torch(cache, keep), rtol=0, atol=0)
    print(f"keeping {share:.0%} of each head: keys and values match torch")
