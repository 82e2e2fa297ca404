import pytest
import torch

from ..helpers import LAYOUTS, assert_same, far_apart, randint, tensor


def in_plain_python(ids, block_size, experts, expert_map=None, pad_sorted_ids=False):
    """The contract of vLLM 0.35's moe_align_block_size, with slots kept in their order."""
    ids = ids.flatten().tolist()
    n, labels = len(ids), range(experts) if expert_map is None else expert_map.tolist()
    slots, block_labels = [], []
    for expert in sorted(set(ids) & set(range(experts))):
        own = [slot for slot, id in enumerate(ids) if id == expert]
        own += [n] * (-len(own) % block_size)
        slots += own
        block_labels += [labels[expert]] * (len(own) // block_size)
    total = len(slots)
    length = n * block_size if n < experts else n + experts * (block_size - 1)
    length += -length % block_size if pad_sorted_ids else 0
    slots += [n] * (length - total)
    block_labels += [-1] * (-(-length // block_size) - len(block_labels))
    return [tensor(x, torch.int32) for x in (slots, block_labels, [total])]


def check(impl, *arguments):
    assert_same(impl.moe.align_block_size(*arguments), in_plain_python(*arguments))


def test_a_case_worked_by_hand(impl):
    ids, expert_map = tensor([[2, 0], [0, 3], [2, 0]]), tensor([-1, -1, 0, 1])
    slots, labels, total = impl.moe.align_block_size(ids, 2, 4, expert_map)
    assert slots.tolist() == [1, 2, 5, 6, 0, 4, 3, 6, 6, 6]
    assert (labels.tolist(), total.tolist()) == ([-1, -1, 0, 1, -1], [8])


@pytest.mark.kernels_ci
@pytest.mark.parametrize(
    ("tokens", "k", "experts", "block_size"),
    [(0, 2, 4, 16), (1, 1, 1, 1), (3, 2, 257, 32), (16, 8, 256, 64), (301, 6, 160, 5)],
)
@pytest.mark.parametrize("is_sharded", [False, True])
def test_matches_the_contract(impl, tokens, k, experts, block_size, is_sharded):
    expert_map = (torch.randperm(experts) - experts // 2).clamp(min=-1).tolist()
    ids = randint(-1, experts + 1, tokens, k, dtype=torch.int32)
    check(impl, ids, block_size, experts, tensor(expert_map) if is_sharded else None)


@pytest.mark.parametrize("ids", [[[0, 1, 2]], [[2, 2]] * 8, [[-1, 2**32]] * 3], ids=str)
def test_most_padding_no_padding_and_no_slots(impl, ids):
    check(impl, tensor(ids), 4, 3)


@pytest.mark.parametrize(("tokens", "length"), [(0, 0), (1, 16), (3, 32), (300, 624)])
def test_pad_sorted_ids_ends_on_a_whole_block(impl, tokens, length):
    ids = randint(-1, 3, tokens, 2)
    results = impl.moe.align_block_size(ids, 8, 3, pad_sorted_ids=True)
    assert_same(results, in_plain_python(ids, 8, 3, pad_sorted_ids=True))
    assert len(results[0]) == length == 8 * len(results[1])


@pytest.mark.parametrize("dtype", [torch.uint16, torch.uint32, torch.uint64])
def test_unsigned_ids_and_maps(impl, dtype):
    top = torch.iinfo(dtype).max
    ids, expert_map = tensor([[1, top], [top // 2 + 2, 0]], dtype), tensor([top, 0], dtype)
    results = impl.moe.align_block_size(ids, 2, 2, expert_map)
    assert [x.tolist() for x in results] == [[3, 4, 0, 4, 4, 4], [-1, 0, -1], [4]]


@pytest.mark.parametrize("layout", [*LAYOUTS, far_apart])
def test_layouts(impl, layout):
    ids, expert_map = (layout(randint(-1, 3, *shape, dtype=torch.int8)) for shape in ((3, 5), (3,)))
    check(impl, ids, 4, 3, expert_map)


def test_bad_arguments(impl, launches):
    ids = randint(0, 4, 3, 2)
    for error, message, arguments in [
        (ValueError, r"ids must have shape \[T, k\]", (ids[0], 16, 4)),
        (ValueError, "block_size must be from 1", (ids, 0, 4)),
        (ValueError, "num_experts must be from 1 to 8192", (ids, 16, 8193)),
        (ValueError, "counts global experts, got 4", (ids, 16, 2, tensor([0, 1, -1, -1]))),
        (TypeError, "expert_map must be integers", (ids, 16, 2, tensor([0.0, 1.0]))),
        (ValueError, "at most", (ids, 2**30, 4)),
    ]:
        with pytest.raises(error, match=message):
            impl.moe.align_block_size(*arguments)
    assert not launches
