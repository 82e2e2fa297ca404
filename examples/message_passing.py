"""A graph layer: each node averages the messages of its incoming edges, forward and backward."""

import torch
from kernels import get_kernel

bitsieve = get_kernel("bitsieve/bitsieve", version=1)
device = "cuda" if torch.cuda.is_available() else "cpu"
NODES, EDGES, WIDTH = 100, 300, 32

edges = torch.randint(NODES, (2, EDGES), device=device)
nodes = torch.randn(NODES, WIDTH, device=device, requires_grad=True)
message = torch.nn.Sequential(torch.nn.Linear(2 * WIDTH, WIDTH, device=device), torch.nn.SiLU())

# Sorted once for the graph: every layer and step reuses them, and gets the same bits each time.
senders, receivers = bitsieve.Index(edges[0], NODES), bitsieve.Index(edges[1], NODES)
messages = message(torch.cat([senders.take(nodes), receivers.take(nodes)], dim=1))
updated = nodes + receivers.reduce(messages, "mean")  # a node that receives nothing adds 0

degrees = edges[1].bincount(minlength=NODES)
sums = torch.zeros_like(nodes).index_add(0, edges[1], message(nodes[edges.T].flatten(1)))
expected = nodes + sums / degrees.clamp(min=1)[:, None]
torch.testing.assert_close(updated, expected)
torch.testing.assert_close(receivers.counts, degrees)
leaves = nodes, *message.parameters()
torch.testing.assert_close(
    torch.autograd.grad(updated.square().sum() / NODES, leaves),
    torch.autograd.grad(expected.square().sum() / NODES, leaves),
)
print(f"passed {EDGES} messages between {NODES} nodes; results and gradients match torch")
