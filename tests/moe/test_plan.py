import pytest
import torch

from ..helpers import LAYOUTS, assert_same, far_apart, randint, slow, tensor


def in_plain_python(ids, experts, rows, align=1, capacity=None, expert_map=None):
    slots = [[] for _ in range(experts)]
    local = None if expert_map is None else dict(enumerate(expert_map.tolist()))
    for slot, id in enumerate(ids.flatten().tolist()):
        id = id if local is None else local.get(id, -1)
        if 0 <= id < experts:
            slots[id].append(slot)
    counts, offsets, row_to_slot, slot_to_row = [], [], [], [-1] * ids.numel()
    for kept in (own[:capacity] for own in slots):
        row_to_slot += kept + [-1] * (-len(kept) % align)
        counts.append(len(kept))
        offsets.append(len(row_to_slot))
    for row, slot in enumerate(row_to_slot):
        if slot >= 0:
            slot_to_row[slot] = row
    row_to_slot += [-1] * (rows - len(row_to_slot))
    *flat, slot_to_row = (
        tensor(x, torch.int32) for x in (counts, offsets, row_to_slot, slot_to_row)
    )
    return *flat, slot_to_row.view(ids.shape)


def check(impl, ids, experts, **options):
    plan = impl.moe.plan(ids, experts, **options)
    assert_same(plan, in_plain_python(ids, experts, len(plan.row_to_slot), **options))
    return plan


@pytest.mark.kernels_ci
@pytest.mark.parametrize(
    ("tokens", "k", "experts"),
    [
        *((1, 1, 1), (16, 8, 128), (101, 6, 160), (700, 3, 8), (131, 10, 1025)),
        *(slow(431, 10, 1025), slow(400, 7, 8192)),
    ],
)
@pytest.mark.parametrize(
    "options", [{}, {"align": 24}, {"capacity": 2}, {"align": 16, "capacity": 200}], ids=str
)
def test_a_stable_sort_that_drops_foreign_ids(impl, tokens, k, experts, options):
    plan = check(impl, randint(-1, experts + 1, tokens, k), experts, **options)
    assert options or len(plan.row_to_slot) == tokens * k


@pytest.mark.compiler
@pytest.mark.parametrize(
    ("tokens", "experts", "kernels"),
    [
        (16, 256, ["_plan_alone"]),
        (200, 256, ["_rank", "_place"]),
        (70, 8192, ["_rank", "_scan_table", "_place"]),
        slow(600, 8192, ["_rank", "_scan_table", "_place"]),
    ],
)
def test_launches_follow_the_size(bitsieve, launches, tokens, experts, kernels):
    check(bitsieve, randint(0, experts, tokens, 8), experts, align=3, capacity=2)
    assert launches == kernels


@pytest.mark.parametrize("tokens", [0, 5, 600])
@pytest.mark.parametrize("id", [0, 31, 32, -1, 2**32, -(2**63)])
def test_every_slot_has_the_same_id(impl, tokens, id):
    check(impl, tensor([[id, id]]).expand(tokens, 2), 32, align=4)


def test_rows_suffice_when_every_expert_wastes_the_most(impl):
    plan = check(impl, tensor([[0, 1, 2], [0, 0, 0], [0, 3, 4]]), 5, align=4)
    assert len(plan.row_to_slot) == plan.offsets[-1] == 24


def test_no_capacity_and_no_choices(impl):
    assert len(check(impl, randint(0, 4, 9, 2), 4, capacity=0).row_to_slot) == 0
    check(impl, randint(0, 4, 9, 0), 4, align=8)
    check(impl, randint(0, 4, 9, 2), 4, capacity=2**40)


@pytest.mark.parametrize("dtype", [torch.uint8, torch.int8, torch.int16, torch.int32])
def test_id_dtypes(impl, dtype):
    check(impl, randint(-128, 128, 50, 3).to(dtype), 300)


@pytest.mark.parametrize("dtype", [torch.uint16, torch.uint32, torch.uint64])
def test_large_unsigned_values_neither_wrap_nor_vanish(impl, dtype):
    top = torch.iinfo(dtype).max
    values = [1, 40_000, top, top // 2 + 2, 0, min(2**32 + 1, top)]
    ids = tensor([values] * 2, dtype).t()
    assert check(impl, ids, 2).counts.tolist() == [2, 2]
    assert check(impl, tensor([values] * 90, dtype), 2).counts.tolist() == [90, 90]
    expert_map = tensor([top, top // 2 + 2] + [2] * 39_998 + [1], dtype)
    assert check(impl, ids, 2, expert_map=expert_map).counts.tolist() == [0, 2]


@pytest.mark.parametrize("layout", LAYOUTS)
@pytest.mark.parametrize("tokens", [9, 400])
def test_layouts(impl, layout, tokens):
    check(impl, layout(randint(0, 9, tokens, 3)), 9)


@pytest.mark.parametrize("tokens", [9, 400])
@pytest.mark.parametrize("dtype", [torch.uint8, torch.int8, torch.int32, torch.int64])
@pytest.mark.parametrize("layout", [torch.clone, *LAYOUTS[::2]])
def test_expert_map_comes_first(impl, tokens, dtype, layout):
    # Ids on both sides of the map, and entries on both sides of the local experts.
    ids, expert_map = randint(-2, 42, tokens, 3), layout(randint(-1, 6, 40).to(dtype))
    check(impl, ids, 5, expert_map=expert_map, align=4, capacity=tokens // 3)


@pytest.mark.parametrize("entries", [[], [-1] * 9, [2**32] * 9, [1] * 9000], ids=len)
def test_degenerate_expert_maps(impl, entries):
    check(impl, tensor([[0, 8], [8999, 2**32]]), 2, expert_map=tensor(entries, torch.int64))


def test_offsets_past_32_bits(bitsieve):
    check(bitsieve, far_apart(randint(0, 9, 3, 5, dtype=torch.int8)), 9)


def test_bad_arguments(impl, launches):
    ids = randint(0, 4, 3, 2)
    for error, message, arguments, options in [
        (ValueError, r"ids must have shape \[T, k\]", (ids[0], 4), {}),
        (TypeError, "ids must be integers", (ids.float(), 4), {}),
        (ValueError, "num_experts must be from 1 to 8192", (ids, 0), {}),
        (ValueError, "align must be from 1", (ids, 4), {"align": 0}),
        (ValueError, "capacity must be from 0", (ids, 4), {"capacity": -1}),
        (TypeError, "capacity must be an int", (ids, 4), {"capacity": 1.5}),
        (TypeError, "expert_map must be a Tensor", (ids, 4), {"expert_map": [0, 1]}),
        (TypeError, "expert_map must be integers", (ids, 4), {"expert_map": ids[0] > 0}),
        (ValueError, "expert_map must have shape", (ids, 4), {"expert_map": ids}),
        (RuntimeError, "expert_map must be on", (ids, 4), {"expert_map": ids[0].to("meta")}),
        (ValueError, "at most", (ids, 4), {"align": 2**30}),
        (ValueError, "at most", (ids[:1].expand(2**30, 2), 4), {"capacity": 1}),
    ]:
        with pytest.raises(error, match=message):
            impl.moe.plan(*arguments, **options)
    assert not launches
