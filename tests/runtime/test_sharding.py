import pytest

from ..helpers import torchrun


@pytest.mark.parametrize(
    "interpret",
    [True, pytest.param(False, marks=pytest.mark.framework)],
    ids=["kernels", "references"],
)
def test_dtensors_on_two_ranks_match_one_process(interpret):
    # DTensor wants a GPU for each rank, so both run on the CPU.
    options = {"interpret": interpret, "env": {"CUDA_VISIBLE_DEVICES": ""}}
    assert "all ranks agree" in torchrun(2, "-m", "tests.runtime.shards", **options)


@pytest.mark.gpu
def test_dtensors_on_one_gpu():
    assert "all ranks agree" in torchrun(1, "-m", "tests.runtime.shards")
