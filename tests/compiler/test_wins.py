"""What the pass takes unless it is told `always`, on a GPU with an H100's cache."""

import pytest

LARGE = {"entries": 2_000_000, "targets": 150_000, "width": 256, "itemsize": 4, "l2": 50 << 20}


@pytest.fixture
def takes(bitsieve):
    """Whether so many walks of one kind, which share a sort, are put in."""
    wins = bitsieve._wins.compiled

    def takes(way="aggregate", rival="Inductor", count=1, **changes):
        sources = 0 if way in ("reduce", "counts") else LARGE["targets"]
        work = wins.Work(way, rival, sources=sources, **LARGE | changes)
        return wins.gains(work) and wins.repay_sort([work] * count)

    return takes


@pytest.mark.parametrize("way", ["aggregate", "reduce"])
@pytest.mark.parametrize("rival", ["Inductor", "torch's index_add", "torch's scatter_reduce"])
def test_only_many_wide_rows_into_few_targets_are_taken(takes, way, rival):
    assert takes(way, rival)
    assert not takes(way, rival, entries=20_000, targets=1500)
    assert not takes(way, rival, width=4, count=10)
    assert not takes(way, rival, targets=50_000_000)
    assert not takes(way, rival, is_strided=True)


@pytest.mark.parametrize(("way", "width"), [("aggregate", 96), ("dot", 256)])
def test_walks_that_share_a_sort_repay_it_together(takes, way, width):
    assert not takes(way, width=width) and takes(way, width=width, count=4)


def test_rows_are_stored_only_where_the_rival_stores_them_too(takes):
    addends = LARGE["entries"] * LARGE["width"]
    assert not takes("reduce", to_store=addends, count=10)
    assert takes("reduce", "torch's index_add", to_store=addends)
    assert takes("aggregate", to_store=4 * LARGE["entries"])


def test_counts_and_narrow_sums_need_a_rival_that_sorts(takes):
    for way in ("counts", "reduce"):
        assert takes(way, "torch's sorted sum", width=1)
        assert not takes(way, "Inductor", width=1) and not takes(way, "our sum", width=1)
