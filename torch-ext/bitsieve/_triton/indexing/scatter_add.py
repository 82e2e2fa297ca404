"""The transpose of gather: choosing how to sum values into the positions that an index names."""

from __future__ import annotations

import math

import torch
from torch import Tensor

from ..._checks.values import Scalar
from ..._runtime import INTERPRETED, Run, Sizes, later
from ..._symbolic import contiguous_strides
from ..primitives.layout import Dims, fold
from ..primitives.matrix import Matrix, columns_by_stride
from ..primitives.payload import as_float32, is_summed_as_copy, sum_dtype
from . import atomics
from .folds import FOLDS
from .runs import Reduction
from .sort import Lines, Starts, prepare_sort
from .sorted_runs import is_sparse, prepare_reduce
from .sums import Add, Sum
from .tuning import SortedRuns
from .walk import check_range


def prepare_scatter_add(
    values: Tensor, index: Tensor, dim: int, shape: Dims
) -> Run[[Tensor, Tensor], Tensor]:
    """Sum onto zeros of this `shape`. An index out of range adds nothing."""
    add = _prepare(None, values, Sum(tuple(shape), dim, index.stride()))
    return lambda sizes, values, index: add(sizes, None, values, index)


def prepare_scatter_add_onto(
    base: Tensor,
    values: Tensor,
    index: Tensor,
    dim: int,
    alpha: Scalar,
    *,
    in_place: bool = False,
    repeats: bool = False,
) -> Run[[Tensor, Tensor, Tensor], Tensor]:
    """Sum onto `base`. An index out of range is an error.

    If `index` is an expanded view, `run` also accepts the tensor that it is a view of.
    """
    add = _prepare(
        base, values, Sum(tuple(base.shape), dim, index.stride(), alpha, in_place, repeats)
    )

    def check_and_add(sizes: Sizes, base: Tensor, values: Tensor, index: Tensor) -> Tensor:
        check_range(index, base, dim)
        return add(sizes, base, values, index)

    return check_and_add if INTERPRETED and values.numel() else add


def _prepare(base: Tensor | None, values: Tensor, job: Sum) -> Add:
    """Choose the kernels. All of them keep sums in at least 32 bits until they are complete."""
    dtype, elements = values.dtype, math.prod(job.shape)
    if elements == 0 or values.numel() == 0:
        start = job.starter(values)
        return lambda sizes, base, *_: start(sizes, base)
    if dtype.is_complex or is_summed_as_copy(dtype) or not (job.shape and values.ndim):
        return _converted(base, values, job)

    if values.shape[job.dim] == 1:
        return atomics.prepare_add_alone(base, values, job)
    others = [dim for dim, size in enumerate(values.shape) if dim != job.dim and size > 1]
    shared = [dim for dim in others if job.index_strides[dim] == 0]
    repeats = job.repeats or torch.are_deterministic_algorithms_enabled()
    must_repeat = repeats and dtype.is_floating_point
    if _sorts(values, job, math.prod(values.shape[dim] for dim in shared), must_repeat):
        return _prepare_sorted(base, values, job, [d for d in others if d not in shared], shared)
    if must_repeat:
        return atomics.prepare_add_in_fixed_point(base, values, job)
    return atomics.prepare_add(base, values, job)


def _sorts(values: Tensor, job: Sum, width: int, must_repeat: bool) -> bool:
    """Whether to sum over sorted runs, when each entry of the index serves `width` values."""
    dtype, elements = values.dtype, math.prod(job.shape)
    if width >= SortedRuns.MIN_WIDTH:
        return dtype not in (torch.int32, torch.int64) or values.numel() >= SortedRuns.MIN_INTEGERS
    # A sort's cost grows with the entries, and that of a buffer of wider sums with the result's
    # elements.
    is_cheap = values.numel() // width * SortedRuns.SPARSITY <= max(elements, values.numel())
    if must_repeat:
        return is_cheap or not _allows_fixed_point(values, job)
    return is_cheap and sum_dtype(dtype) != dtype and elements >= SortedRuns.MIN_ELEMENTS


def _allows_fixed_point(values: Tensor, job: Sum) -> bool:
    """Only in deterministic mode, since it loses small addends beside large ones that cancel."""
    return (
        torch.are_deterministic_algorithms_enabled()
        and values.shape[job.dim] <= atomics.MAX_FIXED_POINT_ADDENDS
        and values.dtype is not torch.float64
    )


def _converted(base: Tensor | None, values: Tensor, job: Sum) -> Add:
    """Sum complex, bool, float8 or 0-dim data, through a view or a copy that the kernels take."""
    dtype, in_place, shape_of = values.dtype, job.in_place, later(job.shape)
    plain = job._replace(shape=job.shape or (1,), index_strides=job.index_strides or (1,))
    if dtype.is_complex:  # Both parts of a number are columns of one row.
        plain = plain._replace(shape=(*plain.shape, 2), index_strides=(*plain.index_strides, 0))
    factor = job.alpha if isinstance(job.alpha, complex) else None
    if factor is not None:  # The kernels have no complex product, so they get a scaled copy.
        plain, values = plain._replace(alpha=1), values.new_empty(values.shape)
    add = _prepare(None if base is None else _summable(base), _summable(values), plain)

    def run(sizes: Sizes, base: Tensor | None, values: Tensor, index: Tensor) -> Tensor:
        addends = _summable(values if factor is None else (values * factor).contiguous())
        result = add(sizes, None if base is None else _summable(base), addends, index)
        if in_place and base is not None:
            return base.copy_(result.view(base.shape)) if is_summed_as_copy(dtype) else base
        result = torch.view_as_complex(result) if dtype.is_complex else result.to(dtype)
        return result.view(shape_of(sizes)).detach()  # Autograd must not take it for a view.

    return run


def _summable(x: Tensor) -> Tensor:
    x = x if x.ndim else x[None]
    if x.is_complex():
        return torch.view_as_real(x)
    return as_float32(x) if is_summed_as_copy(x.dtype) else x


def _prepare_sorted(
    base: Tensor | None, values: Tensor, job: Sum, own: list[int], shared: list[int]
) -> Add:
    """Sort the index, and sum each run.

    Lines have different indices along the `own` dims, and the same index along the `shared` dims.
    """
    dim, shape, rows = job.dim, values.shape, [*own, job.dim]
    lines = Lines(math.prod(shape[d] for d in own), shape[dim], job.shape[dim])
    by_entry = is_sparse(lines)
    layout = fold(tuple(shape[d] for d in rows), [job.index_strides[d] for d in rows])
    starts: Starts = "by entry" if by_entry else "by target"
    sort = prepare_sort(values, layout, lines, starts, checks=base is not None)

    # The index may be smaller than the result in the other dims, and then reaches only a part.
    reached = (*shape[:dim], lines.size, *shape[dim + 1 :])
    fills = reached == job.shape and not (by_entry or job.in_place)
    columns, adjacent = columns_by_stride(values, shared, values.stride(dim))
    source = Matrix.of(shape, values.stride(), rows, columns)
    onto = out = Matrix.of(reached, contiguous_strides(job.shape), rows, columns)
    if base is not None:
        onto = Matrix.of(reached, base.stride(), rows, columns)
    if job.in_place:
        out = onto
    width = math.prod(shape[d] for d in shared)
    sums = Reduction(
        lines, width, adjacent, source, onto, out, FOLDS["sum"], job.alpha, fills, by_entry
    )
    reduce = prepare_reduce(values, sums)
    start = job.starter(values, is_overwritten=fills)

    def run(sizes: Sizes, base: Tensor | None, values: Tensor, index: Tensor) -> Tensor:
        pairs, starts = sort(sizes, index)
        reduce(sizes, values, starts, pairs, base, out := start(sizes, base), None)
        return out

    return run
