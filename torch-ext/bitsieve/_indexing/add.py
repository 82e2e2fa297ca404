"""Summing into the positions that an index names."""

from __future__ import annotations

from functools import partial
from typing import Any, Callable

from torch import Tensor
from torch.library import custom_op

from .. import reference
from .._checks import indexing as checks
from .._checks import out as outs
from .._checks.sizes import surely
from .._checks.values import Scalar
from .._internals import parts_of_custom_op
from .._ops import add_op_namespace_prefix
from .._runtime import Run, Track, bind_in_place, carrying, entry, shortcut
from .._triton import indexing as kernels
from .._views import cropped, spread
from . import operators as ops
from . import sharded

# It takes the input, the addends and the index.
Add = Run[[Tensor, Tensor, Tensor], Tensor]

_write_in_place = partial(kernels.prepare_scatter_add_onto, in_place=True)
_bind_in_place = partial(bind_in_place, ops.scatter_add_onto, _write_in_place)


def index_add(
    input: Tensor, dim: int, index: Tensor, source: Tensor, *, alpha: Scalar = 1
) -> Tensor:
    """Add each slice of `source` to a copy of `input` at its index, as `torch.index_add` does.

    For `dim=0`, `result[index[i]] += alpha * source[i]`. An index outside `[0, input.size(dim))`,
    even a negative one, is a RuntimeError on the CPU and a device-side assertion on a GPU.

    Sums are taken in at least 32 bits and rounded once, and bool sums by "or". uint16, uint32 and
    uint64 are refused. On a GPU, float sums have the same bits every time if a slice has 32
    elements or more, or under `torch.use_deterministic_algorithms(True)`.

    Args:
        input: the tensor that the sums start from. It is not changed.
        dim: the dim along which the indices count. A negative one counts from the end.
        index: an int32 or int64 vector. A 0-dim tensor counts as one index.
        source: the slices to add. It has the dtype and shape of `input`, except that `dim` has the
            size `index.numel()`.
        alpha: the number by which `source` is multiplied. A 0-dim tensor is read with `item()`,
            which is the only case in which the call waits for the GPU.

    Returns:
        A new contiguous tensor with the shape and dtype of `input`.
    """
    return _index_add((input, source, index), (dim, alpha))


def index_add_(
    input: Tensor, dim: int, index: Tensor, source: Tensor, *, alpha: Scalar = 1
) -> Tensor:
    """Add each slice of `source` to `input` at its index, in place, as `Tensor.index_add_` does.

    For `dim=0`, `input[index[i]] += alpha * source[i]`. An index outside `[0, input.size(dim))`,
    even a negative one, is a RuntimeError on the CPU and a device-side assertion on a GPU.

    Sums are taken in at least 32 bits and rounded once, and bool sums by "or". uint16, uint32 and
    uint64 are refused. On a GPU, float sums have the same bits every time if a slice has 32
    elements or more, or under `torch.use_deterministic_algorithms(True)`.

    Args:
        input: the tensor to add to. It may be any view that is not expanded and does not overlap
            another argument.
        dim: the dim along which the indices count. A negative one counts from the end.
        index: an int32 or int64 vector. A 0-dim tensor counts as one index.
        source: the slices to add. It has the dtype and shape of `input`, except that `dim` has the
            size `index.numel()`.
        alpha: the number by which `source` is multiplied. A 0-dim tensor is read with `item()`,
            which is the only case in which the call waits for the GPU.

    Returns:
        `input` itself.
    """
    if outs.check_in_place(input, index, source):
        return input.copy_(index_add(input, dim, index, source, alpha=alpha))
    return _index_add_in_place((input, source, index), (dim, alpha))


def index_add_repeatably_(input: Tensor, dim: int, index: Tensor, source: Tensor) -> Tensor:
    """`index_add_` with the same bits every time, even outside deterministic mode.

    It launches without an operator, so no tracer sees it. Only the switch calls it.
    """
    return _index_add_repeatably((input, source, index), (dim, 1))


def scatter_add(input: Tensor, dim: int, index: Tensor, src: Tensor) -> Tensor:
    """Add each element of `src` to a copy of `input` at its index, as `torch.scatter_add` does.

    For a matrix and `dim=1`, `result[i, index[i, j]] += src[i, j]`. An index outside
    `[0, input.size(dim))`, even a negative one, is a RuntimeError on the CPU and a device-side
    assertion on a GPU. The call does not wait for the GPU.

    Sums are taken in at least 32 bits and rounded once, and bool sums by "or". uint16, uint32 and
    uint64 are refused. On a GPU, float sums have the same bits every time if `index` is expanded so
    that 32 elements or more share each entry, or under `torch.use_deterministic_algorithms(True)`.

    Args:
        input: the tensor that the sums start from. It is not changed.
        dim: the dim along which the indices count. A negative one counts from the end.
        index: int32 or int64, with as many dims as `input`. It is no larger than `src` in any dim,
            and no larger than `input` in any dim but `dim`.
        src: the elements to add, in the dtype of `input`. Only the part that `index` covers is
            read.

    Returns:
        A new contiguous tensor with the shape and dtype of `input`.
    """
    return _scatter_add((input, src, index), (dim,))


def scatter_add_(input: Tensor, dim: int, index: Tensor, src: Tensor) -> Tensor:
    """Add each element of `src` to `input` at its index, in place, as `Tensor.scatter_add_` does.

    For a matrix and `dim=1`, `input[i, index[i, j]] += src[i, j]`. An index outside
    `[0, input.size(dim))`, even a negative one, is a RuntimeError on the CPU and a device-side
    assertion on a GPU. The call does not wait for the GPU.

    Sums are taken in at least 32 bits and rounded once, and bool sums by "or". uint16, uint32 and
    uint64 are refused. On a GPU, float sums have the same bits every time if `index` is expanded so
    that 32 elements or more share each entry, or under `torch.use_deterministic_algorithms(True)`.

    Args:
        input: the tensor to add to. It may be any view that is not expanded and does not overlap
            another argument.
        dim: the dim along which the indices count. A negative one counts from the end.
        index: int32 or int64, with as many dims as `input`. It is no larger than `src` in any dim,
            and no larger than `input` in any dim but `dim`.
        src: the elements to add, in the dtype of `input`. Only the part that `index` covers is
            read.

    Returns:
        `input` itself.
    """
    if outs.check_in_place(input, index, src):
        return input.copy_(scatter_add(input, dim, index, src))
    return _scatter_add_in_place((input, src, index), (dim,))


def _add_in_place(input: Tensor, src: Tensor, dim: int, index: Tensor, alpha: Scalar) -> None:
    """The body of the operator `scatter_add_onto_`.

    Inductor may have dropped a copy that kept an operand apart from `input`, so this makes it
    again.
    """
    src, index = (x.clone() if outs.shares_storage(x, input) else x for x in (src, index))
    _add_directly((input, src, index), (dim, alpha))


def _prepare_directly(
    _: Track, input: Tensor, src: Tensor, index: Tensor, dim: int, alpha: Scalar
) -> Add:
    return _write_in_place(input, src, index, dim, alpha)


def _bind_repeatably(_: Track, *arguments: Any) -> Add:
    return _write_in_place(*arguments, repeats=True)


def _index_add_entry(
    bind: Callable[..., Add], twin: Callable[..., Tensor], *, in_place: bool = False
) -> Callable[..., Tensor]:
    """Make the entry of one form of `index_add`. `bind` gives its `run`, and `twin` serves CPUs."""

    def by_address(input: Tensor, source: Tensor, index: Tensor, dim: int, alpha: Scalar) -> Add:
        """The expanded index has the vector's address, so `run` can take the vector itself."""
        return bind(Track.DIRECT, input, source, spread(input, dim, index), dim, alpha)

    @shortcut(by_address, loses_gradients=True)
    def bind_vector(
        track: Track, input: Tensor, source: Tensor, index: Tensor, dim: int, alpha: Scalar
    ) -> Add:
        add = bind(track, input, source, spread(input, dim, index), dim, alpha)
        return lambda sizes, input, source, index: add(
            sizes, input, source, spread(input, dim, index)
        )

    def prepare(
        track: Track, input: Tensor, source: Tensor, index: Tensor, dim: int, alpha: Scalar
    ) -> Add:
        dim, alpha = checks.index_add(input, dim, index, source, alpha)
        return bind_vector(track, input, source, index, dim, alpha)

    return entry(prepare, twin, sharded=carrying(sharded.index_add, in_place=in_place))


def _scatter_add_entry(
    bind: Callable[..., Add], twin: Callable[..., Tensor], *, in_place: bool = False
) -> Callable[..., Tensor]:
    def prepare(track: Track, input: Tensor, src: Tensor, index: Tensor, dim: int) -> Add:
        dim = checks.scatter_add(input, dim, index, src)
        if src.ndim == index.ndim and all(surely(a == b) for a, b in zip(src.shape, index.shape)):
            return bind(track, input, src, index, dim, 1)
        add = bind(track, input, cropped(src, index), index, dim, 1)
        return lambda sizes, input, src, index: add(sizes, input, cropped(src, index), index)

    return entry(prepare, twin, sharded=carrying(sharded.scatter_add, in_place=in_place))


_index_add = _index_add_entry(ops.scatter_add_onto.bind, reference.index_add)
_index_add_in_place = _index_add_entry(_bind_in_place, reference.index_add_, in_place=True)
_index_add_repeatably = _index_add_entry(_bind_repeatably, reference.index_add_, in_place=True)
_scatter_add = _scatter_add_entry(ops.scatter_add_onto.bind, reference.scatter_add)
_scatter_add_in_place = _scatter_add_entry(_bind_in_place, reference.scatter_add_, in_place=True)
_add_directly = entry(_prepare_directly)

# An operator that writes in place. Only the backend's pass puts it into a graph, once autograd and
# export are done with that graph.
scatter_add_in_place, _ = parts_of_custom_op(
    custom_op(
        add_op_namespace_prefix("scatter_add_onto_"),
        _add_in_place,
        mutates_args=["input"],
        schema="(Tensor(a!) input, Tensor src, int dim, Tensor index, Scalar alpha) -> ()",
    )
)
