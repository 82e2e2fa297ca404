"""Every convolution of torch-geometric gives eager torch's results under the backend."""

import pytest
import torch

from ..helpers import DEVICE, slow
from . import convolutions
from .compare import compiled

pytestmark = pytest.mark.usefixtures("graphs")

AFFORDABLE = {"GATConv"}
UNCHANGED = {"WLConv"}  # It hashes colours on the host, and sums nothing.
NODES = 11


@pytest.fixture(autouse=True)
def torch_is_restored(monkeypatch):
    """Importing torch-geometric replaces these two, for every later test in the process."""
    for name in ("index_select", "select"):
        monkeypatch.setattr(torch, name, getattr(torch, name))


def test_none_is_forgotten():
    from torch_geometric.nn import conv

    assert {*conv.classes} == {"MessagePassing", *convolutions.NAMES, *convolutions.LEFT_OUT}


@pytest.mark.parametrize("name", [x if x in AFFORDABLE else slow(x) for x in convolutions.NAMES])
def test_results_and_gradients(bitsieve, replaced, name):
    layer, names = convolutions.make(name)
    layer, graph = layer.to(DEVICE).eval(), convolutions.graph(NODES)
    leaves = [graph["x"].requires_grad_(), graph["layers"].requires_grad_(), *layer.parameters()]

    def outcome(layer):
        result = layer(*(graph[name] for name in names))
        result = result["node"] if isinstance(result, dict) else result
        if not result.requires_grad:
            return result
        return result, torch.autograd.grad(result.sin().sum(), leaves, materialize_grads=True)

    expected = outcome(layer)
    torch.testing.assert_close(outcome(compiled(bitsieve, layer)), expected, rtol=1e-3, atol=1e-3)
    assert bool(replaced()) == (name not in UNCHANGED)
