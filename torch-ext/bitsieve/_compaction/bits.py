"""Conversion between bool flags and 32-bit words."""

from __future__ import annotations

import torch
from torch import Tensor
from torch.library import custom_op

from .. import reference
from .._checks import arguments as _arguments
from .._ops import add_op_namespace_prefix
from .._runtime.operator import operator, runs_kernels
from .._triton.compaction import bits as kernels


def pack_bits(mask: Tensor) -> Tensor:
    """Pack bool `[..., n]` into int32 `[..., ceil(n / 32)]`.

    Flag `i` is bit `i % 32` of word `i // 32`. The spare bits of the last word are zero.
    """
    if not runs_kernels(mask):
        return reference.pack_bits(mask)
    _arguments.pack_bits(mask)
    return _pack_bits(mask)


def unpack_bits(words: Tensor, n: int) -> Tensor:
    """Return the first `n` flags in each row of `words`, as bool `[..., n]`."""
    if not runs_kernels(words):
        return reference.unpack_bits(words, n)
    return _unpack_bits(words, _arguments.unpack_bits(words, n))


_pack_bits = operator(
    custom_op(
        add_op_namespace_prefix("pack_bits"),
        kernels.pack_bits,
        mutates_args=(),
        schema="(Tensor mask) -> Tensor",
    ),
    kernels.pack_bits,
    lambda mask: mask.new_empty((*mask.shape[:-1], (mask.shape[-1] + 31) // 32), dtype=torch.int32),
)

_unpack_bits = operator(
    custom_op(
        add_op_namespace_prefix("unpack_bits"),
        kernels.unpack_bits,
        mutates_args=(),
        schema="(Tensor words, SymInt n) -> Tensor",
    ),
    kernels.unpack_bits,
    lambda words, n: words.new_empty((*words.shape[:-1], n), dtype=torch.bool),
)
