import pytest

from .helpers import run_python


@pytest.mark.parametrize("target", ["cuda 80", "cuda 90", "cuda 100", "hip gfx942"])
def test_every_kernel_compiles(target):
    done = run_python("-m", "tests.compile_kernels", *target.split(), interpret=False)
    assert done.returncode == 0, done.stderr
    assert done.stdout.startswith("compiled")
