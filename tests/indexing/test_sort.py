"""The radix sort, against torch's stable sort."""

import pytest
import torch

from ..helpers import DEVICE, assert_same, randint, slow

# lines, taken, size, and the launches that they need
ONE_BLOCK, MERGED = ["_sort_blocks"], ["_sort_blocks", "_merge_blocks"]
SCANNED = ["_sort_blocks", "_scan_table", "_merge_blocks"]
CASES = [
    ((1, 1, 0), ONE_BLOCK),
    ((3, 64, 5), ONE_BLOCK),
    ((2, 300, 1500), ONE_BLOCK),
    ((1, 2049, 2100), ONE_BLOCK),
    ((2, 4100, 40), MERGED),
    ((1, 4097, 4095), MERGED),
    ((2, 4097, 4096), SCANNED),
    ((1, 4100, 2**20 + 1), [*MERGED, *MERGED, "_search"]),
    slow((300, 200, 7), ONE_BLOCK),
    ((2, 50, 2**40), [*ONE_BLOCK, *ONE_BLOCK, "_search"]),
    slow((1, 300_007, 30_011), [*SCANNED, *MERGED, "_search"]),
    slow((3, 200_003, 100), MERGED),
    slow((1, 4_000_037, 200_003), [*SCANNED, *SCANNED, "_search"]),
    slow((3, 1_100_000, 511), SCANNED),
    slow((500, 4001, 9), ONE_BLOCK),
    slow((1001, 2048, 4096), ONE_BLOCK),
    slow((1, 100_000, 2**31 + 5), [*SCANNED, *SCANNED, *MERGED, "_search"]),
]


@pytest.mark.compiler
@pytest.mark.parametrize(("shape", "kernels"), CASES)
def test_order_targets_and_starts(bitsieve, launches, shape, kernels):
    sorting, (lines, taken, size) = bitsieve._triton.indexing.sort, shape
    index = randint(-2, size + 2, lines, taken)
    index[:, ::3], by_entry = size // 2, size > 2**20
    run = sorting.prepare_sort(
        index, (1,), sorting.Lines(*shape), "by entry" if by_entry else "by target"
    )
    pairs, starts = (x.long().view(lines, -1) for x in run((), index))
    targets, order = pairs[:, ::2], pairs[:, 1::2]
    assert launches == kernels

    kept, within_line = index.where((index >= 0) & (index < size), size).sort(stable=True)
    first = torch.arange(lines, device=DEVICE)[:, None] * taken
    assert_same((order, targets), (first + within_line, kept))
    if by_entry:
        wanted = torch.stack([kept, kept + 1], 2).flatten(1)
    else:
        wanted = torch.arange(size + 2, device=DEVICE).repeat(lines, 1)
    assert_same(starts, first + torch.searchsorted(kept, wanted))


def test_ignoring_the_lowest_bits_saves_a_pass(bitsieve, launches):
    sorting, size = bitsieve._triton.indexing.sort, 2**20 + 1
    index = randint(0, size + 1, 4100)
    run = sorting.prepare_sort(index, (1,), sorting.Lines(1, 4100, size), None, ignored_bits=14)
    order = (index >> 14).argsort(stable=True)
    assert_same(run((), index)[0].long(), torch.stack([index[order], order], 1))
    assert launches == MERGED
