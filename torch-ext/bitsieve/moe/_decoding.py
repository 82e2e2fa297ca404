"""The operators for inference on a few tokens, as in decoding.

They need no plan: each slot (one choice of one token) keeps its own row, and the kernel finds its
expert in the ids.
"""

from __future__ import annotations

from typing import Any

from torch import Tensor

from .._checks import experts as checks
from .._ops import add_op_namespace_prefix
from .._runtime import Operator, refused
from .._triton import moe as kernels
from ._product import NO_DERIVATIVE, checked_by


def _fake_product(x: Tensor, matrices: Tensor, bias: Tensor | None, *rest: Any) -> Tensor:
    ids, weights, transpose, is_gated = rest
    rows = ids.numel() if weights is None else ids.shape[0]
    return x.new_empty((rows, checks.product(x, matrices, bias, transpose, is_gated)))


def _fake_layer(x: Tensor, ids: Tensor, weights: Tensor, *rest: Any) -> Tensor:
    up, up_bias, down, transpose = rest
    rows = _fake_product(x, up, up_bias, ids, None, transpose, True)
    return _fake_product(rows, down, None, ids, weights, transpose, False)


# `x` has a row for each token or for each slot, and the result has a row for each slot. With
# `scales`, the result instead has each token's weighted sum of those rows.
project_slots = Operator(
    add_op_namespace_prefix("moe_project_slots"),
    "(Tensor x, Tensor matrices, Tensor? bias, Tensor ids, Tensor? scales, bool transpose,"
    " bool is_gated) -> Tensor",
    prepare=checked_by(_fake_product, kernels.prepare_project_slots),
    fake=_fake_product,
    derivative=refused(NO_DERIVATIVE),
    contiguous="scales",
)

# Decoding is bound by the host, so the most common layer (SwiGLU, with no bias on `down`) is a
# single operator.
swiglu_slots = Operator(
    add_op_namespace_prefix("moe_swiglu_slots"),
    "(Tensor x, Tensor ids, Tensor weights, Tensor up, Tensor? up_bias, Tensor down,"
    " bool transpose) -> Tensor",
    prepare=checked_by(_fake_layer, kernels.prepare_swiglu_slots),
    fake=_fake_layer,
    derivative=refused(NO_DERIVATIVE),
    contiguous="weights",
)
