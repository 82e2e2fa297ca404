"""Choosing each token's best experts, and the gradient of their weights."""

from __future__ import annotations

import torch
import triton.language as tl
from torch import Tensor

from ..._checks.moe import Score, score_dtype
from ..._runtime import Run, Sizes, allocator, pinned
from ..._runtime.launch import into, kernel
from ..primitives.layout import first_position
from ..primitives.payload import fill_bits, from_bits, rounded, widened
from ..primitives.rows import lanes_for, power_of_two, row_sums, tiles
from .choice import best_experts
from .scores import log_slopes, own_scores, shares, softmax_terms
from .tuning import Routing


def prepare_route(
    logits: Tensor,
    bias: Tensor | None,
    k: int,
    renormalize: bool,
    groups: int,
    top_groups: int,
    scale: float,
    score: Score,
) -> Run[[Tensor, Tensor | None], tuple[Tensor, Tensor]]:
    tokens, (experts, groups) = logits.shape[0], pinned((logits.shape[1], groups))
    members, dtype = experts // groups, score_dtype(logits, bias)
    new_weights = allocator(logits, (tokens, k), torch.float32)
    new_ids = allocator(logits, (tokens, k), torch.int32)
    if not tokens:
        return lambda sizes, *_: (new_weights(sizes), new_ids(sizes))
    rows, warps = _tiling(tokens, power_of_two(groups) * power_of_two(members))
    launch = _route.bind(
        tiles(tokens, rows),
        warps,
        token_stride=logits.stride(0),
        expert_stride=logits.stride(1),
        tokens=tokens,
        scale=fill_bits(scale, dtype),
        K=k,
        SCORE=score,
        RENORMALIZE=renormalize,
        GROUPS=groups,
        TOP_GROUPS=top_groups,
        MEMBERS=members,
        IS_WIDE=dtype is torch.float64,
        ROWS=rows,
    )

    def run(sizes: Sizes, logits: Tensor, bias: Tensor | None) -> tuple[Tensor, Tensor]:
        weights, ids = new_weights(sizes), new_ids(sizes)
        launch(sizes, logits, None if bias is None else bias.contiguous(), weights, ids)
        return weights, ids

    return run


def prepare_route_gradient(
    grad: Tensor, logits: Tensor, ids: Tensor, renormalize: bool, scale: float, score: Score
) -> Run[[Tensor, Tensor, Tensor], Tensor]:
    tokens, experts = logits.shape[0], pinned(logits.shape[1])
    new_out = allocator(logits, logits.shape, logits.dtype)
    if not tokens:
        return lambda sizes, *_: new_out(sizes)
    rows, warps = _tiling(tokens, power_of_two(experts))
    launch = _route_gradient.bind(
        tiles(tokens, rows),
        warps,
        token_stride=logits.stride(0),
        expert_stride=logits.stride(1),
        grad_token_stride=grad.stride(0),
        grad_choice_stride=grad.stride(1),
        tokens=tokens,
        scale=fill_bits(scale, score_dtype(logits)),
        K=ids.shape[1],
        SCORE=score,
        RENORMALIZE=renormalize,
        EXPERTS=experts,
        ROWS=rows,
    )
    return into(launch, new_out)


def _tiling(tokens: int, lanes: int) -> tuple[int, int]:
    """Return how many tokens and how many warps a program gets."""
    tile, warps = Routing.FEW if tokens * lanes <= Routing.FEW_LOGITS else Routing.MANY
    if tokens <= Routing.SINGLY and lanes <= tile:
        return 1, warps
    return max(tile // lanes, 1), min(max(lanes // tile, 1) * warps, 16)


@kernel(pointers=4, unspecialized="tokens scale")
def _route(
    logits_ptr: tl.tensor,
    bias_ptr: tl.tensor,
    weights_ptr: tl.tensor,
    ids_ptr: tl.tensor,
    token_stride: tl.tensor,
    expert_stride: tl.tensor,
    tokens: tl.tensor,
    scale: tl.tensor,
    K: tl.constexpr,
    SCORE: tl.constexpr,
    RENORMALIZE: tl.constexpr,
    GROUPS: tl.constexpr,
    TOP_GROUPS: tl.constexpr,
    MEMBERS: tl.constexpr,
    IS_WIDE: tl.constexpr,
    ROWS: tl.constexpr,
) -> None:
    """Choose the experts of several tokens, with a lane for each token and expert."""
    # Each group is padded to a power of two, so that a reshape can split the lanes by group.
    token = first_position(ROWS) + tl.arange(0, ROWS)[:, None]
    lane = tl.arange(0, lanes_for(GROUPS) * lanes_for(MEMBERS))[None, :]
    group, member = lane // lanes_for(MEMBERS), lane % lanes_for(MEMBERS)
    expert, exists = group * MEMBERS + member, (group < GROUPS) & (member < MEMBERS)
    logits_ptr += tl.minimum(token, tokens - 1) * token_stride
    FLOAT: tl.constexpr = tl.float64 if IS_WIDE else tl.float32
    logits = tl.load(logits_ptr + expert.to(tl.int64) * expert_stride, exists, 0).to(FLOAT)
    if SCORE == "softmax":
        peak, total = softmax_terms(logits, exists & (logits == logits))

    if bias_ptr is None:  # Logits rank as their scores do, and have no ties from rounding.
        merit = logits
    else:
        scores = tl.exp(logits - peak) / total if SCORE == "softmax" else own_scores(logits, SCORE)
        merit = scores + tl.load(bias_ptr + expert, exists, 0).to(FLOAT)
    BY_TWO: tl.constexpr = bias_ptr is not None and MEMBERS > 1
    IS_SHORT: tl.constexpr = (
        bias_ptr is None and logits_ptr.dtype.element_ty.primitive_bitwidth == 16
    )
    ids = best_experts(merit, expert, exists, K, BY_TWO, GROUPS, TOP_GROUPS, IS_SHORT)

    # Weights come from the chosen logits, without the bias.
    choice = tl.arange(0, lanes_for(K))[None, :]
    chosen = tl.load(logits_ptr + ids.to(tl.int64) * expert_stride).to(FLOAT)
    if RENORMALIZE:
        weights = shares(chosen, choice < K, SCORE)
    else:
        weights = tl.exp(chosen - peak) / total if SCORE == "softmax" else own_scores(chosen, SCORE)
    slot, is_slot = token * K + choice, (token < tokens) & (choice < K)
    tl.store(weights_ptr + slot, (weights * from_bits(scale, weights)).to(tl.float32), is_slot)
    tl.store(ids_ptr + slot, ids, is_slot)


@kernel(pointers=4, unspecialized="tokens scale")
def _route_gradient(
    grad_ptr: tl.tensor,
    logits_ptr: tl.tensor,
    ids_ptr: tl.tensor,
    out_ptr: tl.tensor,
    token_stride: tl.tensor,
    expert_stride: tl.tensor,
    grad_token_stride: tl.tensor,
    grad_choice_stride: tl.tensor,
    tokens: tl.tensor,
    scale: tl.tensor,
    K: tl.constexpr,
    SCORE: tl.constexpr,
    RENORMALIZE: tl.constexpr,
    EXPERTS: tl.constexpr,
    ROWS: tl.constexpr,
) -> None:
    """The gradient of the logits, from that of the weights."""
    token = first_position(ROWS) + tl.arange(0, ROWS)[:, None]
    expert = tl.arange(0, lanes_for(EXPERTS))[None, :]
    inside = (token < tokens) & (expert < EXPERTS)
    logits_ptr += token * token_stride + expert.to(tl.int64) * expert_stride
    logits = widened(tl.load(logits_ptr, inside, 0))

    # Spread the weights' gradients over their experts' lanes.
    grad, is_chosen = tl.zeros_like(logits), tl.zeros(logits.shape, tl.int1)
    grad_ptr += token * grad_token_stride
    for place in tl.range(K, loop_unroll_factor=min(K, 16)):
        is_this = expert == tl.load(ids_ptr + token * K + place, token < tokens, 0)
        offset = place * tl.cast(grad_choice_stride, tl.int64)
        grad = tl.where(is_this, tl.load(grad_ptr + offset, token < tokens, 0), grad)
        is_chosen |= is_this

    # For shares p = s / sum(s), the gradient of log s is p * (grad - sum(p * grad)); without
    # that division it is s * grad. For softmax, log s is the logit itself.
    counted = inside & (logits == logits) if SCORE == "softmax" and not RENORMALIZE else is_chosen
    if SCORE == "softmax" or RENORMALIZE:
        p = shares(logits, counted, SCORE)
        grad = p * (grad - row_sums(p * grad))
    else:
        grad *= own_scores(logits, SCORE)
    if SCORE != "softmax":
        grad *= log_slopes(logits, SCORE)
    grad = tl.where(counted, grad * from_bits(scale, grad), 0)
    tl.store(out_ptr + token * EXPERTS + expert, rounded(grad, out_ptr), inside)
