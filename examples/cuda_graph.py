"""Capture a fixed-size select in a CUDA graph once, and replay it with new masks."""

import torch
from kernels import get_kernel

if not torch.cuda.is_available():
    raise SystemExit("this example needs a GPU")
bitsieve = get_kernel("bitsieve/bitsieve", version=1)
SIZE = 200_000

x = torch.randn(1_000_000, device="cuda")
mask = torch.zeros_like(x, dtype=torch.bool)

bitsieve.masked_select_static(x, mask, size=SIZE)  # compiles the kernels before the capture
graph = torch.cuda.CUDAGraph()
with torch.cuda.graph(graph):
    values, count = bitsieve.masked_select_static(x, mask, size=SIZE)

for threshold in (2.0, 1.0, 0.0):
    torch.gt(x, threshold, out=mask)
    graph.replay()
    found = int(count)
    torch.testing.assert_close(values[:found], x[mask][:SIZE], rtol=0, atol=0)
    outcome = f"truncated to {SIZE:,}" if found > SIZE else "the rest is padding"
    print(f"above {threshold}: {found:,} values, {outcome}; they match torch")
