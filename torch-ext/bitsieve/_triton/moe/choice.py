"""Finding each row's best experts, among those of its best groups.

A merit becomes an unsigned cost, of which the lowest is the best and NaN's is the highest. A choice
is then a minimum over costs, and one over the ids that tie. In 32 bits, each is one instruction for
a whole warp, which makes two of them quicker than one over both in 64 bits.
"""

from __future__ import annotations

import triton
import triton.language as tl

from ..._checks.moe import MAX_EXPERTS
from ..primitives.layout import integers_of
from ..primitives.rows import lanes_for

# As a float32, a 16-bit float has 13 low bits of zero, which leaves room for an id.
_ID_MASK = tl.constexpr((1 << 13) - 1)
assert _ID_MASK.value >= MAX_EXPERTS - 1, "every id must fit beside its cost"


@triton.jit
def _mirror(bits: tl.tensor) -> tl.tensor:
    """Turn a float's bits into a cost that falls as the float rises, or a cost back."""
    ZERO_COST: tl.constexpr = 1 << bits.dtype.primitive_bitwidth - 1
    return tl.where(bits >= ZERO_COST, bits, ZERO_COST - bits)


@triton.jit
def _cost(merit: tl.tensor) -> tl.tensor:
    BITS: tl.constexpr = merit.dtype.primitive_bitwidth
    NAN_COST: tl.constexpr = 0xFFFF << BITS - 16
    bits = merit.to(integers_of(BITS, False), bitcast=True)
    return tl.where(merit == merit, _mirror(bits), NAN_COST)


@triton.jit
def _unless(is_kept: tl.tensor, costs: tl.tensor) -> tl.tensor:
    """Put the others behind even NaN."""
    return tl.where(is_kept, costs, (1 << costs.dtype.primitive_bitwidth) - 1)


@triton.jit
def _take_lowest(costs: tl.tensor, id: tl.tensor) -> tl.tuple:
    """Along the last dim: the lowest cost, the lowest id that has it, and the costs without it."""
    LAST: tl.constexpr = len(costs.shape) - 1
    lowest = tl.min(costs, LAST, keep_dims=True)
    first = tl.min(tl.where(costs == lowest, id, _ID_MASK), LAST, keep_dims=True)
    return lowest, first, _unless(id != first, costs)


@triton.jit
def _keep_best_groups(
    costs: tl.tensor,
    FLOAT: tl.constexpr,
    BY_TWO: tl.constexpr,
    GROUPS: tl.constexpr,
    TOP_GROUPS: tl.constexpr,
) -> tl.tensor:
    MEMBERS: tl.constexpr = costs.shape[1] // lanes_for(GROUPS)
    grouped = costs.reshape(costs.shape[0], lanes_for(GROUPS), MEMBERS)
    best, _, others = _take_lowest(grouped, tl.arange(0, MEMBERS)[None, None, :])
    if BY_TWO:
        second = _mirror(tl.min(others, 2, keep_dims=True)).to(FLOAT, bitcast=True)
        best = _cost(_mirror(best).to(FLOAT, bitcast=True) + second)
    # Each lane stands for its group, so that nothing moves between threads.
    group = tl.arange(0, costs.shape[1])[None, :] // MEMBERS
    remaining = tl.broadcast_to(best, grouped.shape).reshape(costs.shape)
    group_costs = remaining
    for _group in tl.range(TOP_GROUPS, loop_unroll_factor=min(TOP_GROUPS, 8)):
        remaining = _take_lowest(remaining, group)[2]
    return _unless(remaining != group_costs, costs)


@triton.jit
def best_experts(
    merit: tl.tensor,
    expert: tl.tensor,
    exists: tl.tensor,
    K: tl.constexpr,
    BY_TWO: tl.constexpr,
    GROUPS: tl.constexpr,
    TOP_GROUPS: tl.constexpr,
    IS_SHORT: tl.constexpr,
) -> tl.tensor:
    """The K of the highest merit. It `IS_SHORT` if it has come from 16 bits."""
    costs = _unless(exists, _cost(merit))
    if TOP_GROUPS < GROUPS:
        costs = _keep_best_groups(costs, merit.dtype, BY_TWO, GROUPS, TOP_GROUPS)
    choice = tl.arange(0, lanes_for(K))[None, :]
    ids = tl.zeros((costs.shape[0], lanes_for(K)), tl.int32)
    if IS_SHORT:
        # With their ids in them costs are distinct, and each choice is the lowest above the last.
        # Those under that floor wrap around, to above all others.
        keys, floor = costs | expert.to(tl.uint32), tl.zeros((costs.shape[0], 1), tl.uint32)
        for place in tl.range(K, loop_unroll_factor=min(K, 16)):
            best = tl.min(keys - floor, 1, keep_dims=True) + floor
            ids, floor = tl.where(choice == place, best.to(tl.int32) & _ID_MASK, ids), best + 1
    else:
        for place in tl.range(K, loop_unroll_factor=min(K, 16)):
            _lowest, first, costs = _take_lowest(costs, expert)
            ids = tl.where(choice == place, first, ids)
    return ids
