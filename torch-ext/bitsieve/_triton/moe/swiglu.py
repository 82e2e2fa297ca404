"""`silu(gate) * value` and its gradient, on rows that hold their gates and then their values."""

from __future__ import annotations

import triton
import triton.language as tl
from torch import Tensor

from ..._runtime import Run, allocator
from ..._runtime.launch import Launch, into, kernel
from ..primitives.payload import rounded
from ..primitives.rows import matrix_tiles
from .tuning import Gating

_ROWS, _COLUMNS = tl.constexpr(Gating.ROWS), tl.constexpr(Gating.COLUMNS)


def prepare_swiglu(x: Tensor) -> Run[[Tensor], Tensor]:
    new_out = allocator(x, (x.shape[0], x.shape[1] // 2), x.dtype)
    if not x.numel():
        return lambda sizes, x: new_out(sizes)
    run = into(_bind(x, None), new_out)
    return lambda sizes, x: run(sizes, x, None)


def prepare_swiglu_gradient(x: Tensor, grad: Tensor) -> Run[[Tensor, Tensor], Tensor]:
    new_out = allocator(x, x.shape, x.dtype)
    return into(_bind(x, grad), new_out) if x.numel() else lambda sizes, *_: new_out(sizes)


def _bind(x: Tensor, grad: Tensor | None) -> Launch:
    rows, width = x.shape[0], x.shape[1] // 2
    return _swiglu.bind(
        matrix_tiles(rows, width, Gating.ROWS, Gating.COLUMNS),
        x_strides=x.stride(),
        grad_strides=None if grad is None else grad.stride(),
        rows=rows,
        width=width,
    )


@triton.jit
def swiglu(gate: tl.tensor, value: tl.tensor) -> tl.tensor:
    return gate * tl.sigmoid(gate) * value


@kernel(pointers=3, unspecialized="rows")
def _swiglu(
    x_ptr: tl.tensor,
    grad_ptr: tl.tensor,
    out_ptr: tl.tensor,
    x_strides: tl.tuple,
    grad_strides: tl.tuple,
    rows: tl.tensor,
    width: tl.tensor,
) -> None:
    """One tile of the result, or of both halves of the gradient."""
    stretches = tl.cdiv(width, _COLUMNS)
    band, stretch = tl.program_id(0) // stretches, tl.program_id(0) % stretches
    row = band.to(tl.int64) * _ROWS + tl.arange(0, _ROWS)[:, None]
    column = stretch.to(tl.int64) * _COLUMNS + tl.arange(0, _COLUMNS)[None, :]
    inside = (row < rows) & (column < width)
    x_ptr += row * x_strides[0]
    gate = tl.load(x_ptr + column * x_strides[1], inside, 0).to(tl.float32)
    value = tl.load(x_ptr + (width + column) * x_strides[1], inside, 0).to(tl.float32)
    if grad_ptr is None:
        tl.store(out_ptr + row * width + column, rounded(swiglu(gate, value), out_ptr), inside)
    else:
        grad_ptr += row * grad_strides[0] + column * grad_strides[1]
        grad, share = tl.load(grad_ptr, inside, 0).to(tl.float32), tl.sigmoid(gate)
        slope = share * (1 + gate * (1 - share))  # of silu
        out_ptr += row * 2 * width + column
        tl.store(out_ptr, rounded(grad * value * slope, out_ptr), inside)
        tl.store(out_ptr + width, rounded(grad * (gate * share), out_ptr), inside)
