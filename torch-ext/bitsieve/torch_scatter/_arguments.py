"""Reading the arguments that torch_scatter's functions share."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any, Callable, NamedTuple

from torch import Tensor

from .._checks import indexing as checks
from .._checks import values
from .._checks.sizes import match, surely
from .._indexing.along import Along
from .utils import broadcast


class Scattering(NamedTuple):
    """The checked arguments of a scatter.

    Attributes:
        spread: the index, expanded to the shape of `src`.
        dim: the dim of the targets, which is not negative.
        shape: the shape of the result.
    """

    spread: Tensor
    dim: int
    shape: tuple[int, ...]

    def sorted(self) -> Along:
        return Along.of(self.spread, self.dim, self.shape[self.dim])


def scattering(
    src: Tensor, index: Tensor, dim: int, out: Tensor | None, dim_size: int | None
) -> Scattering:
    """Check the arguments. With no `out` and no `dim_size`, wait for the index's largest entry."""
    values.tensor("src", src)
    values.tensor("index", index, src)
    checks.integers(index)
    if src.ndim == 0:
        raise RuntimeError("src must have at least one dimension")
    dim = checks.dim_of(src, dim)
    spread = broadcast(index, src, dim)
    if out is not None:
        dim_size = size_of_out(out, src, dim)
    elif dim_size is None:
        dim_size = 0 if surely(spread.numel() == 0) else max(int(index.max()) + 1, 0)
    return Scattering(spread, dim, resized(src.shape, dim, values.size(dim_size, "dim_size")))


def segment_dim(src: Tensor, name: str, given: Tensor) -> int:
    """Check an index or offsets, and return their last dim, along which the segments lie."""
    values.tensor("src", src)
    values.tensor(name, given, src)
    checks.integers(given, name)
    if not 0 < given.ndim <= src.ndim:
        raise RuntimeError(
            f"{name} must have between 1 and src's {src.ndim} dimensions, got {given.ndim}"
        )
    return given.ndim - 1


def size_of_out(out: Tensor, src: Tensor, dim: int, size: int | None = None) -> int:
    """Check `out` and return its size along `dim`, which must be `size` if that is given."""
    values.tensor("out", out, src)
    values.same_dtype("out", out, src)
    if size is None and out.ndim == src.ndim:
        size = out.shape[dim]
    wanted = resized(src.shape, dim, src.shape[dim] if size is None else size)
    if not match(out.shape, wanted):
        raise RuntimeError(f"out must have shape {list(wanted)}, got {list(out.shape)}")
    return wanted[dim]


def resized(shape: Sequence[int], dim: int, size: int) -> tuple[int, ...]:
    return (*shape[:dim], size, *shape[dim + 1 :])


def delivered(result: Tensor, out: Tensor | None) -> Tensor:
    """Return the result, copied into `out` if that is given."""
    return result if out is None else out.copy_(result)


def reduced_by(reduce: str, functions: dict[str, Callable[..., Any]], *arguments: Any) -> Tensor:
    """Call the function that `reduce` names, and drop any positions. "add" means "sum"."""
    functions = {"add": functions["sum"], **functions}
    if reduce not in functions:
        raise ValueError(f"reduce must be one of {', '.join(functions)}, got {reduce!r}")
    result = functions[reduce](*arguments)
    return result if isinstance(result, Tensor) else result[0]
