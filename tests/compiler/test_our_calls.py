"""Our own calls under the backend keep their results, and do not stand in Inductor's way."""

import pytest
import torch

from ..helpers import randint, randn, tensor
from .compare import assert_like_eager, calls_of, compiled, whole_numbers

pytestmark = [pytest.mark.framework, pytest.mark.usefixtures("graphs")]


def test_a_gather_fuses_with_what_it_picks_from(bitsieve, graphs):
    def program(logits, labels):
        return bitsieve.gather(logits.log_softmax(-1), 1, labels, fill_value=0)

    labels = tensor([[2], [-100], [7], [6]])
    assert_like_eager(compiled(bitsieve, program), program, randn(4, 7), labels)
    assert not calls_of(graphs, "gather")


@pytest.mark.parametrize("is_transposed", [False, True])
def test_a_sum_in_place_writes_to_its_table(bitsieve, replaced, is_transposed):
    table = whole_numbers(4, 9).t() if is_transposed else whole_numbers(9, 4)
    ids, source = randint(0, 9, 3), whole_numbers(3, 4)
    expected = table.index_add(0, ids, source, alpha=2)
    compiled(bitsieve, lambda x: bitsieve.index_add_(x, 0, ids, source, alpha=2))(table)
    assert table.equal(expected) and replaced() == ["a sum in place"]


def test_a_base_that_is_still_needed_stays_as_it_was(bitsieve):
    def program(x, ids):
        return bitsieve.index_add(x, 0, ids, x[:3]) * x

    inputs = whole_numbers(9, 4), randint(0, 9, 3)
    assert_like_eager(compiled(bitsieve, program), program, *inputs)


def test_a_table_can_take_a_copy_of_its_own_rows(bitsieve):
    def program(x, ids):
        return bitsieve.index_add_(x, 0, ids, x[:3].clone())

    inputs = whole_numbers(9, 40), tensor([1, 2, 0])
    assert_like_eager(compiled(bitsieve, program), program, *inputs, trains=False)


def test_a_pick_and_a_sum_of_ours_become_one_aggregate(bitsieve, replaced):
    def program(x, edges):
        rows = bitsieve.index_select(x, 0, edges[0])
        return bitsieve.index_add(torch.zeros_like(x), 0, edges[1], rows)

    inputs = whole_numbers(5, 4), randint(0, 5, 2, 19)
    assert_like_eager(compiled(bitsieve, program), program, *inputs)
    assert replaced() == ["aggregate", "aggregate"]


@pytest.mark.gpu
def test_neither_call_takes_memory_of_its_inputs_size(bitsieve):
    def program(logits, labels, table, source):
        bitsieve.index_add_(table, 0, labels[:, 0], source)
        return bitsieve.gather(logits.log_softmax(-1), 1, labels, fill_value=0)

    inputs = randn(256, 2**16), randint(0, 2**16, 256, 1), randn(2**16, 256), randn(256, 256)
    ours = torch.compile(program, backend=bitsieve.backend)
    ours(*inputs)
    torch.cuda.reset_peak_memory_stats()
    ours(*inputs)
    assert torch.cuda.max_memory_allocated() - torch.cuda.memory_allocated() < 2**20
