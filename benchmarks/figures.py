"""Rewrite the tables and plots of the README and docs/ from the results of a full run."""

from __future__ import annotations

import argparse
import json
from pathlib import Path

from . import plots, tables

ROOT = Path(__file__).resolve().parent.parent
PUBLISHED = ROOT / "benchmarks" / "results" / "nvidia-h100-80gb-hbm3.json"
PARTS = (
    *("new", "sweep", "programs", "ladder", "calls", "generate", "graphs", "models", "ranks"),
    *("backend", "backend-ladder", "backend-calls"),
)


def load(results: Path) -> tables.Run:
    run = json.loads(results.read_text())
    for part in PARTS:
        run[part] = json.loads(results.with_name(f"{results.stem}.{part}.json").read_text())
    return run


def pages(run: tables.Run) -> dict[Path, str]:
    paths = ROOT / "README.md", *(ROOT / "docs").rglob("*.md")
    return {path: tables.filled(path.read_text(), run) for path in paths}


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("results", nargs="?", type=Path, default=PUBLISHED, help="from make bench")
    try:
        run = load(parser.parse_args().results)
    except FileNotFoundError as error:
        targets = "bench new-sizes sweep switch backend graphs ranks generate"
        parser.error(f"{error.filename} is missing: run make {targets}")
    for path, text in pages(run).items():
        path.write_text(text)
    for draw in plots.ALL:
        draw(run, ROOT / "docs" / f"{draw.__name__}.png")


if __name__ == "__main__":
    main()
