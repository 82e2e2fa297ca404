"""Message passing: `Edges`, a softmax by segment, and torch_scatter's functions."""

from __future__ import annotations

from collections.abc import Iterator
from functools import partial
from typing import Any

import torch
from torch import Tensor
from torch.nn.functional import embedding_bag

from .. import peers
from ..graphs import shapes
from ..graphs.shapes import EDGES, NODES
from .contest import BF16, F32, Case, Contest, data, label

_TOLERANCE = {F32: 1e-5, BF16: 4e-3}
_USUAL = NODES, EDGES
_LARGE = 2_449_029, 61_859_140  # ogbn-products' nodes and edges


def aggregate(
    bitsieve: Any,
    width: int,
    dtype: torch.dtype,
    size: tuple[int, int] = _USUAL,
    in_order: bool = False,
) -> Contest:
    """cuSPARSE and `embedding_bag` have their weights sorted beforehand. Ours do if `in_order`."""
    nodes, count = size
    graph = shapes.power_law(nodes, count)
    graph = shapes.by_receiver(graph) if in_order else graph
    x, weights = data(nodes, width, dtype=dtype), torch.rand(count, dtype=dtype, device="cuda")
    matrix = shapes.as_csr(graph, weights, nodes)
    bags = matrix.col_indices(), x, matrix.crow_indices()[:-1]

    def in_torch() -> Tensor:
        """In parts, since the large graph's messages fit no GPU."""
        total = torch.zeros_like(x)
        for senders, receivers, part in zip(*(each.split(2**22) for each in (*graph, weights))):
            total.index_add_(0, receivers, x[senders] * part[:, None])
        return total

    calls: dict[str, Any] = {
        "ours": partial(bitsieve.Edges(*graph, nodes).aggregate, x, weights),
        "torch": in_torch,
        "cuSPARSE": lambda: matrix @ x,
        "embedding_bag": partial(
            embedding_bag, *bags, mode="sum", per_sample_weights=matrix.values()
        ),
    }
    fewest = 2 * x.nbytes + weights.nbytes + 4 * count
    return Contest(fewest, calls, tolerance=_TOLERANCE[dtype], expected=matrix.float() @ x.float())


def skewed(bitsieve: Any, busy_end: int | None) -> Contest:
    """With half of the senders (0) or of the receivers (1) on one node."""
    graph, x, weights = (
        shapes.uniform(NODES, EDGES),
        data(NODES, 256, dtype=F32),
        data(EDGES, dtype=F32),
    )
    if busy_end is not None:
        graph[busy_end].masked_fill_(torch.rand(EDGES, device="cuda") < 0.5, NODES // 2)
    edges, matrix = bitsieve.Edges(*graph, NODES), shapes.as_csr(graph, weights, NODES)
    leaf = x.clone().requires_grad_()
    result = edges.aggregate(leaf, weights)
    calls: dict[str, Any] = {
        "ours": partial(edges.aggregate, x, weights),
        "torch": partial(shapes.aggregate, x, weights, *graph),
        "cuSPARSE": lambda: matrix @ x,
    }
    backward = partial(torch.autograd.grad, result, leaf, x, retain_graph=True)
    return Contest(
        2 * x.nbytes + 8 * EDGES, calls, tolerance=1e-4, bounds={"ours backward": backward}
    )


def dot(bitsieve: Any, row: tuple[int, ...], size: tuple[int, int] = _USUAL) -> Contest:
    nodes, count = size
    graph, (a, b) = shapes.power_law(nodes, count), data(2, nodes, *row, dtype=F32)
    edges, weights = bitsieve.Edges(*graph, nodes), data(count, *row[:-1], dtype=F32)

    def in_torch(a: Tensor, b: Tensor, graph: Tensor) -> Tensor:
        return (a[graph[0]] * b[graph[1]]).sum(-1)

    calls: dict[str, Any] = {
        "ours": partial(edges.dot, a, b),
        "torch": partial(in_torch, a, b, graph),
        "compiled": peers.compiled(in_torch, a, b, graph),
    }
    bounds: dict[str, Any] = {"ours aggregate": partial(edges.aggregate, a, weights)}
    return Contest(2 * a.nbytes + weights.nbytes + 8 * count, calls, tolerance=1e-5, bounds=bounds)


def sort(bitsieve: Any, size: tuple[int, int] = _USUAL) -> Contest:
    nodes, count = size
    graph = shapes.power_law(nodes, count)

    def ours() -> list[Tensor]:
        edges = bitsieve.Edges(*graph, nodes)
        return [edges.senders, edges.receivers]

    def in_torch() -> list[Tensor]:
        ids, narrow = torch.arange(nodes + 1, dtype=torch.int32, device="cuda"), graph.int()
        lists = []
        for near, far in (narrow, narrow.flip(0)):
            keys, order = near.sort(stable=True)
            lists.append((torch.searchsorted(keys, ids, out_int32=True), far[order]))
        return [starts for starts, _ in lists]

    def degrees(ends: list[Any]) -> list[Tensor]:
        return [end.diff().long() if isinstance(end, Tensor) else end.counts for end in ends]

    bounds: dict[str, Any] = {"ours forward only": partial(bitsieve.Edges, *graph, nodes)}
    fewest = graph.nbytes + 2 * 8 * count
    return Contest(fewest, {"ours": ours, "torch": in_torch}, compared=degrees, bounds=bounds)


def softmax(bitsieve: Any, heads: int, size: tuple[int, int] = _USUAL) -> Contest:
    nodes, count = size
    index, scores = shapes.power_law(nodes, count)[1], data(count, heads, dtype=F32)

    def in_torch(scores: Tensor, index: Tensor) -> Tensor:
        zeros, spread = scores.new_zeros(nodes, heads), index[:, None].expand_as(scores)
        peaks = zeros.scatter_reduce(0, spread, scores, "amax", include_self=False)
        exponentials = (scores - peaks[index]).exp()
        return exponentials / zeros.index_add(0, index, exponentials)[index]

    calls: dict[str, Any] = {
        "ours": partial(bitsieve.Index(index, nodes).softmax, scores),
        "torch": partial(in_torch, scores, index),
        "compiled": peers.compiled(in_torch, scores, index),
        "torch_scatter": peers.torch_scatter("scatter_softmax", scores, index, 0, nodes),
    }
    return Contest(2 * scores.nbytes + index.nbytes, calls, tolerance=1e-5)


def scatter_max(bitsieve: Any, width: int, size: tuple[int, int] = _USUAL) -> Contest:
    """torch gives no positions, and so does less."""
    nodes, count = size
    index, source = shapes.power_law(nodes, count)[1], data(count, width, dtype=F32)
    arguments, zeros = (source, index, 0, None, nodes), source.new_zeros(nodes, width)
    spread = index[:, None].expand_as(source)
    in_torch = partial(zeros.scatter_reduce, 0, spread, source, "amax", include_self=False)

    def switched() -> Tensor:
        with bitsieve.accelerate(["scatter_reduce"]):
            return in_torch()

    calls: dict[str, Any] = {
        "ours": partial(bitsieve.torch_scatter.scatter_max, *arguments),
        "torch": in_torch,
        "torch_scatter": peers.torch_scatter("scatter_max", *arguments),
        "ours switch": switched,
    }
    return Contest(
        source.nbytes + index.nbytes + 3 * zeros.nbytes,
        calls,
        compared=lambda result: result if isinstance(result, Tensor) else result[0],
    )


def segment_csr(bitsieve: Any, count: int, width: int, size: int) -> Contest:
    source, index = data(count, width, dtype=F32), shapes.uniform(size, count)[0].sort().values
    offsets = torch.searchsorted(index, torch.arange(size + 1, device="cuda"))
    calls: dict[str, Any] = {
        "ours": partial(bitsieve.torch_scatter.segment_csr, source, offsets),
        "torch": partial(torch.segment_reduce, source, "sum", offsets=offsets, unsafe=True),
        "torch_scatter": peers.torch_scatter("segment_csr", source, offsets),
    }
    return Contest((count + size) * width * 4 + offsets.nbytes, calls, tolerance=1e-5)


def cases() -> Iterator[tuple[str, Case]]:
    for in_order, order in enumerate(("", ", edges in order")):
        case = partial(aggregate, in_order=bool(in_order))
        for width, dtype in ((256, F32), (256, BF16), (64, F32)):
            yield (
                f"aggregate {width} {label(dtype)}{order}",
                partial(case, width=width, dtype=dtype),
            )
        yield f"aggregate 128 f32, large{order}", partial(case, width=128, dtype=F32, size=_LARGE)
    for name, end in (("uniform", None), ("half into one node", 1), ("half out of one node", 0)):
        yield f"edges {name}", partial(skewed, busy_end=end)
    for row in ((4, 64), (8, 12)):
        yield f"dot {label(row)}", partial(dot, row=row)
    yield "sort edges", sort
    for heads in (8, 1):
        yield f"softmax {heads}", partial(softmax, heads=heads)
    for width in (128, 8):
        yield f"scatter_max {width}", partial(scatter_max, width=width)
    for count, width, size in (
        (2_000_000, 64, 400_000),
        (2_000_000, 256, 64),
        (4_000_000, 3, 200_000),
    ):
        case = partial(segment_csr, count=count, width=width, size=size)
        yield f"segment_csr {count}x{width} into {size}", case
