"""Every experts class of the installed transformers, against its own eager forward."""

import importlib
import inspect
from pathlib import Path

import pytest
import torch
import transformers
from transformers.integrations import moe as interface

from ..helpers import DEVICE, randn, tensor

pytestmark = pytest.mark.models

MODELS = Path(transformers.__file__).parent / "models"
SOURCES = [
    path
    for path in sorted(MODELS.glob("*/*.py"))
    if not path.name.startswith("modular_") and b"use_experts_implementation" in path.read_bytes()
]
IDS = [[3, 0], [0, 1], [1, 3]]  # expert 2 stays idle


class Shrunk:
    """A real config's defaults, with small sizes."""

    def __init__(self, config):
        self.config, self._experts_implementation = config, "eager"

    def __getattr__(self, name):
        value = getattr(self.config, name)
        if name.endswith("_experts"):
            return 4
        if name.endswith("_size"):
            return 16 if name == "hidden_size" else 8
        return [5.0] if name == "swiglu_limits" else value  # which are off by default


def classes_in(source, base):
    return [x for x in vars(source).values() if isinstance(x, type) and issubclass(x, base)]


def experts_classes_in(source):
    return [
        kind
        for kind in classes_in(source, torch.nn.Module)
        if getattr(kind.forward, "__globals__", None) is vars(interface)
    ]


def built_small(kind, package):
    """From whichever of its package's configs has what it reads."""
    configs = importlib.import_module(f"transformers.models.{package}.configuration_{package}")
    layer = {"layer_idx": 0} if "layer_idx" in inspect.signature(kind.__init__).parameters else {}
    failures = []
    for config in classes_in(configs, transformers.PreTrainedConfig):
        try:
            module = kind(Shrunk(config()), **layer)
        except Exception as error:
            failures.append(f"{config.__name__}: {error!r}")
        else:
            for parameter in module.parameters():
                parameter.data.normal_()
            return module.to(DEVICE)
    pytest.fail(f"cannot build {kind.__name__} from {failures}")


def results_of(module, x, weights, grad):
    with torch.no_grad():
        inferred = module(x, tensor(IDS), weights)
    out = module(x, tensor(IDS), weights)
    leaves = {"hidden_states": x, "top_k_weights": weights, **dict(module.named_parameters())}
    gradients = torch.autograd.grad(out, [*leaves.values()], grad)
    return {"output without gradients": inferred, "output": out, **dict(zip(leaves, gradients))}


@pytest.mark.parametrize("path", SOURCES, ids=lambda path: path.parent.name)
def test_experts_match_eager(bitsieve, launches, path):
    source = importlib.import_module(f"transformers.models.{path.parent.name}.{path.stem}")
    kinds = experts_classes_in(source)
    assert kinds
    for kind in kinds:
        module = built_small(kind, path.parent.name)
        x, grad = randn(2, len(IDS), module.down_proj.shape[1 + module.is_transposed])
        # Large enough to reach the limits at which some activations clamp.
        inputs = (2 * x).requires_grad_(), randn(len(IDS), 2).requires_grad_(), grad
        want = results_of(module, *inputs)
        launches.clear()
        got = results_of(bitsieve.moe.use_in(module), *inputs)
        assert launches
        for name in want:
            assert (got[name].shape, got[name].dtype) == (want[name].shape, want[name].dtype)
            assert (got[name] - want[name]).norm() < 1e-5 * want[name].norm(), (kind, name)


def test_the_search_finds_the_architectures():
    found = {path.parent.name for path in SOURCES}
    assert len(found) >= 50 and {"mixtral", "gpt_oss", "nemotron_h"} <= found


def test_we_know_every_option_of_the_interface(bitsieve):
    assert not bitsieve._transformers._unknown_flags_of_transformers()
