"""The `out=` argument, with torch's rules."""

from __future__ import annotations

import warnings

import torch
from torch import Tensor

from . import values as _checks


def check(out: Tensor, input: Tensor, *other_inputs: Tensor) -> None:
    _checks.tensor("out", out, input)
    _checks.same_dtype("out", out, input)
    if torch.is_grad_enabled() and (input.requires_grad or out.requires_grad):
        raise RuntimeError(
            "out= does not support automatic differentiation, but an argument requires grad"
        )
    if any(stride == 0 and size > 1 for size, stride in zip(out.shape, out.stride())):
        raise RuntimeError("out must not be expanded: its elements share a single memory location")
    if not torch.compiler.is_compiling() and any(_overlap(out, x) for x in (input, *other_inputs)):
        raise RuntimeError("out must not share memory with an input: clone it first")


def check_resize(out: Tensor, like: Tensor, input: Tensor) -> None:
    """Resized in place to the shape of `like`, `out` must not grow over either of the other two."""
    if out.shape == like.shape or out.is_meta or not like.numel() or torch.compiler.is_compiling():
        return
    storage = out.untyped_storage().data_ptr()
    start = storage + out.storage_offset() * out.itemsize
    for x in (like, input):
        stop = x.data_ptr() + (x.nbytes if x.is_contiguous() else x.itemsize)
        overlaps = start < stop and x.data_ptr() < start + like.numel() * out.itemsize
        if overlaps and x.untyped_storage().data_ptr() == storage:
            raise RuntimeError("out must not share memory with an input once it is resized")


def is_ready(out: Tensor, like: Tensor, input: Tensor) -> bool:
    """Whether a kernel that reads the other two can write a result shaped `like` into `out`."""
    storage = out.untyped_storage().data_ptr()
    return (
        out.shape == like.shape
        and out.is_contiguous()
        and not (out.is_conj() or out.is_neg() or out.is_inference())
        and all(x.untyped_storage().data_ptr() != storage for x in (like, input))
    )


def deliver(result: Tensor, out: Tensor | None) -> Tensor:
    if out is None:
        return result
    if out.shape != result.shape:
        if out.numel():
            warnings.warn(
                f"out was resized from {list(out.shape)} to {list(result.shape)}; "
                "pass an empty tensor or the right shape",
                stacklevel=3,
            )
        out.resize_(result.shape)
    if out.dtype == torch.bool and not torch.compiler.is_compiling():
        # A bool copy would rewrite every true byte to 1.
        out.view(torch.uint8).copy_(result.view(torch.uint8))
        return out
    return out.copy_(result)


def _overlap(a: Tensor, b: Tensor) -> bool:
    """As in torch, tensors with gaps may interleave, so only a common start condemns those."""
    if a.is_meta or not a.numel() or not b.numel():
        return False
    if a.is_contiguous() and b.is_contiguous():
        return a.data_ptr() < b.data_ptr() + b.nbytes and b.data_ptr() < a.data_ptr() + a.nbytes
    return a.data_ptr() == b.data_ptr()
