"""torch's rules for a tensor that is written to.

They depend on addresses, so they are checked on every call, and never in a cached `prepare`.
"""

from __future__ import annotations

import warnings

import torch
from torch import Tensor

from .._internals import in_func_transform, is_alias, is_func_wrapper
from . import values
from .sizes import surely
from .storage import refuse_freed


def check(out: Tensor, input: Tensor, *others: Tensor) -> None:
    """Check that `out` can hold `input`'s elements, and overlaps neither it nor the `others`."""
    values.tensor("input", input)
    values.tensor("out", out, input)
    values.same_dtype("out", out, input)
    if values.is_sharded(out) or values.is_sharded(input):
        raise NotImplementedError("out= does not work with DTensors: leave it out")
    if torch.is_grad_enabled() and (input.requires_grad or out.requires_grad):
        raise RuntimeError(
            "out= does not support automatic differentiation, but an argument requires grad"
        )
    _refuse_expanded("out", out)
    if not _has_addresses(out):
        return
    if any(isinstance(x, Tensor) and is_func_wrapper(x) for x in (out, input, *others)):
        raise RuntimeError("out= does not work under torch.func's transforms: leave it out")
    refuse_freed((out, input))
    if any(_overlap(out, x) for x in (input, *others)):
        raise RuntimeError("out must not share memory with an input: clone it first")


def check_in_place(input: Tensor, *others: Tensor, name: str = "input") -> bool:
    """Check that `input` can be written to, and overlaps none of the `others`.

    Return whether one of them still shares its storage. Views with gaps may then have elements in
    common, so the caller must read that operand before it writes.
    """
    values.tensor(name, input)
    _refuse_expanded(name, input)
    if not _has_addresses(input) or in_func_transform():
        return False
    neighbours = [x for x in others if isinstance(x, Tensor) and is_alias(input, x)]
    if any(_overlap(input, x) for x in neighbours):
        raise RuntimeError(f"{name} must not share memory with another argument: clone it first")
    return bool(neighbours)


def check_resize(out: Tensor, like: Tensor, *inputs: Tensor) -> None:
    """Check that resizing `out` to the shape of `like` would not make it overlap an input."""
    if not _has_addresses(out) or out.shape == like.shape:
        return
    if any(_would_cover(out, like.numel() * out.itemsize, x) for x in inputs):
        raise RuntimeError("out must not share memory with an input once it is resized")


def deliver(result: Tensor, out: Tensor) -> Tensor:
    """Copy the result to `out`, unless it is there already. `out` is resized as torch does it."""
    if result is out:
        return out
    if out.shape != result.shape:
        if out.numel():
            warnings.warn(
                f"out was resized from {list(out.shape)} to {list(result.shape)}; "
                "pass an empty tensor or the right shape",
                stacklevel=3,
            )
        out.resize_(result.shape)
    return overwrite(out, result)


def overwrite(out: Tensor, result: Tensor) -> Tensor:
    """`out.copy_(result)`, bit for bit: `copy_` rewrites true bytes to 1 and lacks some dtypes."""
    is_byte = out.itemsize == 1 and not out.is_floating_point()
    if is_byte and _has_addresses(out) and not in_func_transform():
        out.view(torch.uint8).copy_(result.view(torch.uint8))
        return out
    return out.copy_(result)


def set_apart(x: Tensor) -> Tensor:
    """Copy an operand that shares a destination's storage, so that no write can change it."""
    return overwrite(torch.empty_like(x), x) if isinstance(x, Tensor) else x


def shares_storage(a: Tensor, b: Tensor) -> bool:
    return a.untyped_storage().data_ptr() == b.untyped_storage().data_ptr()


def _refuse_expanded(name: str, x: Tensor) -> None:
    strides = x.stride()
    if (
        0 in strides
        and not surely(x.numel() == 0)
        and any(stride == 0 and size > 1 for size, stride in zip(x.shape, strides))
    ):
        raise RuntimeError(
            f"{name} must not be expanded: its elements share a single memory location"
        )


def _has_addresses(x: Tensor) -> bool:
    return not (torch.compiler.is_compiling() or x.is_meta or values.is_sharded(x))


def _overlap(out: Tensor, x: Tensor) -> bool:
    """As in torch, tensors with gaps may interleave: they overlap only if they start together."""
    if not isinstance(x, Tensor) or not out.numel() or not x.numel():
        return False
    start, x_start = out.data_ptr(), x.data_ptr()
    if out.is_contiguous() and x.is_contiguous():
        return start < x_start + x.nbytes and x_start < start + out.nbytes
    return start == x_start


def _would_cover(out: Tensor, nbytes: int, x: Tensor) -> bool:
    """Whether `nbytes` from the start of `out` would reach into the memory that `x` spans."""
    if not (nbytes and x.numel() and shares_storage(out, x)):
        return False
    start = out.untyped_storage().data_ptr() + out.storage_offset() * out.itemsize
    reach = sum((size - 1) * stride for size, stride in zip(x.shape, x.stride())) + 1
    return start < x.data_ptr() + reach * x.itemsize and x.data_ptr() < start + nbytes
