"""What is measured. Each case builds random inputs, and the calls that compete on them."""

from __future__ import annotations

from collections.abc import Iterator

from . import eager, experts, gather, graphs, indexing, moe, ranking, selection, sizes
from .contest import Case


def all_cases() -> Iterator[tuple[str, Case]]:
    for family in (eager, selection, gather, indexing, moe, experts, sizes, graphs, ranking):
        yield from family.cases()
