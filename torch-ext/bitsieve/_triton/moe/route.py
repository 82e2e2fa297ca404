"""Choosing each token's best experts, and the gradient of their weights.

A candidate is one unsigned key, with its cost above its id. Keys are distinct and the lowest is the
best, so ties and NaN need no cases of their own.
"""

from __future__ import annotations

import torch
import triton
import triton.language as tl
from torch import Tensor

from ..._checks.moe import MAX_EXPERTS
from ..._runtime import Run, allocator
from ..._runtime.launch import kernel
from ..primitives.layout import first_position
from ..primitives.payload import fill_bits, rounded
from ..primitives.rows import power_of_two, tiles
from ..tuning import Routing

# As a float32, a 16-bit float has 13 low bits of zero. Its id goes there, for a key of 32 bits.
_ID_MASK = tl.constexpr((1 << 13) - 1)
assert _ID_MASK.value >= MAX_EXPERTS - 1, "every id must fit in a short key"
_ZERO_COST, _NAN_COST = tl.constexpr(0x8000_0000), tl.constexpr(0xFFC0_0000)

_padded = triton.constexpr_function(power_of_two)


def prepare_route(
    logits: Tensor,
    bias: Tensor | None,
    k: int,
    softmax: bool,
    renormalize: bool,
    groups: int,
    top_groups: int,
    scale: float,
) -> Run:
    tokens, experts = logits.shape
    members = experts // groups
    new_weights = allocator(logits, (tokens, k), torch.float32)
    new_ids = allocator(logits, (tokens, k), torch.int32)
    rows, warps = _tiling(tokens, power_of_two(groups) * power_of_two(members))
    scalars = *logits.stride(), tokens, fill_bits(scale, torch.float32)
    constants = k, softmax, renormalize, groups, top_groups, members, rows
    launch = _route.bind(tiles(tokens, rows), scalars, constants, warps)

    def run(logits: Tensor, bias: Tensor | None) -> tuple[Tensor, Tensor]:
        weights, ids = new_weights(), new_ids()
        if tokens:
            launch(logits, None if bias is None else bias.contiguous(), weights, ids)
        return weights, ids

    return run


def prepare_route_gradient(
    grad: Tensor, logits: Tensor, ids: Tensor, softmax: bool, renormalize: bool, scale: float
) -> Run:
    tokens, experts = logits.shape
    new_out = allocator(logits, logits.shape, logits.dtype)
    if not tokens:
        return lambda *_: new_out()
    rows, warps = _tiling(tokens, power_of_two(experts))
    scalars = *logits.stride(), *grad.stride(), tokens, fill_bits(scale, torch.float32)
    constants = ids.shape[1], softmax, renormalize, experts, rows
    run = _route_gradient.bind(tiles(tokens, rows), scalars, constants, warps).into(new_out)
    return lambda grad, logits, ids: run(logits, grad, ids.contiguous())


def _tiling(tokens: int, lanes: int) -> tuple[int, int]:
    """Return the tokens and the warps of a program."""
    tile, warps = Routing.FEW if tokens * lanes <= Routing.FEW_LOGITS else Routing.MANY
    return max(tile // lanes, 1), min(max(lanes // tile, 1) * warps, 16)


@triton.jit
def _mirror(bits: tl.tensor) -> tl.tensor:
    """Turn a float32's bits into a cost that falls as the float rises, or a cost back."""
    return tl.where(bits >= _ZERO_COST, bits, _ZERO_COST - bits)


@triton.jit
def _key(merit: tl.tensor, id: tl.tensor, IS_SHORT: tl.constexpr) -> tl.tensor:
    cost = tl.where(merit == merit, _mirror(merit.to(tl.uint32, bitcast=True)), _NAN_COST)
    if not IS_SHORT:
        cost = cost.to(tl.uint64) << 32
    return cost | id.to(cost.dtype)


@triton.jit
def _merit(long_key: tl.tensor) -> tl.tensor:
    return _mirror((long_key >> 32).to(tl.uint32)).to(tl.float32, bitcast=True)


@triton.jit
def _unless(is_kept: tl.tensor, keys: tl.tensor) -> tl.tensor:
    """Put the other keys behind even NaN."""
    return tl.where(is_kept, keys, (1 << keys.dtype.primitive_bitwidth) - 1)


@triton.jit
def _lowest_from(keys: tl.tensor, floor: tl.tensor) -> tl.tensor:
    """Along the last dim. Keys under the floor wrap around, to above all others."""
    return tl.min(keys - floor, len(keys.shape) - 1, keep_dims=True) + floor


@triton.jit
def _keep_best_groups(
    keys: tl.tensor, BY_TWO: tl.constexpr, GROUPS: tl.constexpr, TOP_GROUPS: tl.constexpr
) -> tl.tensor:
    ROWS: tl.constexpr = keys.shape[0]
    grouped = keys.reshape(ROWS, _padded(GROUPS), keys.shape[1] // _padded(GROUPS))
    best = tl.min(grouped, 2, keep_dims=True)
    if BY_TWO:
        group = tl.arange(0, _padded(GROUPS))[None, :, None]
        best = _key(_merit(best) + _merit(_lowest_from(grouped, best + 1)), group, False)
    group_keys = best.reshape(ROWS, _padded(GROUPS))
    floor = tl.zeros((ROWS, 1), keys.dtype)
    for _ in tl.range(TOP_GROUPS, loop_unroll_factor=4):
        floor = _lowest_from(group_keys, floor) + 1
    return _unless((group_keys < floor)[:, :, None], grouped).reshape(keys.shape)


@triton.jit
def _softmax_terms(logits: tl.tensor, counted: tl.tensor) -> tl.tuple:
    """Each row's largest logit, and its sum of exponentials relative to that."""
    logits = tl.where(counted, logits, float("-inf"))
    peak = tl.max(logits, 1, keep_dims=True)
    return peak, tl.sum(tl.exp(logits - peak), 1, keep_dims=True)


@triton.jit
def _shares(logits: tl.tensor, counted: tl.tensor, SOFTMAX: tl.constexpr) -> tl.tensor:
    """The counted scores over their sum, and zero for the others."""
    if SOFTMAX:
        peak, total = _softmax_terms(logits, counted)
        scores = tl.exp(logits - peak)
    else:
        scores = tl.sigmoid(logits)
        total = tl.sum(tl.where(counted, scores, 0), 1, keep_dims=True)
    return tl.where(counted, scores / tl.where(total == 0, 1, total), 0)


@kernel(unspecialized="tokens scale")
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
    SOFTMAX: tl.constexpr,
    RENORMALIZE: tl.constexpr,
    GROUPS: tl.constexpr,
    TOP_GROUPS: tl.constexpr,
    MEMBERS: tl.constexpr,
    ROWS: tl.constexpr,
) -> None:
    """Choose the experts of several tokens, with a lane for each token and expert."""
    # Each group is padded to a power of two, so that a reshape can split the lanes by group.
    token = first_position(ROWS) + tl.arange(0, ROWS)[:, None]
    lane = tl.arange(0, _padded(GROUPS) * _padded(MEMBERS))[None, :]
    group, member = lane // _padded(MEMBERS), lane % _padded(MEMBERS)
    expert, exists = group * MEMBERS + member, (group < GROUPS) & (member < MEMBERS)
    logits_ptr += tl.minimum(token, tokens - 1) * token_stride
    logits = tl.load(logits_ptr + expert.to(tl.int64) * expert_stride, exists, 0).to(tl.float32)
    if SOFTMAX:
        peak, total = _softmax_terms(logits, exists & (logits == logits))

    if bias_ptr is None:  # scores rise with their logits, which are more exact
        keys = _key(logits, expert, logits_ptr.dtype.element_ty.primitive_bitwidth == 16)
    else:
        scores = tl.exp(logits - peak) / total if SOFTMAX else tl.sigmoid(logits)
        keys = _key(scores + tl.load(bias_ptr + expert, exists, 0).to(tl.float32), expert, False)
    keys = _unless(exists, keys)
    if TOP_GROUPS < GROUPS:
        keys = _keep_best_groups(keys, bias_ptr is not None and MEMBERS > 1, GROUPS, TOP_GROUPS)

    # Each choice is the lowest key above the last one.
    choice = tl.arange(0, _padded(K))[None, :]
    ids, floor = tl.zeros((ROWS, _padded(K)), tl.int32), tl.zeros((ROWS, 1), keys.dtype)
    for place in tl.range(K, loop_unroll_factor=min(K, 16)):
        best = _lowest_from(keys, floor)
        ids, floor = tl.where(choice == place, best.to(tl.int32) & _ID_MASK, ids), best + 1

    # Weights come from the chosen logits, without the bias.
    chosen = tl.load(logits_ptr + ids.to(tl.int64) * expert_stride).to(tl.float32)
    if RENORMALIZE:
        weights = _shares(chosen, choice < K, SOFTMAX)
    else:
        weights = tl.exp(chosen - peak) / total if SOFTMAX else tl.sigmoid(chosen)
    slot, is_slot = token * K + choice, (token < tokens) & (choice < K)
    tl.store(weights_ptr + slot, weights * scale.to(tl.float32, bitcast=True), is_slot)
    tl.store(ids_ptr + slot, ids, is_slot)


@kernel(unspecialized="tokens scale")
def _route_gradient(
    logits_ptr: tl.tensor,
    grad_ptr: tl.tensor,
    ids_ptr: tl.tensor,
    out_ptr: tl.tensor,
    token_stride: tl.tensor,
    expert_stride: tl.tensor,
    grad_token_stride: tl.tensor,
    grad_choice_stride: tl.tensor,
    tokens: tl.tensor,
    scale: tl.tensor,
    K: tl.constexpr,
    SOFTMAX: tl.constexpr,
    RENORMALIZE: tl.constexpr,
    EXPERTS: tl.constexpr,
    ROWS: tl.constexpr,
) -> None:
    """The gradient of the logits, from that of the weights."""
    token = first_position(ROWS) + tl.arange(0, ROWS)[:, None]
    expert = tl.arange(0, _padded(EXPERTS))[None, :]
    inside = (token < tokens) & (expert < EXPERTS)
    logits_ptr += token * token_stride + expert.to(tl.int64) * expert_stride
    logits = tl.load(logits_ptr, inside, 0).to(tl.float32)

    # Spread the weights' gradients over their experts' lanes.
    grad, is_chosen = tl.zeros_like(logits), tl.zeros(logits.shape, tl.int1)
    grad_ptr += token * grad_token_stride
    for place in tl.range(K, loop_unroll_factor=min(K, 16)):
        is_this = expert == tl.load(ids_ptr + token * K + place, token < tokens, 0)
        grad = tl.where(is_this, tl.load(grad_ptr, token < tokens, 0), grad)
        is_chosen |= is_this
        grad_ptr += grad_choice_stride

    # For shares p = s / sum(s), the gradient of log s is p * (grad - sum(p * grad)); for bare
    # scores it is s * grad. Then d log s / d logit is 1 for exp, and sigmoid(-logit) for sigmoid.
    counted = inside & (logits == logits) if SOFTMAX and not RENORMALIZE else is_chosen
    if SOFTMAX or RENORMALIZE:
        shares = _shares(logits, counted, SOFTMAX)
        grad = shares * (grad - tl.sum(shares * grad, 1, keep_dims=True))
    else:
        grad *= tl.sigmoid(logits)
    if not SOFTMAX:
        grad *= tl.sigmoid(-logits)
    grad = tl.where(counted, grad * scale.to(tl.float32, bitcast=True), 0)
    tl.store(out_ptr + token * EXPERTS + expert, rounded(grad, out_ptr), inside)
