import json

import pytest
import torch

from ..helpers import DEVICE, ROOT, randint, randn, run_python, slow

# Neither changes what compiles, nor the shared memory that it needs.
QUICKLY = {"DISABLE_PTXAS_OPT": "1", "TRITON_DISABLE_LINE_INFO": "1"}


@pytest.mark.parametrize(
    "targets",
    [
        pytest.param("one 90", marks=pytest.mark.compiler),
        "one 75 80 89",
        "one 100 120 gfx942",
        *(slow(f"all {arch}") for arch in (75, 80, 89, 90, 100, 120, "gfx942")),
    ],
)
def test_every_kernel_compiles_and_fits(targets):
    extent, *arches = targets.split()
    options = {"interpret": False, "env": QUICKLY if extent == "one" else {}}
    done = run_python("-m", "tests.compile_kernels", extent, *arches, **options)
    assert done.returncode == 0, done.stderr
    assert done.stdout.count("compiled") == len(arches)


@pytest.mark.compiler
def test_the_launcher_agrees_with_triton_on_few_variants():
    done = run_python("-m", "tests.count_variants", interpret=False)
    assert done.returncode == 0, done.stderr
    for name, count in json.loads(done.stdout).items():
        functions = ", ".join(f"`{function}`" for function in name.split(", "))
        assert f"| {functions} | {count} |" in (ROOT / "docs" / "testing.md").read_text()


@pytest.mark.gpu
def test_caches_are_those_that_the_gpu_reports(bitsieve):
    gpu, caches = torch.cuda.get_device_properties(0), bitsieve._runtime.devices.caches(randn(1))
    assert (caches.l2, caches.shared) == (gpu.L2_cache_size, gpu.shared_memory_per_block_optin)
    assert gpu.major != 9 or caches.l1 == 256 << 10


def test_paths_follow_the_caches(bitsieve, monkeypatch):
    devices, x, launches = bitsieve._runtime.devices, randn(64, 300), []
    usual = devices.caches(torch.empty(0, device=DEVICE))
    for caches in (usual, usual._replace(l1=1000, l2=1000)):
        monkeypatch.setattr(devices, "_caches_of", lambda _, caches=caches: caches)
        bitsieve._runtime.cache.clear()
        with bitsieve._runtime.launch.watching(lambda launch, *_: launches.append(launch)):
            bitsieve.index_select(x, 1, randint(0, 300, 300))
            bitsieve.gather(x, 0, randint(0, 64, 64, 300))
    bitsieve._runtime.cache.clear()
    planes, _, singly, _ = (launch.kernel.name for launch in launches)
    assert (planes, singly) == ("_gather_planes", "_gather_direct")
    assert [launch.arguments[-2] for launch in launches[1::2]] == [0, 16]  # the panel's lines
