"""The pictures in the docs."""

from __future__ import annotations

from pathlib import Path

from matplotlib.figure import Figure

from .tables import Run

_COLORS = {
    "ours": "#d55e00",
    "ours compiled": "#f0a060",
    "torch": "#555555",
    "compiled": "#aaaaaa",
    "CUB": "#009e73",
    "FlagGems": "#0072b2",
    "triton_kernels": "#cc79a7",
    "Liger": "#56b4e9",
    "ScatterMoE": "#8c6bb1",
}
_SERIES = {
    "select": "masked_select: float32, half kept",
    "compaction": "compaction: rows of 8",
    "gather": "gather: float32 rows of 4096",
}
_LAYERS = {
    "T=8192": "Qwen3-30B-A3B: forward",
    "training T=8192": "Qwen3-30B-A3B: forward and backward",
    "granite": "Granite, real routing: forward",
    "training granite": "Granite, real routing: forward and backward",
}
_WAYS = {
    "eager": "eager torch",
    "compiled": "torch.compile, with Inductor",
    "ours": "torch.compile, with bitsieve.backend",
}


def bandwidth(run: Run, path: Path) -> None:
    figure, rate = Figure((11, 3.3), layout="constrained"), run["copy_terabytes_per_second"]
    panels = figure.subplots(1, len(_SERIES), sharey=True)
    for panel, (series, title) in zip(panels, _SERIES.items()):
        cases = [case for name, case in run["cases"].items() if name.startswith(f"size {series}")]
        panel.axhline(rate, color="black", linestyle="--", linewidth=1, label="floor: a copy")
        for name, color in _COLORS.items():
            if timed := [case for case in cases if name in case["device"]]:
                panel.plot(
                    [case["floor"] * rate for case in timed],  # µs at TB/s make MB
                    [case["floor"] * rate / case["device"][name] for case in timed],
                    ".-",
                    color=color,
                    label={"ours": "bitsieve", "compiled": "torch.compile"}.get(name, name),
                    linewidth=2.5 if name == "ours" else 1.3,
                    zorder=3 if name == "ours" else 2,
                )
        panel.set(title=title, xscale="log", xlabel="MB that must move", ylim=(0, 1.1 * rate))
        panel.xaxis.set_major_formatter("{x:g}")
        panel.legend(loc="upper left", bbox_to_anchor=(0, 0.9), frameon=False)
        panel.spines[["top", "right"]].set_visible(False)
    panels[0].set_ylabel(f"TB/s, {run['gpu']}")
    figure.savefig(path, dpi=130)


def programs(run: Run, path: Path) -> None:
    """Each program's speed, as a multiple of its speed in eager torch."""
    steps = {name: record["wall"] for name, record in run["backend"]["programs"].items()}
    names = sorted(steps, key=lambda name: steps[name]["ours"] / steps[name]["compiled"])
    figure, width = Figure((12, 3.8), layout="constrained"), 0.28
    panel = figure.subplots()
    for place, (way, label) in enumerate(_WAYS.items()):
        bars = panel.bar(
            [group + (place - 1) * width for group in range(len(names))],
            [steps[name]["eager"] / steps[name][way] for name in names],
            width,
            color=_COLORS["torch" if way == "eager" else way],
            label=label,
        )
        if way != "eager":
            panel.bar_label(bars, fmt="%.1f", padding=2, fontsize="small")
    labels = [name.replace(", ", "\n") for name in names]
    panel.set_xticks(range(len(names)), labels, fontsize=8.5)
    panel.set(ylabel="speed over eager torch", xmargin=0.01, ymargin=0.08)
    setup = f"{run['backend']['gpu']}, torch {run['backend']['versions']['torch'].split('+')[0]}"
    panel.set_title(f"A training step of unchanged models ({setup})")
    panel.legend(frameon=False)
    panel.spines[["top", "right"]].set_visible(False)
    figure.savefig(path, dpi=130)


def layer(run: Run, path: Path) -> None:
    figure = Figure((11, 4.8), layout="constrained")
    labels = {"torch": "transformers", "compiled": "transformers compiled"}
    for panel, (case, title) in zip(figure.subplots(2, 2, sharey=True).flat, _LAYERS.items()):
        times = {n: t / 1000 for n, t in run["cases"][f"moe layer {case}"]["device"].items()}
        names = [name for name in reversed(_COLORS) if name in times]
        bars = panel.barh(
            [labels.get(name, name.replace("ours", "bitsieve")) for name in names],
            [times[name] for name in names],
            color=[_COLORS[name] for name in names],
        )
        panel.bar_label(bars, fmt="%.2f", padding=3)
        panel.axvline(times["products"], color="black", linestyle="--", linewidth=1)
        panel.set(title=title, xmargin=0.1)
        panel.spines[["top", "right"]].set_visible(False)
    figure.supxlabel("ms for 8192 tokens; dashed: the grouped_mm calls alone", fontsize="medium")
    figure.savefig(path, dpi=130)


ALL = bandwidth, programs, layer
