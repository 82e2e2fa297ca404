import pytest

from .helpers import run_python


@pytest.mark.parametrize(
    "name",
    [
        "unpad",
        "merge_embeddings",
        "flush",
        "graph_attention",
        "graph_training",
        pytest.param("evict", marks=pytest.mark.gpu),
        pytest.param("cuda_graph", marks=pytest.mark.gpu),
    ],
)
def test_example(name):
    done = run_python(f"examples/{name}.py")
    assert done.returncode == 0, done.stderr
    assert "match torch" in done.stdout


@pytest.mark.network
def test_demo_saves_and_reloads_offline(tmp_path):
    saved = tmp_path / "outputs.safetensors"
    first = run_python("examples/demo.py", "--save", saved)
    assert first.returncode == 0, first.stderr
    second = run_python("examples/demo.py", "--load", saved, env={"HF_HUB_OFFLINE": "1"})
    assert second.returncode == 0, second.stderr
    assert second.stdout.count("equals torch") == first.stdout.count("equals torch") >= 4


@pytest.mark.network
def test_granite_generates_the_same_text():
    # The interpreter is too slow for a billion parameters: without a GPU, the reference runs.
    done = run_python("examples/granite.py", "--tokens", 8, interpret=False)
    assert done.returncode == 0, done.stderr
    assert "the texts match" in done.stdout


@pytest.mark.network
def test_sampling_keeps_to_its_mask():
    done = run_python("examples/sample.py", "cab")
    assert done.returncode == 0, done.stderr
    assert [word[0] for word in done.stdout.splitlines()[0].split()[-3:]] == ["c", "a", "b"]
