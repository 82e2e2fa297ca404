"""Finding each token's best experts, among those of its best groups.

An expert's merit is the float that it ranks by. That becomes an unsigned cost, which is lowest for
the best merit and highest for NaN. A choice is then two minimums: of the costs, and of the ids that
have that cost. A warp takes a 32-bit minimum in one instruction, so two of these are quicker than
one over cost and id together in 64 bits.
"""

from __future__ import annotations

import triton
import triton.language as tl

from ..._checks.moe import MAX_EXPERTS
from ..primitives.layout import integers_of
from ..primitives.rows import lanes_for

# A 16-bit float that is widened to float32 ends in 13 zero bits, which leaves room for an id.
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
    """Give the lanes that are not kept a cost above even NaN's."""
    return tl.where(is_kept, costs, (1 << costs.dtype.primitive_bitwidth) - 1)


@triton.jit
def _take_lowest(costs: tl.tensor, id: tl.tensor) -> tl.tuple:
    """Return the last dim's lowest cost, the lowest id with it, and the costs without that id."""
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
    """Rule out the experts outside each token's `TOP_GROUPS` best groups."""
    MEMBERS: tl.constexpr = costs.shape[1] // lanes_for(GROUPS)
    grouped = costs.reshape(costs.shape[0], lanes_for(GROUPS), MEMBERS)
    best, _, others = _take_lowest(grouped, tl.arange(0, MEMBERS)[None, None, :])
    if BY_TWO:
        second = _mirror(tl.min(others, 2, keep_dims=True)).to(FLOAT, bitcast=True)
        best = _cost(_mirror(best).to(FLOAT, bitcast=True) + second)
    # Every lane gets a copy of its group's cost, so that nothing moves between threads.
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
    """Return the ids of each token's `K` experts of the highest merit, best first.

    With `BY_TWO`, a group ranks by the sum of its two best merits, and otherwise by its best.
    `IS_SHORT` says that the merits were widened from 16 bits.
    """
    costs = _unless(exists, _cost(merit))
    if TOP_GROUPS < GROUPS:
        costs = _keep_best_groups(costs, merit.dtype, BY_TWO, GROUPS, TOP_GROUPS)
    choice = tl.arange(0, lanes_for(K))[None, :]
    ids = tl.zeros((costs.shape[0], lanes_for(K)), tl.int32)
    if IS_SHORT:
        # A key holds a cost and an id, so no two are equal. Each choice is the lowest key above
        # the last. Subtracting `floor` makes the keys already chosen wrap around to the top.
        keys, floor = costs | expert.to(tl.uint32), tl.zeros((costs.shape[0], 1), tl.uint32)
        for place in tl.range(K, loop_unroll_factor=min(K, 16)):
            best = tl.min(keys - floor, 1, keep_dims=True) + floor
            ids, floor = tl.where(choice == place, best.to(tl.int32) & _ID_MASK, ids), best + 1
    else:
        for place in tl.range(K, loop_unroll_factor=min(K, 16)):
            _lowest, first, costs = _take_lowest(costs, expert)
            ids = tl.where(choice == place, first, ids)
    return ids
