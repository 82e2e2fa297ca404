"""What the functions that select by an index accept."""

from __future__ import annotations

import math
from typing import Any, Literal, get_args

import torch
from torch import Tensor

from . import out as outs
from . import values
from .sizes import holds, match, surely
from .values import Scalar

Op = Literal["sum", "mean", "amax", "amin"]
REDUCTIONS = get_args(Op)

_SUMMABLE = (
    *(torch.bool, torch.uint8, torch.int8, torch.int16, torch.int32, torch.int64),
    *(torch.float8_e4m3fn, torch.float8_e4m3fnuz, torch.float8_e5m2, torch.float8_e5m2fnuz),
    *(torch.float16, torch.bfloat16, torch.float32, torch.float64),
    *(torch.complex32, torch.complex64, torch.complex128),
)


def gather_out(out: Tensor, input: Tensor, index: Tensor) -> None:
    outs.check(out, input)
    values.tensor("index", index, input)
    outs.check_resize(out, index, input, index)


def gather(
    input: Tensor, dim: int, index: Tensor, fill_value: Scalar | None
) -> tuple[int, Scalar | None]:
    """Return `dim` counted from the front, and the fill value."""
    values.tensor("input", input)
    values.tensor("index", index, input)
    dim = dim_of(input, dim)
    shape, index_shape = input.shape or (1,), index.shape or (1,)
    ndim = len(shape)
    if fill_value is not None:
        fill_value = values.fill("fill_value", fill_value, input.dtype)
    if surely(index.numel() == 0):  # torch asks nothing more of an empty index
        return dim, fill_value

    _integers(index)
    if len(index_shape) != ndim:
        raise RuntimeError(
            f"index must have the same number of dimensions as input, {input.ndim}, "
            f"got {index.ndim}"
        )
    for other in range(ndim):
        if other != dim and not holds(index_shape[other] <= shape[other]):
            raise RuntimeError(
                f"index must be no larger than input {list(shape)} apart from dimension {dim}, "
                f"got {list(index_shape)}"
            )
    if fill_value is None:
        _has_targets(input, dim, index)
    return dim, fill_value


def index_select(
    input: Tensor, dim: int, index: Tensor, fill_value: Scalar | None
) -> tuple[int, Scalar | None]:
    """Return `dim` counted from the front, and the fill value."""
    dim = _vector_along(input, dim, index)
    if input.ndim == 0 and not holds(index.numel() == 1):
        raise RuntimeError(f"index must have one element for a 0-dim input, got {index.numel()}")
    if fill_value is not None:
        return dim, values.fill("fill_value", fill_value, input.dtype)
    _has_targets(input, dim, index)
    return dim, None


def index_add(
    input: Tensor, dim: int, index: Tensor, source: Tensor, alpha: Any
) -> tuple[int, Scalar]:
    """Return `dim` counted from the front, and `alpha`."""
    dim = _vector_along(input, dim, index)
    _addends("source", source, input)
    wanted = selected_shape(input, dim, index)
    if input.ndim == 0 and not holds(index.numel() == 1):
        raise IndexError(f"index must have one element for a 0-dim input, got {index.numel()}")
    if not match(source.shape, wanted):
        raise RuntimeError(
            f"source must have input's shape, with one slice for each index along dimension {dim}: "
            f"{list(wanted)}, got {list(source.shape)}"
        )
    _has_targets(input, dim, source)
    return dim, _alpha(alpha, input.dtype)


def scatter_add(input: Tensor, dim: int, index: Tensor, src: Tensor) -> int:
    """Return `dim` counted from the front."""
    dim, _ = gather(input, dim, index, None)
    _addends("src", src, input)
    if surely(index.numel() == 0):
        return dim
    shape, index_shape = src.shape or (1,), index.shape or (1,)
    if len(shape) != len(index_shape):
        raise RuntimeError(
            f"index must have the same number of dimensions as src, {src.ndim}, got {index.ndim}"
        )
    if not all(holds(a <= b) for a, b in zip(index_shape, shape)):
        raise RuntimeError(
            f"index must be no larger than src {list(shape)}, got {list(index_shape)}"
        )
    return dim


def ids(x: Tensor, dim: int, index: Tensor) -> None:
    """For `x[index]` along `dim`, where the index has any shape."""
    values.tensor("index", index, x)
    dim_of(x, dim)
    _integers(index)


def groups(index: Tensor, size: int) -> int:
    """For an `Index`. Return its size."""
    values.tensor("index", index)
    _integers(index)
    return values.size(size)


def take(x: Tensor, index: Tensor, size: int, fill_value: Scalar) -> Scalar:
    values.tensor("x", x, index)
    if not match(x.shape[:1], (size,)):
        raise RuntimeError(f"x must have a row for each of {size} targets, got {list(x.shape)}")
    return values.fill("fill_value", fill_value, x.dtype)


def reduce(source: Tensor, index: Tensor, op: str) -> None:
    values.tensor("source", source, index)
    if not isinstance(op, str) or op not in REDUCTIONS:
        raise ValueError(f"op must be one of {', '.join(REDUCTIONS)}, got {op!r}")
    if not match(source.shape[: index.ndim], index.shape):
        raise RuntimeError(
            f"source must begin with the index's shape, {list(index.shape)}, "
            f"got {list(source.shape)}"
        )
    _summable(source.dtype)
    if op == "mean" and not source.is_floating_point():
        raise RuntimeError(f'"mean" takes floating-point data, got {source.dtype}')
    if op != "sum" and source.is_complex():
        raise RuntimeError(f'"{op}" needs an order, which {source.dtype} lacks')


def selected_shape(input: Tensor, dim: int, index: Tensor) -> tuple[int, ...]:
    return tuple(index.numel() if d == dim else size for d, size in enumerate(input.shape))


def dim_of(input: Tensor, dim: int) -> int:
    """Return `dim` counted from the front."""
    dim, ndim = values.integer("dim", dim), input.ndim or 1
    if not -ndim <= dim < ndim:
        raise IndexError(f"dim must be in the range [{-ndim}, {ndim - 1}], got {dim}")
    return dim % ndim


def _integers(index: Tensor) -> None:
    if index.dtype not in (torch.int64, torch.int32):
        raise RuntimeError(f"index must be int32 or int64, got {index.dtype}")


def _vector_along(input: Tensor, dim: int, index: Tensor) -> int:
    values.tensor("input", input)
    values.tensor("index", index, input)
    dim = dim_of(input, dim)
    if index.ndim > 1:
        raise IndexError(f"index must be a vector, got shape {list(index.shape)}")
    _integers(index)
    return dim


def _has_targets(input: Tensor, dim: int, entries: Tensor) -> None:
    if surely((input.shape or (1,))[dim] == 0) and not holds(entries.numel() == 0):
        raise RuntimeError(f"every index is out of bounds for dimension {dim} with size 0")


def _addends(name: str, addends: Tensor, input: Tensor) -> None:
    values.tensor(name, addends, input)
    values.same_dtype(name, addends, input)
    _summable(input.dtype)


def _summable(dtype: torch.dtype) -> None:
    if dtype not in _SUMMABLE:
        raise NotImplementedError(f"there is no arithmetic in {dtype}: convert the data first")


def _alpha(value: Any, dtype: torch.dtype) -> Scalar:
    """As in torch, an integer dtype drops a fraction, and uint8 wraps a negative number."""
    if isinstance(value, Tensor) and value.ndim == 0 and not value.requires_grad:
        value = value.item()
    if dtype is torch.bool:
        return int(values.fill("alpha", value, dtype) != 0)
    if not (dtype.is_floating_point or dtype.is_complex):
        if isinstance(value, float) and math.isfinite(value):
            value = int(value)
        if dtype is torch.uint8 and isinstance(value, int) and -256 < value < 0:
            value += 256
    value = values.fill("alpha", value, dtype)
    return int(value) if isinstance(value, bool) else value
