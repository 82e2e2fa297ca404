"""What the switch takes unless it is told `always`. The rules read no data, so none is made."""

import pytest
import torch

from ..helpers import deterministic


def data(*shape, dtype=torch.float32):
    return torch.empty(shape, dtype=dtype, device="meta")


def ids(*shape):
    return data(*shape, dtype=torch.int64)


def mask(*shape):
    return data(*shape, dtype=torch.bool)


# Each is taken for n = 4 million, and handed back for n = 400.
CALLS = [
    ("masked_scatter", lambda n: (data(n, 8), mask(n, 1), data(n, 8))),
    ("index_select", lambda n: (data(n // 20, 256), -2, ids(n))),
    ("index_select", lambda n: (data(n // 20, 27), 0, ids(n))),
    ("gather", lambda n: (data(n // 20, 64), 0, ids(n, 1).expand(n, 64))),
    ("gather", lambda n: (data(n // 20, 256), 0, ids(n // 20, 256))),
    ("gather", lambda n: (data(n // 200, 4096), 1, ids(n // 200, 4096))),
    ("index_add", lambda n: (data(n // 20, 100), 0, ids(n), data(n, 100))),
    ("index_add", lambda n: (data(64, n // 20), 1, ids(n), data(64, n))),
    ("scatter_add", lambda n: (data(n // 20, 64), 0, ids(n, 1).expand(n, 64), data(n, 64))),
    ("scatter_add", lambda n: (data(n // 20).half(), 0, ids(n), data(n).half())),
    (
        "scatter_reduce",
        lambda n: (data(n // 20, 64), 0, ids(n, 1).expand(n, 64), data(n, 64), "amax"),
    ),
    ("index", lambda n: (data(n // 20, 64), [ids(n)])),
    ("index_put", lambda n: (data(n, 64), [mask(n)], data(n // 2, 64))),
    ("index_put", lambda n: (data(n, 3), [mask(n)], data(n // 2, 3), True, True)),
    ("index_put", lambda n: (data(n // 20, 64), [ids(n)], data(n, 64), True, True)),
    ("topk", lambda n: (data(n // 25), 10)),
    ("topk", lambda n: (data(16, n), 2, 0, False)),
]


@pytest.mark.parametrize(("name", "arguments"), CALLS)
def test_large_calls_are_taken_and_small_ones_not(bitsieve, name, arguments):
    for row in bitsieve._switch.table.TABLE[name]:
        assert row.wins(*arguments(4_000_000))
        assert not row.wins(*arguments(400))


def test_a_subscript_by_a_mask_is_taken_at_any_size(bitsieve):
    assert bitsieve._wins.rules.index(ids(2, 4), [None, mask(4)])


def test_what_torch_does_as_fast_is_not_taken_at_any_size(bitsieve):
    wins, n = bitsieve._wins.rules, 2**27
    assert not wins.index_select(data(n), 0, ids(n))
    assert not wins.index(data(n), [ids(n)])
    assert not wins.topk(data(n), n // 2)
    assert not wins.scatter_add(data(n), 0, ids(n), data(n))
    with deterministic():  # torch then sorts
        assert wins.scatter_add(data(n), 0, ids(n), data(n))


def sum_of_rows(count, width, size, dtype):
    rows = data(count, width, dtype=dtype)
    return data(size, width, dtype=dtype), 0, ids(count, 1).expand(count, width), rows


def test_a_sum_that_saves_less_than_its_launches_cost_is_not_taken(bitsieve, monkeypatch):
    monkeypatch.setattr(bitsieve._wins.rows, "_ADDS_IN_BULK", False)
    assert not bitsieve._wins.rules.scatter_add(*sum_of_rows(400_000, 128, 30_000, torch.float32))
    assert bitsieve._wins.rules.scatter_add(*sum_of_rows(4_000_000, 128, 300_000, torch.float32))


@pytest.mark.parametrize(
    ("sizes", "is_taken"),
    [
        ((1_000_000, 128, 20_000), False),
        ((300_000, 512, 1_000_000), False),
        ((2_315_598, 256, 169_343), True),
    ],
)
def test_sums_that_a_newer_torch_adds_in_bulk(bitsieve, monkeypatch, sizes, is_taken):
    monkeypatch.setattr(bitsieve._wins.rows, "_ADDS_IN_BULK", True)
    x, dim, index, rows = sum_of_rows(*sizes, torch.bfloat16)
    assert bitsieve._wins.rules.scatter_add(x, dim, index, rows) == is_taken
    assert bitsieve._wins.rules.index_add(x, dim, index[:, 0], rows) == is_taken
