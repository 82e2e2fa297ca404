"""Finding each row's best experts, among those of its best groups.

A candidate is one unsigned key, with its cost above its id. Keys are distinct and the lowest is the
best, so ties and NaN need no cases of their own. A float64's cost leaves no room for an id, so
there a choice takes a second minimum, over the lanes that tie.
"""

from __future__ import annotations

import triton
import triton.language as tl

from ..._checks.moe import MAX_EXPERTS
from ..primitives.rows import power_of_two

# As a float32, a 16-bit float has 13 low bits of zero. Its id goes there, for a key of 32 bits.
_ID_MASK = tl.constexpr((1 << 13) - 1)
assert _ID_MASK.value >= MAX_EXPERTS - 1, "every id must fit in a short key"
_NAN_COST, _WIDE_NAN_COST = tl.constexpr(0xFFC0_0000), tl.constexpr(0xFFF8 << 48)

_padded = triton.constexpr_function(power_of_two)


@triton.jit
def _mirror(bits: tl.tensor) -> tl.tensor:
    """Turn a float's bits into a cost that falls as the float rises, or a cost back."""
    ZERO_COST: tl.constexpr = 1 << bits.dtype.primitive_bitwidth - 1
    return tl.where(bits >= ZERO_COST, bits, ZERO_COST - bits)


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
def best_by_keys(
    merit: tl.tensor,
    expert: tl.tensor,
    exists: tl.tensor,
    K: tl.constexpr,
    BY_TWO: tl.constexpr,
    GROUPS: tl.constexpr,
    TOP_GROUPS: tl.constexpr,
    IS_SHORT: tl.constexpr,
) -> tl.tensor:
    """The K experts of the highest float32 merit. Each is the lowest key above the last one."""
    keys = _unless(exists, _key(merit, expert, IS_SHORT))
    if TOP_GROUPS < GROUPS:
        keys = _keep_best_groups(keys, BY_TWO, GROUPS, TOP_GROUPS)
    ROWS: tl.constexpr = keys.shape[0]
    choice = tl.arange(0, _padded(K))[None, :]
    ids, floor = tl.zeros((ROWS, _padded(K)), tl.int32), tl.zeros((ROWS, 1), keys.dtype)
    for place in tl.range(K, loop_unroll_factor=min(K, 16)):
        best = _lowest_from(keys, floor)
        ids, floor = tl.where(choice == place, best.to(tl.int32) & _ID_MASK, ids), best + 1
    return ids


@triton.jit
def _wide_cost(merit: tl.tensor) -> tl.tensor:
    return tl.where(merit == merit, _mirror(merit.to(tl.uint64, bitcast=True)), _WIDE_NAN_COST)


@triton.jit
def _take_lowest(costs: tl.tensor, id: tl.tensor) -> tl.tuple:
    """Along the last dim: the lowest cost, the lowest id that has it, and the costs without it."""
    LAST: tl.constexpr = len(costs.shape) - 1
    lowest = tl.min(costs, LAST, keep_dims=True)
    first = tl.min(tl.where(costs == lowest, id, _ID_MASK), LAST, keep_dims=True)
    return lowest, first, _unless(id != first, costs)


@triton.jit
def best_in_float64(
    merit: tl.tensor,
    expert: tl.tensor,
    exists: tl.tensor,
    K: tl.constexpr,
    BY_TWO: tl.constexpr,
    GROUPS: tl.constexpr,
    TOP_GROUPS: tl.constexpr,
) -> tl.tensor:
    """As `best_by_keys`."""
    costs = _unless(exists, _wide_cost(merit))
    ROWS: tl.constexpr = costs.shape[0]
    if TOP_GROUPS < GROUPS:
        MEMBERS: tl.constexpr = costs.shape[1] // _padded(GROUPS)
        grouped = costs.reshape(ROWS, _padded(GROUPS), MEMBERS)
        best, _, others = _take_lowest(grouped, tl.arange(0, MEMBERS)[None, None, :])
        if BY_TWO:
            second = _mirror(tl.min(others, 2, keep_dims=True)).to(tl.float64, bitcast=True)
            best = _wide_cost(_mirror(best).to(tl.float64, bitcast=True) + second)
        group_costs = best.reshape(ROWS, _padded(GROUPS))
        for _group in tl.range(TOP_GROUPS):
            group_costs = _take_lowest(group_costs, tl.arange(0, _padded(GROUPS))[None, :])[2]
        is_taken = group_costs > _WIDE_NAN_COST
        costs = _unless(is_taken[:, :, None], grouped).reshape(costs.shape)
    choice, ids = tl.arange(0, _padded(K))[None, :], tl.zeros((ROWS, _padded(K)), tl.int32)
    for place in tl.range(K):
        _cost, first, costs = _take_lowest(costs, expert)
        ids = tl.where(choice == place, first, ids)
    return ids
