"""What the switch does when Triton cannot build a kernel, or when one of its rules is broken."""

import pytest
import torch

from ..helpers import assert_same, randint, randn, run_python, tensor
from .compare import compare

pytestmark = pytest.mark.framework


@pytest.fixture
def break_kernel(bitsieve, monkeypatch):
    def fail(*_, **__):
        raise PermissionError("the cache is read-only")

    def spoil(kernel):
        monkeypatch.setattr(kernel.function, "run", fail)
        monkeypatch.setattr(kernel, "variants", {})

    monkeypatch.setattr(bitsieve._switch.attempts, "_reported", set())
    bitsieve._runtime.cache.clear()
    yield spoil
    bitsieve._runtime.cache.clear()


def test_a_kernel_that_cannot_be_built_is_handed_back_with_one_warning(bitsieve, break_kernel):
    break_kernel(bitsieve._triton.selection.rank._pack)
    x, mask = tensor([5, 6, 7]), tensor([True, False, True])
    with pytest.warns(UserWarning, match="PermissionError: the cache is read-only") as caught:
        for _ in range(2):
            with bitsieve.accelerate() as switch:
                assert [x[mask].tolist() for _ in range(3)] == [[5, 7]] * 3
            assert switch.calls["index"] == (0, 3)
    assert len(caught) == 1
    with pytest.raises(RuntimeError, match=r"(?s)read-only.*C compiler.*TRITON_CACHE_DIR"):
        bitsieve.masked_select(x, mask)


def test_a_sum_in_place_is_not_begun_unless_it_can_be_finished(bitsieve, break_kernel):
    break_kernel(bitsieve._triton.indexing.pieces._join_pieces)
    x, ids = randint(0, 9, 9, 32).float(), randint(-30, 9, 300).clamp(min=0)
    want = x.index_add(0, ids, source := randint(0, 9, 300, 32).float())
    with pytest.warns(UserWarning, match="_join_pieces"), bitsieve.accelerate(always=True):
        x.index_add_(0, ids, source)
    assert_same(x, want)


ON_A_BARE_MACHINE = """
import warnings, torch
from kernels import get_kernel

bitsieve = get_kernel("bitsieve/bitsieve", version=1)
x, ids = torch.randn(2**20, 256, device="cuda"), torch.randint(2**20, (2**22,), device="cuda")
calls = [lambda: x[:99, 0][x[:99, 0] > 0], lambda: x.index_select(0, ids)]
with warnings.catch_warnings(record=True) as caught:
    warnings.simplefilter("always")
    for call in 2 * calls:  # the second one's rule already asks Triton about the GPU
        want = call()
        with bitsieve.accelerate() as switch:
            assert torch.equal(call(), want)
        assert {*switch.calls.values()} == {(0, 1)}, switch
(warning,) = caught
print(warning.message)
"""


@pytest.mark.gpu
@pytest.mark.parametrize(
    ("lacks", "cause"), [("compiler", "Failed to find C compiler"), ("cache", "Not a directory")]
)
def test_a_machine_that_lacks_what_triton_needs(tmp_path, monkeypatch, lacks, cause):
    (file := tmp_path / "file").touch()  # not even root can make a folder in it
    monkeypatch.delenv("CC", raising=False)
    env = {"TRITON_CACHE_DIR": str((file if lacks == "cache" else tmp_path) / "cache")}
    done = run_python(
        "-c", ON_A_BARE_MACHINE, env=env | ({"PATH": ""} if lacks == "compiler" else {})
    )
    assert done.returncode == 0, done.stderr
    assert cause in done.stdout


def test_a_broken_rule_is_not_taken_for_a_no(bitsieve, monkeypatch):
    monkeypatch.delattr(bitsieve._wins.thresholds.PickWins, "ROWS")
    with bitsieve.accelerate(), pytest.raises(AttributeError, match="ROWS"):
        randn(3).gather(0, tensor([1]))


def test_bad_arguments_that_trip_a_rule_get_torchs_error(bitsieve):
    x, ids = randn(1).expand(2**12, 2**12), tensor([0, 1])
    calls = compare(bitsieve, torch.index_select, x, 2, ids, always=False)
    assert calls == {"index_select": (0, 1)}
