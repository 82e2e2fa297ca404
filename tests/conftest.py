"""Loads the package through get_kernel: on the GPU if there is one, else in the interpreter."""

import gc
import importlib
import os
import subprocess
import sys

import pytest
import torch

from .helpers import ON_GPU, ROOT

if not ON_GPU:
    os.environ["TRITON_INTERPRET"] = "1"  # before anything imports Triton
    os.environ["TORCHINDUCTOR_VEC_ISA_OK"] = "0"  # or it compiles a probe for each instruction set
    torch.set_num_threads(1)  # each core has a worker
    gc.set_threshold(100_000)  # the interpreter makes many small objects


def pytest_configure(config):
    config.addinivalue_line("markers", "kernels_ci: the quick tests that kernel-builder runs")
    config.addinivalue_line("markers", "compiler: also run with the newest Triton")
    config.addinivalue_line("markers", "loader: also run with the oldest and the newest kernels")
    config.addinivalue_line("markers", "gpu: needs a GPU")
    config.addinivalue_line("markers", "network: downloads a model")


def pytest_runtest_setup(item):
    if item.get_closest_marker("gpu") and not ON_GPU:
        pytest.skip("needs a GPU")
    torch.manual_seed(0)


@pytest.fixture(scope="session")
def bitsieve(tmp_path_factory):
    from kernels import get_kernel

    if "bitsieve/bitsieve=" not in os.environ.get("LOCAL_KERNELS", ""):
        checkout = tmp_path_factory.mktemp("checkout")
        script = ROOT / "scripts" / "build_variants.py"
        subprocess.run([sys.executable, script, "--into", checkout], check=True)
        os.environ["LOCAL_KERNELS"] = f"bitsieve/bitsieve={checkout}"
    return get_kernel("bitsieve/bitsieve", version=1)


@pytest.fixture(autouse=True)
def launches(bitsieve, monkeypatch):
    """The names of the kernels launched so far. The interpreter also checks their addresses."""
    from .interpreter import confined_to, without_idle_work

    kernel_class = importlib.import_module(f"{bitsieve.__name__}._runtime.launch").Kernel
    launch, names = kernel_class.launch, []

    def recording(kernel, programs, arguments, *args, **kwargs):
        names.append(kernel.function.fn.__name__)
        if ON_GPU:
            return launch(kernel, programs, arguments, *args, **kwargs)
        with confined_to(arguments), without_idle_work():
            launch(kernel, programs, arguments, *args, **kwargs)

    monkeypatch.setattr(kernel_class, "launch", recording)
    return names


@pytest.fixture(params=["kernels", "reference"])
def impl(request, bitsieve):
    """Holds the kernels and their references to the same expectations."""
    return bitsieve if request.param == "kernels" else bitsieve.reference


@pytest.fixture
def small_gpu(bitsieve, monkeypatch):
    """Lets inputs that the interpreter can afford take every path of gather."""
    monkeypatch.setattr(bitsieve._triton.tuning, "L2_BYTES", 30_000)
    monkeypatch.setattr(bitsieve._triton.tuning, "PANEL_BYTES", 30_000)
    monkeypatch.setattr(bitsieve._triton.tuning, "STAGED_MIN_LINES", 1)
    monkeypatch.setattr(bitsieve._triton.tuning, "OWNED_MIN_LINES", 1)
    bitsieve._triton.indexing.gather._choose_path.cache_clear()
    yield
    bitsieve._triton.indexing.gather._choose_path.cache_clear()
