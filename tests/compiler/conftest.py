import logging
from functools import partial
from logging.handlers import BufferingHandler

import pytest
import torch
from functorch.compile import make_boxed_func

from ..helpers import ON_GPU


@pytest.fixture(autouse=True)
def fresh_compiler():
    """A graph that came from Inductor's caches would not run the pass."""
    torch.compiler.reset()
    with torch.compiler.config.patch(force_disable_caches=True):
        yield
    torch.compiler.reset()


@pytest.fixture
def replaced():
    """Returns what the pass has put in place since the last time it was asked, sorted."""
    logger, handler = logging.getLogger("bitsieve"), BufferingHandler(capacity=10_000)

    def ways():
        messages = [record.getMessage() for record in handler.buffer]
        handler.flush()
        return sorted(message.rpartition(" by ")[2] for message in messages)

    logger.addHandler(handler)
    logger.setLevel(logging.INFO)
    yield ways
    logger.setLevel(logging.NOTSET)
    logger.removeHandler(handler)


@pytest.fixture
def graphs(monkeypatch):
    """The graphs that reach Inductor's code generator.

    On a CPU that spends seconds on each in a C++ compiler, so there they run as they are.
    """
    from torch._inductor import compile_fx as inductor

    seen = []

    def generate(module, *arguments, **options):
        seen.append([(node.target, node.meta.get("val")) for node in module.graph.nodes])
        if ON_GPU:
            return inductor.compile_fx_inner(module, *arguments, **options)
        return make_boxed_func(module.forward)

    whole = partial(inductor.compile_fx, inner_compile=generate)
    monkeypatch.setattr(inductor, "compile_fx", whole)
    return seen
