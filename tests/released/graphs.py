"""A saved `Edges`, and an `Index` from offsets, in the form that either device gives them."""

import sys
import tempfile
from pathlib import Path

import torch

from ..helpers import ROOT, assert_equal
from . import surface

FORMS = "kernels", "reference"


def _file(form):
    return Path(__file__).with_name(f"graphs_{form}.pt")


def write(package, form):
    ends, offsets = torch.randint(-1, 6, (2, 20)), torch.tensor([1, 4, 4, 19])
    edges, segments = package.Edges(*ends, (5, 4)), package.Index.from_offsets(offsets, 20)
    torch.save((ends, offsets, edges, edges.senders, segments), _file(form))


def check(package, form, device):
    ends, offsets, *loaded = torch.load(_file(form), device, weights_only=False)
    twin = package.reference.Edges(*ends, (5, 4))
    x = torch.arange(20.0, device=device)

    def results(edges, senders, segments):
        leaf = x[:5].clone().requires_grad_()
        (grad,) = torch.autograd.grad(edges.aggregate(leaf), leaf, x[1:5])
        return edges.aggregate(x[:5], x), grad, senders.reduce(x), segments.reduce(x)

    want = results(twin, twin.senders, package.reference.Index.from_offsets(offsets, 20))
    assert_equal(results(*loaded), want)


if __name__ == "__main__":
    torch.manual_seed(0)
    with tempfile.TemporaryDirectory() as site:
        write(surface.import_as_pip_installs(ROOT, Path(site)), sys.argv[1])
