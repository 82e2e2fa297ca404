"""The same work at many sizes: the series that are plotted, and each function at 1x and 10x."""

from __future__ import annotations

from collections.abc import Iterator
from dataclasses import replace
from functools import partial
from typing import Any, Callable

from . import experts, gather, graphs, indexing, moe, ranking, selection
from .contest import BF16, F32, Case, Contest, label


def _against_torch(bitsieve: Any, case: Case, ours: str = "ours", torchs: str = "torch") -> Contest:
    contest = case(bitsieve)
    calls = {"ours": contest.calls[ours], "torch": contest.calls[torchs]}
    return replace(contest, calls=calls, capturable=(), bounds={})


def _lines(count: int, dim: int) -> gather.Problem:
    """Lines of 4096 along `dim`, so that only their number grows."""
    return partial(gather.elements, (count, 4096) if dim else (4096, count), dim, F32)


def _scaled() -> dict[str, tuple[int, Callable[[int], Case]]]:
    """A usual size, and the case at any size."""

    def tokens(case: Callable[..., Contest], **sizes: Any) -> Callable[[int], Case]:
        return lambda n: partial(case, make_logits=moe.random_logits(n, 128), k=8, **sizes)

    def rows(case: Callable[..., Contest]) -> Callable[[int], Case]:
        return lambda n: partial(case, rows=indexing.Rows(n, 128, n // 20, BF16))

    def between(ours: str, torchs: str, case_at: Callable[[int], Case]) -> Callable[[int], Case]:
        return lambda n: partial(_against_torch, case=case_at(n), ours=ours, torchs=torchs)

    def edges(case: Callable[..., Contest], **options: Any) -> Callable[[int], Case]:
        return lambda n: partial(case, size=(n // 14, n), **options)

    def top_k(rows: int, length: int) -> Case:
        return partial(ranking.topk, problem=ranking.Problem(rows, length, F32, 50))

    def in_place(n: int) -> Case:
        return partial(selection.put_in_place, rows=n, width=1024)

    n, lines, moving = 30_000_001, 5003, partial(tokens, moe.moving, width=2048, backward=False)
    return {
        "masked_select": (n, lambda n: partial(selection.select, n=n, dtype=F32, kept=0.5)),
        "masked_select backward": (n, lambda n: partial(selection.select_backward, n=n, dtype=F32)),
        "masked_select_static": (n, lambda n: partial(selection.select_static, n=n, dtype=F32)),
        "masked_scatter": (n, lambda n: partial(selection.scatter, rows=n, width=1, dtype=F32)),
        "masked_scatter_": (
            70_001,
            between("ours masked_scatter_", "torch masked_scatter_", in_place),
        ),
        "Selection.put_": (70_001, in_place),
        "Selection.take": (
            lines,
            lambda n: partial(selection.take_along, planes=n, n=4096, dtype=F32),
        ),
        "Selection.compact": (lines, lambda n: partial(selection.compact, shape=(n, 4096))),
        "Selection.offsets": (lines, lambda n: partial(selection.offsets, rows=n, length=4096)),
        "nonzero": (n, lambda n: partial(selection.nonzero, shape=(n,))),
        "nonzero_static": (n, lambda n: partial(selection.nonzero_static, shape=(n,))),
        "pack_bits and unpack_bits": (n // 3, lambda n: partial(selection.bits, n=n)),
        "compaction": (500_009, lambda n: partial(selection.compaction, rows=n, k=8)),
        "gather dim 1": (lines, lambda n: partial(gather.forward, problem=_lines(n, 1))),
        "gather dim 0": (lines, lambda n: partial(gather.forward, problem=_lines(n, 0))),
        "gather backward": (lines, lambda n: partial(gather.backward, problem=_lines(n, 1))),
        "scatter_add": (lines, lambda n: partial(gather.add, problem=_lines(n, 1))),
        "scatter_add_": (lines, lambda n: partial(gather.add, problem=_lines(n, 1), in_place=True)),
        "index_select": (400_009, rows(indexing.select)),
        "index_add": (400_009, rows(indexing.add)),
        "index_add_": (400_009, rows(indexing.add_in_place)),
        "Index.take": (400_009, between("take", "torch", rows(indexing.select))),
        "Index.reduce": (400_009, rows(indexing.reduce)),
        "x[ids] and its backward, switched": (4_000_037, rows(indexing.switched)),
        "Index.softmax": (2_000_003, edges(graphs.softmax, heads=8)),
        "scatter_max": (2_000_003, edges(graphs.scatter_max, width=16)),
        "segment_csr": (
            1_000_003,
            lambda n: partial(graphs.segment_csr, count=n, width=64, size=n // 14),
        ),
        "Edges": (2_000_003, edges(graphs.sort)),
        "Edges.aggregate": (2_000_003, edges(graphs.aggregate, width=128, dtype=F32)),
        "Edges.dot": (2_000_003, edges(graphs.dot, row=(4, 16))),
        "topk, more lines": (503, lambda n: top_k(n, 100_003)),
        "topk, longer lines": (100_003, lambda n: top_k(503, n)),
        "route and plan": (65_537, tokens(moe.routing)),
        "align_block_size": (65_537, lambda n: partial(moe.blocks, tokens=n, experts=256, k=8)),
        "dispatch": (8191, moving(combines=False)),
        "combine": (8191, moving(combines=True)),
        "experts_forward": (4099, tokens(experts.layer, width=2048, inner=768)),
        "experts_forward and its backward": (
            4099,
            tokens(experts.layer, width=2048, inner=768, trains=True),
        ),
    }


def cases() -> Iterator[tuple[str, Case]]:
    for n in (2**10, 4099, *(2**power for power in range(14, 29, 2))):
        yield f"size select {label(n)}", partial(selection.select, n=n, dtype=F32, kept=0.5)
    for n in (2**power for power in range(14, 27, 2)):
        yield f"size compaction {label(n)}", partial(selection.compaction, rows=n // 8, k=8)
    for n in (2**power for power in range(14, 29, 2)):
        yield f"size gather {label(n)}", partial(gather.forward, problem=_lines(n // 4096, 1))
    for name, (size, case_at) in _scaled().items():
        for factor in (1, 10):
            case = partial(_against_torch, case=case_at(size * factor))
            yield f"scale {name} {size * factor}", case
