"""Choosing experts."""

from __future__ import annotations

from typing import Any, NoReturn

import torch
from torch import Tensor
from torch.library import custom_op

from .. import reference
from .._checks import moe as _moe_arguments
from .._ops import add_op_namespace_prefix
from .._runtime.operator import operator, runs_kernels
from .._triton.moe import route as kernels


def route(
    logits: Tensor,
    k: int,
    *,
    score: str = "softmax",
    renormalize: bool = True,
    bias: Tensor | None = None,
    num_groups: int = 1,
    top_groups: int = 1,
    scale: float = 1.0,
) -> tuple[Tensor, Tensor]:
    """Choose `k` distinct experts for each token. The lower id wins a tie, and NaN ranks last.

    Args:
        logits: `[T, E]`.
        score: `"softmax"` or `"sigmoid"`, computed in float32.
        renormalize: whether a token's weights are divided by their sum.
        bias: `[E]`, added to the scores for choosing only.
        num_groups: splits the experts into equal runs, of which the best `top_groups` compete. A
            group ranks by the sum of its two best biased scores, or by its best with no bias.
        scale: multiplies the weights.

    Returns:
        `(weights, ids)`, float32 and int32 `[T, k]`, best first.
    """
    if not runs_kernels(logits):
        return reference.moe.route(
            logits,
            k,
            score=score,
            renormalize=renormalize,
            bias=bias,
            num_groups=num_groups,
            top_groups=top_groups,
            scale=scale,
        )
    k, *rest = _moe_arguments.route(logits, k, score, bias, num_groups, top_groups, scale)
    return _route(logits, bias, k, score == "softmax", bool(renormalize), *rest)


def _fake_route(logits: Tensor, bias: Tensor | None, k: int, *_: Any) -> tuple[Tensor, ...]:
    return tuple(
        logits.new_empty(logits.shape[0], k, dtype=t) for t in (torch.float32, torch.int32)
    )


def _save(ctx: Any, inputs: tuple[Any, ...], output: tuple[Tensor, Tensor]) -> None:
    logits, _, _, softmax, renormalize, _, _, scale = inputs
    ctx.options = softmax, renormalize, scale
    ctx.save_for_backward(logits, output[1])


def _route_backward(ctx: Any, grad: Tensor, _: Tensor) -> tuple[Tensor | None, ...]:
    return _route_gradient(grad, *ctx.saved_tensors, *ctx.options), *[None] * 7


def _refuse(ctx: Any, grad: Tensor) -> NoReturn:
    raise NotImplementedError("moe.route has no second derivative; reference.moe.route has")


_route = operator(
    custom_op(
        add_op_namespace_prefix("moe_route"),
        kernels.route,
        mutates_args=(),
        schema="(Tensor logits, Tensor? bias, SymInt k, bool softmax, bool renormalize,"
        " SymInt groups, SymInt top_groups, float scale) -> (Tensor, Tensor)",
    ),
    kernels.route,
    _fake_route,
    _save,
    _route_backward,
)

_route_gradient = operator(
    custom_op(
        add_op_namespace_prefix("moe_route_gradient"),
        kernels.route_gradient,
        mutates_args=(),
        schema="(Tensor grad, Tensor logits, Tensor ids, bool softmax, bool renormalize,"
        " float scale) -> Tensor",
    ),
    kernels.route_gradient,
    lambda grad, logits, *_: logits.new_empty(logits.shape),
    lambda ctx, inputs, output: None,
    _refuse,
)
