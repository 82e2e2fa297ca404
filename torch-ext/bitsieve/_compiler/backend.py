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
    """A backend for `torch.compile`: Inductor, with bitsieve's kernels where they are faster.

    Do not call it yourself, but pass it to `torch.compile`:

        model = torch.compile(model, backend=bitsieve.backend)

    `torch.compile` then takes `mode`, `options`, `dynamic` and `fullgraph` as it does for Inductor.

    The backend replaces large sums, means, maxima and minima by index, and some calls of `gather`
    and `scatter_add`, in the forward and the backward pass. A graph with nothing to replace
    compiles exactly as under Inductor. The logger "bitsieve" tells at INFO what was replaced,
    except for a graph that comes from Inductor's caches.

    The sizes of the call that compiles a graph decide what is replaced. So with `dynamic=True`,
    make the first batch a typical one.

    Args:
        graph: the graph that Dynamo has traced.
        example_inputs: the graph's inputs, in the call that compiles it.
        mode: one of Inductor's modes, such as "reduce-overhead".
        options: Inductor's options, and one more. `{"bitsieve.always": True}` replaces all that can
            be replaced, even where Inductor is faster, and is for tests.
        others: any further keywords from `torch.compile`, which go to Inductor unchanged.

    Returns:
        The compiled graph, as a function of the graph's inputs.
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
    """Identify this copy of the package for Inductor's caches.

    A cached graph holds the pass's decisions and the names of our operators, so both must match.
    """
    digest = hashlib.sha256(add_op_namespace_prefix("").encode())
    for path in sorted(Path(__file__).parents[1].rglob("*.py")):
        digest.update(path.read_bytes())
    return digest.hexdigest()


def _magnitudes(inputs: Sequence[Any]) -> list[int]:
    """The bit length of each symbolic size."""
    sizes = (size for x in inputs for size in (x.shape if isinstance(x, Tensor) else (x,)))
    return [hint(size).bit_length() for size in sizes if isinstance(size, SymInt)]
