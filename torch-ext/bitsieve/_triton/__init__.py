"""The kernels and their launchers. Arguments arrive checked, and results are freshly allocated.

A launcher is `prepare(*tensors, *options) -> run(sizes, *tensors)`. `prepare` picks the kernels for
one kind of call, and `run` allocates and launches for each such call. `_runtime.runs` has more.
"""

from __future__ import annotations

from typing import TYPE_CHECKING, Any, NoReturn

from .._runtime.devices import HAS_TRITON, NO_TRITON

if not TYPE_CHECKING and not HAS_TRITON:

    class _Missing:
        """Stands in for each family and its launchers, so that all else loads without Triton."""

        def __getattr__(self, name: str) -> _Missing:
            return self

        def __call__(self, *arguments: Any, **options: Any) -> NoReturn:
            raise ImportError(NO_TRITON)

    compaction = graphs = indexing = moe = ranking = selection = _Missing()
