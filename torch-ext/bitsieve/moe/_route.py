"""Choosing experts."""

from __future__ import annotations

from typing import Any

import torch
from torch import Tensor

from .. import reference
from .._checks import moe as checks
from .._checks.moe import Score
from .._ops import add_op_namespace_prefix
from .._runtime import (
    Derivative,
    Operator,
    Primal,
    Run,
    StoredBoolean,
    Track,
    by_rows,
    carrying,
    entry,
    refused,
)
from .._triton import moe as kernels
from ..reference import _scores


def route(
    logits: Tensor,
    k: int,
    *,
    score: Score = "softmax",
    renormalize: bool = True,
    bias: Tensor | None = None,
    num_groups: int = 1,
    top_groups: int = 1,
    scale: float = 1.0,
) -> tuple[Tensor, Tensor]:
    """Choose `k` distinct experts for each of T tokens, and give each choice a weight.

    The lower id wins a tie, and NaN ranks last. The call never waits for the GPU. The weights have
    a gradient for `logits`, but on a GPU no second derivative.

    Args:
        logits: the router's output, `[T, E]` floats of 16 to 64 bits. E is at most 8192.
        k: how many experts a token gets, from 1 to the number that compete.
        score: the function that turns logits into scores: `"softmax"`, `"sigmoid"` or
            `"sqrt_softplus"`. It is computed in float32, or in float64 if `logits` or `bias` is.
        renormalize: whether a token's chosen scores are divided by their sum.
        bias: `[E]` floats, added to the scores only for choosing. It gets no gradient.
        num_groups: splits the experts into this many equal groups of consecutive ids. A group
            ranks by the sum of its two best biased scores, or with no `bias` by its best score.
        top_groups: only the experts in this many of a token's best groups compete.
        scale: multiplies the weights, after any renormalizing.

    Returns:
        `(weights, ids)`, both `[T, k]` with the best choice first. `weights` is float32 and holds
        the chosen scores. `ids` is int32 and holds the chosen experts.
    """
    return _choose((logits, bias), (k, score, renormalize, num_groups, top_groups, scale))


def _prepare_route(
    track: Track,
    logits: Tensor,
    bias: Tensor | None,
    k: int,
    score: Score,
    renormalize: bool,
    num_groups: int,
    top_groups: int,
    scale: float,
) -> Run[[Tensor, Tensor | None], tuple[Tensor, Tensor]]:
    k, num_groups, top_groups, scale = checks.route(
        logits, k, score, bias, num_groups, top_groups, scale
    )
    return _route.bind(
        track, logits, bias, k, bool(renormalize), num_groups, top_groups, scale, score
    )


def _fake_route(logits: Tensor, bias: Tensor | None, k: int, *_: Any) -> tuple[Tensor, ...]:
    return tuple(
        logits.new_empty(logits.shape[0], k, dtype=t) for t in (torch.float32, torch.int32)
    )


def _route_backward(ctx: Any, grad: Tensor, *options: Any) -> tuple[Tensor]:
    _, renormalize, _, _, scale, score = options
    logits, ids = ctx.saved_tensors
    return (_route_gradient(grad, logits, ids, renormalize, scale, score),)


def _route_tangent(primal: Primal, tangents: Any) -> Tensor:
    """Forward mode. A weight's tangent is the weight times the tangent of its logarithm."""
    (logits, _), (_, renormalize, *_, score) = primal.tensors, primal.options
    weights, ids = primal.operator(*primal.tensors, *primal.options)
    if tangents[0] is None:  # The bias affects only the choice, and not the weights.
        return torch.zeros_like(weights)
    dtype = checks.score_dtype(logits)
    ids, logits, slopes = ids.long(), logits.to(dtype), tangents[0].to(dtype)
    if score == "softmax" and not renormalize:
        counted = ~logits.isnan()
        shares = logits.where(counted, -torch.inf).softmax(1)
        slopes = slopes.where(counted, 0)
        return (weights * (slopes - (shares * slopes).sum(1, keepdim=True)).gather(1, ids)).float()
    logits, slopes = logits.gather(1, ids), slopes.gather(1, ids)
    if score != "softmax":
        slopes = slopes * _scores.log_slopes(logits, score)
    if renormalize:
        shares = _scores.shares(logits, score)
        slopes = slopes - (shares * slopes).sum(1, keepdim=True)
    return (weights * slopes).float()


# A DTensor that is sharded by tokens stays so.
_choose = entry(_prepare_route, reference.moe.route, sharded=carrying(lambda *_: [(0, None, 0)]))

_SOFTMAX = StoredBoolean("softmax", option="score", value="softmax")

_route = Operator(
    add_op_namespace_prefix("moe_route"),
    "(Tensor logits, Tensor? bias, SymInt k, bool softmax, bool renormalize, SymInt groups,"
    ' SymInt top_groups, float scale, str score="sigmoid") -> (Tensor, Tensor)',
    prepare=kernels.prepare_route,
    fake=_fake_route,
    derivative=Derivative(
        lambda ctx, results, logits, bias: (logits, results[1]), _route_backward, _route_tangent
    ),
    batch=by_rows("logits"),
    boolean=_SOFTMAX,
)

_route_gradient = Operator(
    add_op_namespace_prefix("moe_route_gradient"),
    "(Tensor grad, Tensor logits, Tensor ids, bool softmax, bool renormalize, float scale,"
    ' str score="sigmoid") -> Tensor',
    prepare=kernels.prepare_route_gradient,
    fake=lambda grad, logits, *_: logits.new_empty(logits.shape),
    derivative=refused("moe.route has no second derivative; reference.moe.route has"),
    batch=by_rows("grad", "logits", "ids"),
    contiguous="ids",
    boolean=_SOFTMAX,
)
