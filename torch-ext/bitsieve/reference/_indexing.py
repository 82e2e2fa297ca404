"""The twins of `gather` and `index_select`."""

from __future__ import annotations

from typing import Callable

import torch
from torch import Tensor

from .. import _views as views
from .._checks import indexing as checks
from .._checks import out as outs
from .._checks.sizes import surely
from .._checks.values import Scalar
from ._dtypes import computable, move_exactly, scalar_like, summable


def gather(
    input: Tensor,
    dim: int,
    index: Tensor,
    *,
    sparse_grad: bool = False,
    out: Tensor | None = None,
    fill_value: Scalar | None = None,
) -> Tensor:
    """Pick one element of `input` along `dim` for each element of `index`.

    An index out of range gives `fill_value`, or an error if that is None. The result is written to
    `out` if given, and `sparse_grad` makes the gradient sparse. This is the plain-torch twin of
    `bitsieve.gather`.
    """
    if out is not None:
        checks.gather_out(out, input, index)
        return outs.deliver(gather(input, dim, index, fill_value=fill_value), out)
    dim, fill_value = checks.gather(input, dim, index, fill_value)
    index = safe_for_torch(index, input, input, dim)

    def pick(x: Tensor, index: Tensor) -> Tensor:
        if x.ndim == 0 and not sparse_grad:  # torch's deterministic GPU backward needs a dim.
            x = x[None]
        return torch.gather(x, dim, index, sparse_grad=sparse_grad)

    # A sparse gradient is not summed, and cannot pass through a cast.
    return _picked(pick, input, dim, index, fill_value, computable if sparse_grad else summable)


def index_select(
    input: Tensor,
    dim: int,
    index: Tensor,
    *,
    out: Tensor | None = None,
    fill_value: Scalar | None = None,
) -> Tensor:
    """Pick one slice of `input` along `dim` for each element of the vector `index`.

    An index out of range gives a slice of `fill_value`, or an error if that is None. The result is
    written to `out` if given. This is the plain-torch twin of `bitsieve.index_select`.
    """
    dim, fill_value = checks.index_select(input, dim, index, fill_value)
    spread = views.spread(input, dim, index)
    if out is not None or input.ndim == 0 or surely(spread.numel() == 0):
        return gather(input, dim, spread, out=out, fill_value=fill_value)

    def pick(x: Tensor, along_dim: Tensor) -> Tensor:
        """torch's `index_select` saves only the vector for backward, unlike its `gather`."""
        vector = along_dim.flatten()
        # This only checks the range, so that a bad index raises the same error as in `gather`.
        x.new_zeros(()).expand(x.shape[dim]).gather(0, vector)
        return x.index_select(dim, vector).contiguous()

    along_dim = index.view([-1 if d == dim else 1 for d in range(input.ndim)])
    return _picked(pick, input, dim, along_dim.to(torch.int64, copy=True), fill_value, summable)


def _picked(
    pick: Callable[[Tensor, Tensor], Tensor],
    input: Tensor,
    dim: int,
    index: Tensor,
    fill_value: Scalar | None,
    widen: Callable[[Tensor], Tensor],
) -> Tensor:
    """`pick(input, index)`, bit for bit, with any `fill_value` where the index is out of range."""

    def pick_or_fill(x: Tensor, fill: Tensor) -> Tensor:
        size = (x.shape or (1,))[dim]
        if surely(size == 0):  # Indices out of range are sent to 0, which must exist.
            x = x.sum(dim, keepdim=True, dtype=x.dtype)
        valid = (index >= 0) & (index < size)
        return pick(x, index.where(valid, 0)).where(valid, fill).contiguous()

    if fill_value is None or surely(index.numel() == 0):
        return move_exactly(lambda x: pick(x, index), input, widen=widen)
    return move_exactly(pick_or_fill, input, scalar_like(input, fill_value), widen=widen)


def safe_for_torch(index: Tensor, data: Tensor, indexed: Tensor, dim: int) -> Tensor:
    """Return the index in a form that torch's `gather` and `scatter_add` get right.

    `data` is the tensor that may need a gradient, and `indexed` the one that the index points into.
    """
    # On the CPU, torch misplaces the rows of an expanded index that is narrower than its target.
    inner = zip(index.shape[dim + 1 :], indexed.shape[dim + 1 :])
    index = index.long() if all(surely(a == b) for a, b in inner) else index.long().contiguous()
    if data.requires_grad and not torch.compiler.is_compiling() and index.is_inference():
        return index.clone()  # Autograd cannot save an inference tensor.
    return index
