"""What the functions that select by an index accept."""

from __future__ import annotations

import math
from collections.abc import Sequence
from typing import Any, Literal, get_args

import torch
from torch import Tensor

from .._internals import assert_on_device, in_func_transform
from . import out as outs
from . import values
from .sizes import holds, match, surely
from .values import Scalar

Extreme = Literal["amax", "amin"]
Op = Literal["sum", "mean", Extreme]
IndexOp = Literal[Op, "logsumexp"]
# "max" and "min" are torch_scatter's. Unlike "amax" and "amin" they ignore NaN, and "max" also
# ignores -inf, and "min" inf.
Winner = Literal[Extreme, "max", "min"]
EXTREMES, OPS, _INDEX_OPS = get_args(Extreme), get_args(Op), get_args(IndexOp)

BAD_OFFSETS = "offsets must never fall, and must lie between 0 and the number of entries"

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
    if surely(index.numel() == 0):  # torch asks nothing more of an empty index.
        return dim, fill_value

    integers(index)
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
    """Check the arguments of `x[index]` along `dim`, where the index has any shape."""
    values.tensor("index", index, x)
    dim_of(x, dim)
    integers(index)


def groups(index: Tensor, size: int) -> int:
    """Check the arguments of `Index`, and return its size."""
    values.tensor("index", index)
    integers(index)
    return values.size(size)


def offsets(offsets: Tensor, entries: int) -> int:
    """Check the arguments of `Index.from_offsets`, and return the number of entries."""
    values.tensor("offsets", offsets)
    integers(offsets, "offsets")
    if offsets.ndim != 1 or not holds(offsets.shape[0] > 0):
        raise RuntimeError(
            f"offsets must be a vector with one more element than there are targets, "
            f"got shape {list(offsets.shape)}"
        )
    return values.size(entries, "entries")


def assert_offsets(offsets: Tensor, entries: int) -> None:
    """Assert that offsets never decrease along the last dim, and lie in `[0, entries]`."""
    before = torch.nn.functional.pad(offsets, (1, 0))[..., :-1]
    assert_all((before <= offsets) & (offsets.long() <= entries), BAD_OFFSETS)


def assert_all(conditions: Tensor, message: str) -> None:
    """Assert that all `conditions` are true, with torch's operators and no wait for the GPU.

    `vmap` cannot assert, so under `torch.func` a false one causes an out-of-range `gather` instead.
    """
    if in_func_transform():
        conditions.new_zeros(1).gather(0, (~conditions.all()).long()[None])
    else:
        assert_on_device(conditions.all(), message)


def take(x: Tensor, beside: Tensor, size: int, fill_value: Scalar) -> Scalar:
    """`beside` is any tensor of the `Index`, whose device the data must share, here and below."""
    row_for_each("x", x, beside, size, "targets")
    return values.fill("fill_value", fill_value, x.dtype)


def row_for_each(name: str, x: Tensor, beside: Tensor, count: int, role: str) -> None:
    values.tensor(name, x, beside)
    if not match(x.shape[:1], (count,)):
        raise RuntimeError(
            f"{name} must have a row for each of {count} {role}, got {list(x.shape)}"
        )


def reduce(source: Tensor, beside: Tensor, shape: Sequence[int], op: str) -> None:
    """`shape` is the index's, here and below."""
    _by_entry("source", source, beside, shape)
    reduction(source.dtype, op, _INDEX_OPS)


def first_extremes(source: Tensor, beside: Tensor, shape: Sequence[int], op: Winner) -> None:
    _by_entry("source", source, beside, shape)
    reduction(source.dtype, op, known=(op,))


def softmax(scores: Tensor, beside: Tensor, shape: Sequence[int]) -> None:
    _by_entry("scores", scores, beside, shape)
    summable(scores.dtype)
    if not scores.is_floating_point():
        raise RuntimeError(f"softmax takes floating-point scores, got {scores.dtype}")


def reduction(dtype: torch.dtype, op: str, known: Sequence[str]) -> None:
    if not isinstance(op, str) or op not in known:
        raise ValueError(f"op must be one of {', '.join(known)}, got {op!r}")
    summable(dtype)
    if op in ("mean", "logsumexp") and not dtype.is_floating_point:
        raise RuntimeError(f'"{op}" takes floating-point data, got {dtype}')
    if op != "sum" and dtype.is_complex:
        raise RuntimeError(f'"{op}" needs an order, which {dtype} lacks')


def _by_entry(name: str, data: Tensor, beside: Tensor, shape: Sequence[int]) -> None:
    values.tensor(name, data, beside)
    if not match(data.shape[: len(shape)], shape):
        raise RuntimeError(
            f"{name} must begin with the index's shape, {list(shape)}, got {list(data.shape)}"
        )


def selected_shape(input: Tensor, dim: int, index: Tensor) -> tuple[int, ...]:
    return tuple(index.numel() if d == dim else size for d, size in enumerate(input.shape))


def dim_of(input: Tensor, dim: int) -> int:
    """Return `dim` counted from the front."""
    dim, ndim = values.integer("dim", dim), input.ndim or 1
    if not -ndim <= dim < ndim:
        raise IndexError(f"dim must be in the range [{-ndim}, {ndim - 1}], got {dim}")
    return dim % ndim


def integers(index: Tensor, name: str = "index") -> None:
    if index.dtype not in (torch.int64, torch.int32):
        raise RuntimeError(f"{name} must be int32 or int64, got {index.dtype}")


def _vector_along(input: Tensor, dim: int, index: Tensor) -> int:
    values.tensor("input", input)
    values.tensor("index", index, input)
    dim = dim_of(input, dim)
    if index.ndim > 1:
        raise IndexError(f"index must be a vector, got shape {list(index.shape)}")
    integers(index)
    return dim


def _has_targets(input: Tensor, dim: int, entries: Tensor) -> None:
    """Refuse any index into a dim of size 0."""
    if surely((input.shape or (1,))[dim] == 0) and not holds(entries.numel() == 0):
        raise RuntimeError(f"every index is out of bounds for dimension {dim} with size 0")


def _addends(name: str, addends: Tensor, input: Tensor) -> None:
    values.tensor(name, addends, input)
    values.same_dtype(name, addends, input)
    summable(input.dtype)


def summable(dtype: torch.dtype) -> None:
    if dtype not in _SUMMABLE:
        raise NotImplementedError(f"there is no arithmetic in {dtype}: convert the data first")


def _alpha(value: Any, dtype: torch.dtype) -> Scalar:
    """As in torch, an integer dtype drops `alpha`'s fraction, and uint8 wraps a negative one."""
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
