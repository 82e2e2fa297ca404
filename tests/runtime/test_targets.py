import json

import pytest

from ..helpers import ROOT, run_python, slow


@pytest.mark.parametrize(
    "target",
    [
        "cuda 80 one",
        pytest.param("cuda 90 one", marks=pytest.mark.compiler),
        "cuda 100 one",
        "hip gfx942 one",
        *(slow(f"{target} all") for target in ("cuda 80", "cuda 90", "cuda 100", "hip gfx942")),
    ],
)
def test_every_kernel_compiles(target):
    done = run_python("-m", "tests.compile_kernels", *target.split(), interpret=False)
    assert done.returncode == 0, done.stderr
    assert done.stdout.startswith("compiled")


@pytest.mark.compiler
def test_the_launcher_agrees_with_triton_on_few_variants():
    done = run_python("-m", "tests.count_variants", interpret=False)
    assert done.returncode == 0, done.stderr
    for name, count in json.loads(done.stdout).items():
        functions = ", ".join(f"`{function}`" for function in name.split(", "))
        assert f"| {functions} | {count} |" in (ROOT / "docs" / "testing.md").read_text()
