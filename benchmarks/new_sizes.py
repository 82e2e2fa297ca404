"""Check and time every function on small inputs: at one size, and at a new size on each call."""

from __future__ import annotations

import argparse
import itertools
import random
import re
import statistics
from functools import partial
from pathlib import Path
from types import SimpleNamespace
from typing import Any, Callable

import torch
from kernels import get_kernel
from torch import Tensor

from . import report, timing
from .cases.contest import agree

ROWS, TARGETS, WIDTH, EXPERTS = 2300, 100, 32, 16
TURNS, CALLS = 9, 100
# No size comes twice. The first few compile the kernels' variants.
WARMING, SPREAD = 64, 500

# Each takes the package, its reference or torch, and a batch.
Function = Callable[[Any, Any], Any]


def batches(bitsieve: Any, rows: list[int]) -> list[SimpleNamespace]:
    """Views of the same data, so that making them takes no memory."""
    most = max(rows)
    randn, rand = partial(torch.randn, device="cuda"), partial(torch.rand, device="cuda")
    randint = partial(torch.randint, device="cuda")
    by_row = {
        "x": randn(most, WIDTH),
        "wide": randn(most, 64),
        "picks": randint(WIDTH, (most, 8)),
        "ids": randint(TARGETS, (most,)),
        "flags": rand(most, WIDTH) < 0.5,
        "keep": rand(most) < 0.5,
        "words": randint(2**31, (most, 1), dtype=torch.int32),
        "values": randn(most, 8),
        "senders": randint(TARGETS, (most,)),
        "choices": rand(most, EXPERTS).topk(2).indices,
        "weights": rand(most, 2),
    }
    table, flat, flat_flags = randn(TARGETS, WIDTH), randn(13 * most), rand(13 * most) < 0.5

    def batch(n: int) -> SimpleNamespace:
        it = SimpleNamespace(n=n, table=table, **{name: x[:n] for name, x in by_row.items()})
        it.flat, it.flat_flags = flat[: 13 * n], flat_flags[: 13 * n]
        it.spread, it.out = it.ids[:, None].expand(n, WIDTH), torch.empty_like(it.values)
        it.sequences, it.padding = flat[: 12 * n].view(3, n, 4), flat_flags[: 3 * n].view(3, n)
        it.plan, it.routed = (
            bitsieve.reference.moe.plan(it.choices, EXPERTS),
            it.wide.view(-1, WIDTH),
        )
        return it

    return [batch(n) for n in rows]


def with_backward(function: Function, *inputs: str) -> Function:
    def step(package: Any, batch: Any) -> tuple[Tensor, ...]:
        leaves = {name: getattr(batch, name).detach().requires_grad_() for name in inputs}
        result = function(package, SimpleNamespace(**vars(batch) | leaves))
        result = result[0] if isinstance(result, tuple) else result
        return torch.autograd.grad(result, list(leaves.values()), result.detach())

    return step


def experts_layer() -> Function:
    module = torch.nn.Module()
    weight = torch.randn(EXPERTS, WIDTH, WIDTH, device="cuda", dtype=torch.bfloat16) / WIDTH
    vars(module).update(has_gate=False, has_bias=False, is_transposed=False, act_fn=torch.relu)
    vars(module).update(up_proj=weight, down_proj=weight)

    def layer(package: Any, it: Any) -> Tensor:
        with torch.set_grad_enabled(it.x.requires_grad):
            return package.moe.experts_forward(module, it.x, it.choices, it.weights)

    return layer


def edges(package: Any, batch: Any) -> Any:
    return package.Edges(batch.senders, batch.ids, TARGETS)


def functions() -> tuple[dict[str, Function], dict[str, Function]]:
    """Those that torch has too, and the others."""
    like_torch: dict[str, Function] = {
        "gather": lambda b, it: b.gather(it.wide, 1, it.picks),
        "gather(out=)": lambda b, it: b.gather(it.wide, 1, it.picks, out=it.out),
        "index_select": lambda b, it: b.index_select(it.table, 0, it.ids),
        "index_add": lambda b, it: b.index_add(it.table, 0, it.ids, it.x),
        "index_add_": lambda b, it: b.index_add_(it.table, 0, it.ids, it.x),
        "scatter_add": lambda b, it: b.scatter_add(it.table, 0, it.spread, it.x),
        "scatter_add_": lambda b, it: b.scatter_add_(it.table, 0, it.spread, it.x),
        "masked_select": lambda b, it: b.masked_select(it.flat, it.flat_flags),
        "masked_scatter": lambda b, it: b.masked_scatter(it.x, it.flags, it.wide),
        "masked_scatter_": lambda b, it: b.masked_scatter_(it.x, it.flags, it.wide),
        "nonzero": lambda b, it: b.nonzero(it.flags),
        "nonzero_static": lambda b, it: b.nonzero_static(it.flags, size=it.n),
        "topk": lambda b, it: b.topk(it.wide, 8),
    }
    others: dict[str, Function] = {
        "masked_select_static": lambda b, it: b.masked_select_static(it.x, it.flags),
        "Selection.take": lambda b, it: b.Selection(it.keep).take(it.x),
        "Selection.put": lambda b, it: b.Selection(it.keep).put(it.x, it.x),
        "Selection.put_": lambda b, it: b.Selection(it.keep).put_(it.values, it.x[:, :8]),
        "Selection.compact": lambda b, it: b.Selection(it.padding).compact(it.sequences),
        "Selection.indices": lambda b, it: b.Selection(it.keep).indices(),
        "Selection.counts": lambda b, it: b.Selection(it.flags).counts,
        "Selection.offsets": lambda b, it: b.Selection(it.padding).offsets,
        "Index": lambda b, it: b.Index(it.ids, TARGETS),
        "Index.take": lambda b, it: b.Index(it.ids, TARGETS).take(it.table),
        "Index.reduce": lambda b, it: b.Index(it.ids, TARGETS).reduce(it.x),
        "Index.reduce, new targets too": lambda b, it: b.Index(it.ids, it.n).reduce(it.x),
        "Index.softmax": lambda b, it: b.Index(it.ids, TARGETS).softmax(it.values),
        "Index.argmax": lambda b, it: b.Index(it.ids, TARGETS).argmax(it.x),
        "Edges.aggregate": lambda b, it: edges(b, it).aggregate(it.table, it.weights[:, 0]),
        "Edges.dot": lambda b, it: edges(b, it).dot(it.table, it.table),
        "compaction": lambda b, it: b.compaction(it.values, it.picks, it.words),
        "pack_bits": lambda b, it: b.pack_bits(it.padding),
        "unpack_bits": lambda b, it: b.unpack_bits(it.words[:, 0], 31 * it.n),
        "moe.route": lambda b, it: b.moe.route(it.x, 2),
        "moe.plan": lambda b, it: b.moe.plan(it.choices, EXPERTS),
        "moe.align_block_size": lambda b, it: b.moe.align_block_size(it.choices, 16, EXPERTS),
        "moe.dispatch": lambda b, it: b.moe.dispatch(it.x, it.plan),
        "moe.combine": lambda b, it: b.moe.combine(it.routed, it.plan, it.weights),
        "moe.experts_forward": experts_layer(),
    }
    differentiated = {
        "gather": "wide",
        "index_select": "table",
        "index_add": "x",
        "scatter_add": "x",
        "masked_select": "flat",
        "masked_scatter": "x wide",
        "masked_select_static": "x",
        "Selection.take": "x",
        "Selection.put": "x",
        "Selection.compact": "sequences",
        "Index.take": "table",
        "Index.reduce": "x",
        "Index.softmax": "values",
        "Edges.aggregate": "table weights",
        "topk": "wide",
        "compaction": "values",
        "moe.route": "x",
        "moe.dispatch": "x",
        "moe.combine": "routed weights",
        "moe.experts_forward": "x",
    }
    for name, inputs in differentiated.items():
        family = like_torch if name in like_torch else others
        family[f"{name} and its backward"] = with_backward(family[name], *inputs.split())
    return like_torch, others


def check(name: str, function: Function, bitsieve: Any, batch: SimpleNamespace) -> None:
    def result(package: Any) -> Any:
        tensors = {
            key: x.clone()
            for key, x in vars(batch).items()
            if key in ("table", "x", "values", "out")
        }
        found = function(package, SimpleNamespace(**vars(batch) | tensors))
        return found.counts if name == "Index" else found

    if not agree(result(bitsieve), result(bitsieve.reference), 2e-2 if "experts" in name else 1e-4):
        raise SystemExit(f"{name}: wrong result for {batch.n} rows")


def measure(calls: dict[str, Callable[[], Any]]) -> dict[str, float]:
    times: dict[str, list[float]] = {name: [] for name in calls}
    for call in calls.values():
        timing.wall_time(call, WARMING)
    for _ in range(TURNS):
        for name, call in calls.items():
            times[name].append(timing.wall_time(call, CALLS))
    return {name: round(statistics.median(each), 1) for name, each in times.items()}


def in_turn(function: Function, package: Any, inputs: list[SimpleNamespace]) -> Callable[[], Any]:
    turns = itertools.cycle(inputs)
    return lambda: function(package, next(turns))


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("filter", nargs="?", default="", help="a regular expression for the names")
    parser.add_argument("--output", type=Path, help="default: benchmarks/results/<GPU>.new.json")
    options = parser.parse_args()
    if not torch.cuda.is_available():
        parser.error("the benchmarks need a GPU")

    bitsieve = get_kernel("bitsieve/bitsieve", version=1)
    rows = random.Random(0).sample(range(ROWS - SPREAD, ROWS + SPREAD), WARMING + TURNS * CALLS)
    same, *changing = batches(bitsieve, [ROWS, *rows])
    in_place = {name: getattr(Tensor, name) for name in dir(Tensor) if name.endswith("_")}
    torchs = SimpleNamespace(**in_place | vars(torch))
    (like_torch, others), records = functions(), {}
    for name, function in sorted((like_torch | others).items()):
        if not re.search(options.filter, name):
            continue
        calls = {
            "repeated": in_turn(function, bitsieve, [same]),
            "new": in_turn(function, bitsieve, changing),
        }
        if name in like_torch:
            calls["torch"] = in_turn(function, torchs, changing)
        for batch in (same, *changing[:3]):
            check(name, function, bitsieve, batch)
        records[name] = measure(calls)
        print(name, records[name], flush=True)
    output = options.output or report.path(".partial" if options.filter else ".new")
    report.write(output, {"functions": records})


if __name__ == "__main__":
    main()
