"""Markdown tables from a run. A comment before each table in a page says what it holds.

    <!-- table: ^select (.*) | floor, ours, torch, ours@wall -->

takes the cases that match, named by the group, and a column for each contender, on the device
clock unless `@` names another, or `peak` or `scratch` memory. `<!-- table: scale -->` and the like
call a function of this module.
"""

from __future__ import annotations

import re
import statistics
from collections.abc import Iterable
from typing import Any, Callable

Run = dict[str, Any]
Rows = list[list[str]]

_TABLE = re.compile(r"(<!-- table: (.+?) -->\n)(?:\|.*\n)*")
_FIGURE = re.compile(r"-?[\d.]+x?|fails|")
_MEMORY = ("peak", "scratch")
_SPREAD: dict[str, Callable[[list[float]], float]] = {
    "worst": min,
    "median": statistics.median,
    "geometric mean": statistics.geometric_mean,
    "best": max,
}

# What people write in torch, our call, its inputs, and the case that times both.
_GAINS = [
    ("`x.masked_select(mask)`", "`masked_select`", "2^28 float32", "select 2^28 f32 50%"),
    ("the same, small", "the same", "30,011 float32, eager", "eager select 30011"),
    ("`x[:, mask]`", "`Selection.take`", "30011 x 1001 float32", "take dim 1 30011x1001 f32"),
    ("`x[mask] = rows`", "`Selection.put_`", "32768 x 4096 bf16", "put_ 32768x4096"),
    ("`x.masked_scatter(mask, y)`", "`masked_scatter`", "2^26 float32", "scatter 2^26 f32"),
    ("`mask.nonzero()`", "`nonzero`", "8192 x 8192", "nonzero 8192x8192"),
    ("`argsort`, `gather`", "`Selection.compact`", "256 x 8192 x 128", "compact 256x8192x128"),
    ("`cumsum`, `scatter_` on a top-k", "`compaction`", "2^20 x 8", "compaction 2^20x8"),
    ("`x.gather(1, index)`", "`gather`", "16384 x 4096 float32", "gather 16384x4096 dim 1 f32"),
    ("`x.gather(0, index)`", "the same", "the same", "gather 16384x4096 dim 0 f32"),
    (
        *("`x.index_select(0, ids)`", "`index_select`", "4 million x 128 bf16"),
        "index_select 4000000x128 from 200000 bf16",
    ),
    (
        *("`x.index_add(0, ids, rows)`", "`index_add`", "the same, into 200,000"),
        "index_add 4000000x128 into 200000 bf16",
    ),
    ("`x.topk(20)`", "`topk`", "4096 x 151,936 bf16", "topk 4096x151936 bf16 k=20"),
    (
        *("`index_add_` of `x[senders] * weights`", "`Edges.aggregate`"),
        *("2.3 million edges, 256 float32", "aggregate 256 f32"),
    ),
    (
        *("`topk`, `argsort`, `histc`", "`moe.route`, `moe.plan`", "8192 tokens, in a graph"),
        "moe routing T=8192 E=256 k=8",
    ),
    (
        *("transformers {transformers}'s experts", "`moe.use_in`"),
        *("a Qwen3-30B-A3B layer, 8192 tokens", "moe inference Qwen3 bf16 T=8192"),
    ),
    ("the same, in training", "the same", "the same", "moe layer training T=8192"),
    ("the same, in float16", "the same", "the same", "moe layer training f16 T=8192"),
]
# The families that have random problems too, and their function's name among those.
_SWEPT = {
    "`masked_select` and its backward": "masked_select",
    "`gather`": "gather",
    "`index_select`": "index_select",
    "`index_add`": "index_add",
    "`topk`": "topk",
}
# Each family of cases, by a pattern for their names.
_FAMILIES = {
    "small eager calls of one size": "eager (?!.*new)",
    "`masked_select` and its backward": "(select|static|view|rows select|backward) ",
    "`masked_scatter`": "(scatter|rows scatter) ",
    "`Selection`": "(put_|take|compact) ",
    "`nonzero`": "nonzero",
    "`compaction`": "compaction ",
    "`gather`": "gather (?!backward|deterministic)",
    "`gather`'s backward": "gather backward ",
    "the same, deterministic": "gather deterministic ",
    "`index_select`": "index_select ",
    "`index_add`": "index_add",
    "`Index.reduce`": "reduce ",
    "`topk`": "topk ",
    "`Edges.aggregate` and `dot`": "(aggregate|edges|dot) ",
    "`Index.softmax`": "softmax ",
    "torch_scatter's functions": "(scatter_max|segment_csr) ",
    "`moe.route` and `plan`": "moe (routing|grouped) ",
    "`moe.align_block_size`": "moe blocks ",
    "`moe.dispatch` and `combine`": "moe (dispatch|combine) ",
    "an experts layer, inference": "moe inference ",
    "an experts layer, training": "moe layer training ",
}
# The steps of decoding, which programs replay.
_IN_A_GRAPH = "moe (routing|grouped|blocks)|topk (1|64)x151936"
# Our own, torch itself, and what does other work.
_NO_PEERS = re.compile(r"ours.*|torch(?!_scatter).*|products|take|amax|sort")
_PEERS = {
    "compiled": "`torch.compile`",
    "embedding": "`embedding`'s backward",
}


def filled(page: str, run: Run) -> str:
    return _TABLE.sub(lambda found: found[1] + _markdown(_rows(found[2], run)), page)


def _rows(request: str, run: Run) -> Rows:
    if " | " not in request:
        tables = (
            *(gains, summary, setup, scale, sweep, first_call, new_sizes),
            *(programs, ladder, calls, generate, graphs, models, ranks),
            *(backend, backend_costs, backend_ladder, backend_calls),
        )
        return {table.__name__: table for table in tables}[request](run)
    pattern, listed = request.split(" | ")
    columns = [column.partition("@")[::2] for column in listed.split(", ")]
    rows = [
        [found[1], *(_cell(case, name, clock or "device") for name, clock in columns)]
        for title, case in run["cases"].items()
        if (found := re.search(pattern, title))
    ]
    if not rows:
        raise ValueError(f"no case matches {pattern!r}")
    return [["case", *(_heading(*column) for column in columns)], *rows]


def _heading(name: str, clock: str) -> str:
    unit = " MiB" if clock in _MEMORY else ""
    return name.replace("ours", "bitsieve") + (f", {clock}{unit}" if clock else "")


def _cell(case: dict[str, Any], name: str, clock: str) -> str:
    if name == "floor":
        return _number(case["floor"]) if case["floor"] else ""
    if clock in _MEMORY:
        return _number(case["bytes"][name][clock] / 2**20)
    if name in case[clock]:
        return _number(case[clock][name])
    return "fails" if name in case["excluded"] else ""


def _number(value: float) -> str:
    return f"{value:.0f}" if value >= 100 else f"{value:.1f}"


def _spread(speedups: list[float]) -> list[str]:
    return [f"{summary(speedups):.2f}x" if speedups else "" for summary in _SPREAD.values()]


def _markdown(rows: Rows) -> str:
    lines = [f"| {' | '.join(row)} |\n" for row in rows]
    columns = zip(*rows[1:])
    rule = ("|--:" if all(map(_FIGURE.fullmatch, cells)) else "|---" for cells in columns)
    return lines[0] + "".join(rule) + "|\n" + "".join(lines[1:])


def _times(title: str, case: dict[str, Any]) -> dict[str, float]:
    """On the clock that suits the case: the host's, a graph's, or else the device's."""
    if title.startswith("eager"):
        return case["wall"]
    return case["graph" if re.match(_IN_A_GRAPH, title) else "device"]


def _best_peer(times: dict[str, float]) -> str | None:
    peers = sorted(name for name in times if not _NO_PEERS.fullmatch(name))
    return min(peers, key=times.__getitem__, default=None)


def _swept_speedups(run: Run, function: str) -> list[float]:
    if function == "topk":
        return _speedups(run["ranks"]["problems"])
    return _speedups(run["sweep"]["functions"][function]["cases"].values())


def _speedups(cases: Iterable[dict[str, Any]]) -> list[float]:
    return [case["torch"] / case["ours"] for case in cases]


def _typical_speedup(run: Run, title: str) -> float:
    """The median over this case's random problems or, if it has none, over its family's cases."""
    family, pattern = next(item for item in _FAMILIES.items() if re.match(item[1], title))
    if family in _SWEPT:
        return statistics.median(_swept_speedups(run, _SWEPT[family]))
    timed = (_times(*item) for item in run["cases"].items() if re.match(pattern, item[0]))
    return statistics.median(_speedups(timed))


def gains(run: Run) -> Rows:
    rows = [["In torch", "In bitsieve", "On", "µs", "Gain", "Typical", "Over the best other peer"]]
    for *labels, title in _GAINS:
        times = _times(title, run["cases"][title])
        ours, peer = times["ours"], _best_peer(times)
        speedups = times["torch"] / ours, _typical_speedup(run, title)
        lead = f"{times[peer] / ours:.1f}x, {_PEERS.get(peer, peer)}" if peer else ""
        row = [label.format(**run["versions"]) for label in labels]
        rows.append([*row, _number(ours), *(f"{speedup:.1f}x" for speedup in speedups), lead])
    return rows


def summary(run: Run) -> Rows:
    rows = [["family", "cases", *_SPREAD, "against the best peer", "time over the floor"]]
    for family, pattern in _FAMILIES.items():
        cases = [item for item in run["cases"].items() if re.match(pattern, item[0])]
        timed = [_times(*item) for item in cases]
        leads = [times[peer] / times["ours"] for times in timed if (peer := _best_peer(times))]
        floors = [
            times["ours"] / case["floor"]
            for times, (_, case) in zip(timed, cases)
            if case["floor"] and times is case["device"]
        ]
        row = [family, str(len(cases)), *_spread(_speedups(timed))]
        row += [f"{min(leads):.2f}x" if leads else ""]
        rows.append([*row, f"{statistics.median(floors):.2f}" if floors else ""])
    return rows


def setup(run: Run) -> Rows:
    versions = [run["versions"][name] for name in ("torch", "triton", "cuda")]
    return [
        ["GPU", "date", "torch", "Triton", "CUDA", "a large copy"],
        [run["gpu"], run["date"], *versions, f"{run['copy_terabytes_per_second']:.2f} TB/s"],
    ]


def scale(run: Run) -> Rows:
    cases = [item for item in run["cases"].items() if item[0].startswith("scale ")]
    rows = [["case", "size", "time", "at 10x", "ratio", "peak MiB", "at 10x", "ratio"]]
    for (title, usual), (_, tenfold) in zip(cases[::2], cases[1::2]):
        row = title.removeprefix("scale ").rsplit(" ", 1)
        times = [case["device"]["ours"] for case in (usual, tenfold)]
        peaks = [case["bytes"]["ours"]["peak"] / 2**20 for case in (usual, tenfold)]
        for small, large in (times, peaks):
            row += _number(small), _number(large), _number(large / small) if small >= 0.1 else ""
        rows.append(row)
    return rows


def sweep(run: Run) -> Rows:
    by_function = {}
    for function, swept in run["sweep"]["functions"].items():
        if swept["failed"]:
            raise ValueError(f"{function} failed on {len(swept['failed'])} problems of the sweep")
        by_function[f"`{function}`"] = _swept_speedups(run, function)
    by_function["all"] = [speedup for speedups in by_function.values() for speedup in speedups]
    rows = [["function", "problems", "slower than torch", *_SPREAD]]
    for label, speedups in by_function.items():
        counts = len(speedups), sum(speedup < 1 for speedup in speedups)
        rows.append([label, *map(str, counts), *_spread(speedups)])
    return rows


def first_call(run: Run) -> Rows:
    empty, full = (run["first_call_seconds"][state] for state in ("empty", "full"))
    rows = ([name, f"{empty[name]:.2f}", f"{full[name]:.3f}"] for name in empty)
    return [["in this order", "empty cache, s", "full cache, s"], *rows]


def new_sizes(run: Run) -> Rows:
    rows = [["call", "repeated", "new", "added", "torch, new"]]
    for name, times in run["new"]["functions"].items():
        ours = times["repeated"], times["new"], times["new"] - times["repeated"]
        torchs = _number(times["torch"]) if "torch" in times else ""
        rows.append([name, *map(_number, ours), torchs])
    return rows


def ladder(run: Run) -> Rows:
    rows = [["model", "dtype", "edges", "torch", "all handed back", "switch", "speedup", "taken"]]
    for name, record in run["ladder"]["rungs"].items():
        *model, edges = name.split(", ")
        times = [record["wall"][who] / 1000 for who in ("torch", "handed back", "ours")]
        taken = sum(count for count, _ in record["calls"].values())
        figures = *(f"{time:.2f}" for time in times), f"{times[0] / times[2]:.2f}x", str(taken)
        rows.append([*model, edges, *figures])
    return rows


def programs(run: Run) -> Rows:
    times = "torch", "switch", "speedup", "compiled", "compiling, s"
    rows = [["program", *times, "calls taken", "handed back"]]
    for name, record in run["programs"]["programs"].items():
        torchs, ours, compiled = (record["wall"][who] for who in ("torch", "ours", "compiled"))
        row = [name, _number(torchs / 1000), _number(ours / 1000), f"{torchs / ours:.2f}x"]
        row += _number(compiled / 1000), f"{record['compile_seconds']:.0f}"
        rows.append(row + [str(sum(counts)) for counts in zip(*record["calls"].values())])
    return rows


def calls(run: Run) -> Rows:
    rows = [["call", "taken", *_SPREAD, "handed back", "median cost, µs"]]
    for kind in dict.fromkeys(call["kind"] for call in run["calls"]["calls"]):
        alike = [call for call in run["calls"]["calls"] if call["kind"] == kind]
        speedups = _speedups(call for call in alike if call["taken"])
        costs = [call["ours"] - call["torch"] for call in alike if not call["taken"]]
        cost = _number(statistics.median(costs)) if costs else ""
        rows.append([kind, str(len(speedups)), *_spread(speedups), str(len(costs)), cost])
    return rows


def backend(run: Run) -> Rows:
    rows = [["program", "eager", "Inductor", "bitsieve", "speedup", "bitsieve, deterministic"]]
    for name, record in run["backend"]["programs"].items():
        times = {way: _number(time / 1000) for way, time in record["wall"].items()}
        speedup = record["wall"]["compiled"] / record["wall"]["ours"]
        row = [name, times["eager"], times["compiled"], times["ours"], f"{speedup:.2f}x"]
        rows.append([*row, times.get("deterministic", "")])
    return rows


def backend_costs(run: Run) -> Rows:
    rows = [["program", "Inductor, GiB", "bitsieve, GiB", "Inductor, s", "bitsieve, s"]]
    for name, record in run["backend"]["programs"].items():
        peaks = (f"{record['peak'][way] / 2**30:.2f}" for way in ("compiled", "ours"))
        seconds = (_number(record["compile_seconds"][way]) for way in ("compiled", "ours"))
        rows.append([name, *peaks, *seconds])
    return rows


def backend_ladder(run: Run) -> Rows:
    speedups: dict[str, dict[str, str]] = {}
    for name, record in run["backend-ladder"]["rungs"].items():
        model, _, edges = name.rpartition(", ")
        speedup = f"{record['wall']['compiled'] / record['wall']['ours']:.2f}x"
        speedups.setdefault(model, {})[edges] = f"**{speedup}**" if record["replaced"] else speedup
    headings = (f"{int(edges):,}" for edges in next(iter(speedups.values())))
    return [["edges", *headings], *([model, *row.values()] for model, row in speedups.items())]


def backend_calls(run: Run) -> Rows:
    rows = [["call", "written as", "device", "wall", "peak MiB"]]
    for name, record in run["backend-calls"]["calls"].items():
        for place, way in enumerate(record["device"]):
            times = (str(record[clock][way]) for clock in ("device", "wall"))
            peak = _number(record["peak"][way] / 2**20)
            rows.append(["" if place else name, _heading(way, ""), *times, peak])
    return rows


def graphs(run: Run) -> Rows:
    swept = run["graphs"]["graphs"]
    groups = {
        kind: [row for row in swept if row["kind"] == kind]
        for kind in sorted({row["kind"] for row in swept})
    }
    for low, high in ((1, 16), (17, 128), (129, 1024)):
        groups[f"rows of {low} to {high}"] = [row for row in swept if low <= row["width"] <= high]
    rows = [["graphs", "count", "under 0.9x", *_SPREAD]]
    for label, group in (groups | {"all": swept}).items():
        speedups = [min(row["cuSPARSE"], row["compiled"]) / row["ours"] for row in group]
        counts = len(speedups), sum(speedup < 0.9 for speedup in speedups)
        rows.append([label, *map(str, counts), *_spread(speedups)])
    return rows


def ranks(run: Run) -> Rows:
    swept = run["ranks"]["problems"]
    groups = {
        "along the last dim": [row for row in swept if row["shape"][-1] == 1],
        "along another": [row for row in swept if row["shape"][-1] > 1],
        "k up to 64": [row for row in swept if row["k"] <= 64],
        "k of 65 to 4096": [row for row in swept if 64 < row["k"] <= 4096],
        "a larger k, unsorted": [row for row in swept if row["k"] > 4096 and not row["sorted"]],
        "a larger k, sorted": [row for row in swept if row["k"] > 4096 and row["sorted"]],
        "all": swept,
    }
    rows = ([label, str(len(group)), *_spread(_speedups(group))] for label, group in groups.items())
    return [["problems", "count", *_SPREAD], *rows]


def models(run: Run) -> Rows:
    names = "ours", "eager", "compiled"
    headings = [_heading(name, "") for name in names]
    rows = [["model", *headings, "over eager", *(f"{name}, GiB" for name in headings)]]
    for title, record in run["models"]["models"].items():
        wall, peak = record["wall"], record["peak"]
        times = [_number(wall[name] / 1000) if name in wall else "" for name in names]
        peaks = [f"{peak[name] / 2**30:.2f}" if name in peak else "" for name in names]
        rows.append([title, *times, f"{wall['eager'] / wall['ours']:.2f}x", *peaks])
    return rows


def generate(run: Run) -> Rows:
    rates = {batch: row["tokens_per_second"] for batch, row in run["generate"]["batches"].items()}
    names = sorted(set().union(*rates.values()), key=lambda name: (name != "bitsieve", name))
    rows = ([batch, *(_number(row[name]) for name in names)] for batch, row in rates.items())
    return [["batch", *names], *rows]
