"""Loads the package through get_kernel: on the GPU if there is one, else in the interpreter.

The Hub's runner may have neither, and its tests then reach only the references.
"""

import gc
import os
import subprocess
import sys
from functools import partial

import pytest
import torch

from .calls import VARIATIONS
from .helpers import DEVICE, INTERPRETED, ON_GPU, ROOT, RUNS_KERNELS, deterministic
from .released.surface import copy_as_pip_installs

if not ON_GPU:
    os.environ["TRITON_INTERPRET"] = str(int(INTERPRETED))  # before anything imports Triton
    os.environ["TORCHINDUCTOR_VEC_ISA_OK"] = "0"  # or it compiles a probe for each instruction set
    os.environ["TORCH_DYNAMO_RUN_GC_AFTER_COMPILE"] = "0"
    torch.set_num_threads(1)  # each core has a worker
    gc.set_threshold(100_000)  # the interpreter makes many small objects
    # Each would format a traceback, to go with a seed for a device that never starts.
    torch.cuda.manual_seed_all = torch.xpu.manual_seed_all = lambda _: None


_VARIANTS = {}


def pytest_configure(config):
    config.addinivalue_line("markers", "kernels_ci: the quick tests that kernel-builder runs")
    config.addinivalue_line("markers", "compiler: also run with the newest Triton")
    config.addinivalue_line("markers", "framework: also run with the newest torch, unless once")
    config.addinivalue_line("markers", "once: reaches no operator that other cases do not")
    config.addinivalue_line("markers", "loader: also run with the oldest and the newest kernels")
    config.addinivalue_line("markers", "models: also run with the newest transformers")
    config.addinivalue_line("markers", "gpu: needs a GPU")
    config.addinivalue_line("markers", "network: downloads a model")


def pytest_ignore_collect(collection_path, config):
    """Pass over files without the chosen mark. The Hub's runner lacks what some of them import."""
    mark = config.option.markexpr
    is_chosen = mark in ("kernels_ci", "loader", "models") and collection_path.match("test_*.py")
    if is_chosen and f"pytest.mark.{mark}" not in collection_path.read_text():
        return True
    return None


def _from_a_large_frame(function):
    return function()


# Python maps and unmaps 16 KiB of stack whenever a call crosses the end of such a chunk. That
# costs tracing a tenth of its time. A large frame gets a chunk with room for every call below it.
_from_a_large_frame.__code__ = _from_a_large_frame.__code__.replace(co_stacksize=2**17)


def pytest_itemcollected(item):
    item.runtest = partial(_from_a_large_frame, item.runtest)
    parameters = item.callspec.params if hasattr(item, "callspec") else {}
    is_variation = item.path.stem == "test_transforms" and parameters.get("name") in VARIATIONS
    if is_variation or parameters.get("impl") == "reference":
        item.add_marker("once")


def pytest_collection_finish():
    gc.freeze()  # or each full collection walks all that was imported


def pytest_runtest_setup(item):
    if item.get_closest_marker("gpu") and not ON_GPU:
        pytest.skip("needs a GPU")
    torch.manual_seed(0)


def pytest_runtest_teardown():
    if ON_GPU and torch.cuda.memory_reserved() > 2**30:  # the workers share the GPU
        gc.collect()
        torch.cuda.empty_cache()


@pytest.fixture(scope="session")
def bitsieve(tmp_path_factory):
    from kernels import get_kernel

    if "bitsieve/bitsieve=" not in os.environ.get("LOCAL_KERNELS", ""):
        checkout = tmp_path_factory.mktemp("checkout")
        script = ROOT / "scripts" / "build_variants.py"
        subprocess.run([sys.executable, script, "--into", checkout], check=True)
        os.environ["LOCAL_KERNELS"] = f"bitsieve/bitsieve={checkout}"
    return get_kernel("bitsieve/bitsieve", version=1)


@pytest.fixture(scope="session")
def pip_site(tmp_path_factory):
    """A folder from which another process can `import bitsieve`."""
    return copy_as_pip_installs(ROOT, tmp_path_factory.mktemp("site")).parent


@pytest.fixture(autouse=True)
def launches(bitsieve):
    """The names of the kernels launched so far. The interpreter also checks their addresses."""
    names = []
    if not RUNS_KERNELS:
        yield names
        return

    def record(launch, tensors, proceed):
        names.append(launch.kernel.name)
        if ON_GPU:
            return proceed()
        from .interpreter import confined_to, without_idle_work  # It needs NumPy and Triton.

        # On a GPU, a launch keeps the variant that its first tensors chose.
        variant = [x if x is None else (x.dtype, x.data_ptr() % 16 == 0) for x in tensors]
        assert _VARIANTS.setdefault(launch.bound, variant) == variant, (
            "a launch changed its variant"
        )
        with confined_to(tensors), without_idle_work():
            proceed()

    with bitsieve._runtime.launch.watching(record):
        yield names


@pytest.fixture(params=["kernels", "reference"])
def impl(request, bitsieve):
    """Holds the kernels and their references to the same expectations."""
    return bitsieve if request.param == "kernels" else bitsieve.reference


@pytest.fixture(params=[False, True], ids=["atomic", "deterministic"])
def either_mode(request):
    with deterministic(request.param):
        yield


@pytest.fixture
def wide_positions(bitsieve, monkeypatch):
    """Sorted lists are int64, as they are from 2^30 entries on."""
    monkeypatch.setattr(bitsieve._triton.indexing.sort, "WIDE_FROM", 0)
    bitsieve._runtime.cache.clear()
    yield
    bitsieve._runtime.cache.clear()


@pytest.fixture
def small_gpu(bitsieve, monkeypatch):
    """Lets inputs that the interpreter can afford take the paths that are for large ones."""
    devices, tuning = bitsieve._runtime.devices, bitsieve._triton.indexing.tuning
    small = devices.caches(torch.empty(0, device=DEVICE))._replace(l2=75_000)
    monkeypatch.setattr(devices, "_caches_of", lambda _: small)
    monkeypatch.setattr(tuning.Panels, "PANEL_L2", 0.4)
    monkeypatch.setattr(tuning.Slabs, "FROM_BYTES", 1)
    monkeypatch.setattr(tuning.Slabs, "MIN_USE", 0.5)
    monkeypatch.setattr(tuning.Slabs, "SLAB_L2", 0.4)
    monkeypatch.setattr(tuning.StagedGather, "MIN_LINES", 1)
    monkeypatch.setattr(tuning.Atomics, "OWNED_MIN_LINES", 1)
    monkeypatch.setattr(bitsieve._triton.graphs.tuning.SortedWeights, "FEWEST_EDGES", 1)
    monkeypatch.setattr(bitsieve._triton.selection.tuning.Sparse, "MIN_ELEMENTS", 1)
    ranking = bitsieve._triton.ranking.tuning
    monkeypatch.setattr(ranking.Groups, "FEWEST_ELEMENTS", 1)
    monkeypatch.setattr(ranking.Groups, "FEWEST_BEFORE_DIGITS", 1)
    monkeypatch.setattr(ranking.WholeLines, "LONGEST", dict.fromkeys((1, 2, 4, 8), 2048))
    monkeypatch.setattr(ranking.Order, "MOST", 512)
    bitsieve._runtime.cache.clear()
    yield
    bitsieve._runtime.cache.clear()
