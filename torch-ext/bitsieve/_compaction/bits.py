"""Conversion between bool flags and 32-bit words."""

from __future__ import annotations

import torch
from torch import Tensor

from .. import reference
from .._checks import compaction as checks
from .._ops import add_op_namespace_prefix
from .._runtime import Carried, Operator, Run, Track, carrying, entry
from .._triton import compaction as kernels


def pack_bits(mask: Tensor) -> Tensor:
    """Pack the flags along the last dim of `mask` into 32-bit words.

    Flag `i` becomes bit `i % 32` of word `i // 32`. The spare bits of the last word are zero.

    Args:
        mask: a bool tensor `[..., n]`.

    Returns:
        An int32 tensor `[..., ceil(n / 32)]`.
    """
    return _pack_bits((mask,), ())


def unpack_bits(words: Tensor, n: int) -> Tensor:
    """Unpack the 32-bit words along the last dim of `words` into flags. It undoes `pack_bits`.

    Flag `i` is bit `i % 32` of word `i // 32`.

    Args:
        words: an int32, uint32 or int64 tensor `[..., W]`. Only the low 32 bits of an int64 count.
        n: how many flags to return from each row, from 0 to `32 * W`.

    Returns:
        A bool tensor `[..., n]`.
    """
    return _unpack_bits((words,), (n,))


def _prepare_pack_bits(track: Track, mask: Tensor) -> Run[[Tensor], Tensor]:
    checks.pack_bits(mask)
    return _pack.bind(track, mask)


def _prepare_unpack_bits(track: Track, words: Tensor, n: int) -> Run[[Tensor], Tensor]:
    return _unpack.bind(track, words, checks.unpack_bits(words, n))


def _rows(x: Tensor, *_: int) -> list[Carried]:
    """A DTensor stays sharded along every dim but the last."""
    return [(dim, dim) for dim in range(x.ndim - 1)]


def _fake_words(mask: Tensor) -> Tensor:
    return mask.new_empty((*mask.shape[:-1], (mask.shape[-1] + 31) // 32), dtype=torch.int32)


_pack_bits = entry(_prepare_pack_bits, reference.pack_bits, sharded=carrying(_rows))
_unpack_bits = entry(
    _prepare_unpack_bits, reference.unpack_bits, sizes="n", sharded=carrying(_rows)
)

_pack = Operator(
    add_op_namespace_prefix("pack_bits"),
    "(Tensor mask) -> Tensor",
    prepare=kernels.prepare_pack_bits,
    fake=_fake_words,
    batch=lambda batch, mask: batch.operator(mask),
)

_unpack = Operator(
    add_op_namespace_prefix("unpack_bits"),
    "(Tensor words, SymInt n) -> Tensor",
    prepare=kernels.prepare_unpack_bits,
    fake=lambda words, n: words.new_empty((*words.shape[:-1], n), dtype=torch.bool),
    batch=lambda batch, words, n: batch.operator(words, n),
)
