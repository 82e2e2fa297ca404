import pytest
import transformers
from tokenizers import Tokenizer
from tokenizers.models import WordLevel

from .helpers import run_python
from .scripts import output_of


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
    assert "match torch" in output_of(f"examples/{name}.py")


@pytest.mark.network
def test_demo_saves_and_reloads_offline(tmp_path):
    saved = tmp_path / "outputs.safetensors"
    first = output_of("examples/demo.py", "--save", saved)
    second = run_python("examples/demo.py", "--load", saved, env={"HF_HUB_OFFLINE": "1"})
    assert second.returncode == 0, second.stderr
    assert second.stdout.count("equals torch") == first.count("equals torch") >= 4


@pytest.mark.network
@pytest.mark.gpu
def test_granite_generates_the_same_text():
    assert "the texts match" in output_of("examples/granite.py", "--tokens", 8)


def test_a_tiny_granite_generates_the_same_text(tmp_path):
    """The interpreter is too slow for a billion parameters, but runs the kernels on this one."""
    words = {word: place for place, word in enumerate(["?", "what", "does", "a", "sieve", "do"])}
    tokenizer = transformers.PreTrainedTokenizerFast(
        tokenizer_object=Tokenizer(WordLevel(words, "?")), chat_template="{{ messages[0].content }}"
    )
    tokenizer.save_pretrained(tmp_path)
    sizes = {"hidden_size": 32, "intermediate_size": 16, "num_hidden_layers": 1}
    config = transformers.GraniteMoeConfig(
        **sizes,
        vocab_size=len(words),
        num_attention_heads=2,
        initializer_range=1.0,
        eos_token_id=None,
    )
    transformers.GraniteMoeForCausalLM(config).save_pretrained(tmp_path)
    printed = output_of("examples/granite.py", "sieve", "--model", tmp_path, "--tokens", 4)
    assert len(printed.splitlines()[1].split()) == 1 + 4  # the label and the words
    assert "the texts match" in printed


@pytest.mark.network
def test_sampling_keeps_to_its_mask():
    text = output_of("examples/sample.py", "cab").splitlines()[0]
    assert [word[0] for word in text.split()[-3:]] == ["c", "a", "b"]
