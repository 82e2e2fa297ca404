"""Handing a graph to Inductor with our pass added, and naming that pass for Inductor's caches."""

from __future__ import annotations

import functools
import hashlib
from collections.abc import Sequence
from pathlib import Path
from typing import Any

from torch import SymInt, Tensor
from torch.fx import Graph, GraphModule

from .._internals import inductor_with_pass, reset_cuda_graphs
from .._ops import add_op_namespace_prefix
from .nodes import hint
from .rewrite import rewrite

_ALWAYS = "bitsieve.always"


def backend(
    graph: GraphModule,
    example_inputs: Sequence[Any],
    *,
    mode: str | None = None,
    options: dict[str, Any] | None = None,
    **others: Any,
) -> Any:
    """Inductor, after a pass that puts these kernels where they are faster, forward and backward.

    Use it as `torch.compile(model, backend=bitsieve.backend)`, which passes all the arguments. The
    logger "bitsieve" tells at INFO what the pass replaced.

    Args:
        graph: what Dynamo has traced.
        example_inputs: the graph's inputs. Their sizes decide what is worth replacing.
        mode: one of Inductor's modes, such as "reduce-overhead".
        options: Inductor's options, and "bitsieve.always". That replaces all that can be replaced,
            even where Inductor is faster, and is for tests.
        others: whatever else `torch.compile` has for Inductor.
    """
    options = dict(options or {})
    if type(always := options.pop(_ALWAYS, False)) is not bool:
        raise TypeError(f"the option {_ALWAYS} must be True or False, got {always!r}")
    if unknown := [name for name in options if name.startswith("bitsieve.")]:
        raise ValueError(f"bitsieve's only option is {_ALWAYS}, got {unknown[0]}")

    def our_pass(joint_graph: Graph) -> None:
        rewrite(joint_graph, always)

    # The caches ignore the values of symbolic sizes, but those decide what the pass does.
    name = f"{_source_digest()} {always} {_magnitudes(example_inputs)}"
    return inductor_with_pass(our_pass, name, mode, options, **others)(graph, example_inputs)


# `torch.compiler.reset()` calls this.
backend.reset = reset_cuda_graphs  # type: ignore[attr-defined]


@functools.cache
def _source_digest() -> str:
    """A cached graph holds the pass's decisions, and the names of this copy's operators."""
    digest = hashlib.sha256(add_op_namespace_prefix("").encode())
    for path in sorted(Path(__file__).parents[1].rglob("*.py")):
        digest.update(path.read_bytes())
    return digest.hexdigest()


def _magnitudes(inputs: Sequence[Any]) -> list[int]:
    """The bit length of each symbolic size."""
    sizes = (size for x in inputs for size in (x.shape if isinstance(x, Tensor) else (x,)))
    return [hint(size).bit_length() for size in sizes if isinstance(size, SymInt)]
