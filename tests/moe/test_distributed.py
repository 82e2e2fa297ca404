import re

import pytest

from ..helpers import ON_GPU, torchrun


@pytest.mark.parametrize("ranks", [2, 4])
def test_sharded_layers_match_one_process(ranks):
    interpret = not ON_GPU and ranks == 2  # four interpreters are too slow: the references run
    printed = torchrun(ranks, "-m", "tests.moe.ranks", "check_example", interpret=interpret)
    assert "all ranks agree" in printed


def test_the_example_learns_both_ways():
    arguments = "examples/expert_parallel.py", "--tokens", 1024 if ON_GPU else 256
    printed = torchrun(1 if ON_GPU else 2, *arguments, interpret=False)
    losses = re.findall(r"loss (\S+) -> (\S+)", printed)
    assert len(losses) == 2
    assert all(float(last) < float(first) / 4 for first, last in losses)


@pytest.mark.models
def test_transformers_own_expert_parallelism(tmp_path):
    # transformers wants a GPU for each rank, so the kernels run in the interpreter.
    arguments = "-m", "tests.moe.ranks", "check_transformers", tmp_path
    printed = torchrun(2, *arguments, interpret=True, env={"CUDA_VISIBLE_DEVICES": ""})
    assert "all ranks agree" in printed
