"""Plants real bugs in copies of the source, and fails unless the tests catch each of them.

python -m tests.plant_bugs
"""

import shutil
import tempfile
from pathlib import Path

from .helpers import ROOT, run_python

KERNELS = Path("torch-ext/bitsieve/_triton")

# The file under KERNELS, the right code, the wrong code, and the tests that must notice.
BUGS = {
    "a dropped tail mask on a store": (
        "selection/small.py",
        "tl.where(keep, new, old), position < n)",
        "tl.where(keep, new, old))",
        "selection/test_masked_scatter.py",
    ),
    "a dropped tail mask on a load": (
        "selection/words.py",
        "position, position < n, MAGNITUDE",
        "position, position >= 0, MAGNITUDE",
        "test_properties.py",
    ),
    "a 32-bit offset": (
        "primitives/layout.py",
        "position.to(tl.int64) * layout[len(layout) - 1]",
        "position * layout[len(layout) - 1]",
        "selection/test_masked_select.py",
    ),
    "a launcher cache that ignores alignment": (
        "../_runtime/launch.py",
        "x.dtype, not address & 15",
        "x.dtype, True",
        "runtime/test_targets.py::test_the_launcher_agrees_with_triton_on_few_variants",
    ),
    "a launcher cache that ignores sizes": (
        "../_runtime/launch.py",
        "self.constants, verdicts_on(self.scalars)",
        "self.constants",
        "runtime/test_targets.py::test_the_launcher_agrees_with_triton_on_few_variants",
    ),
    "a call cache that ignores alignment": (
        "../_runtime/calls.py",
        "x.shape, x.data_ptr() & 15",
        "x.shape, 0",
        "runtime/test_targets.py::test_the_launcher_agrees_with_triton_on_few_variants",
    ),
    "a long run that loses the rows before its first chunk": (
        "indexing/sorted_runs.py",
        "is_chunk & (position - start >= chunk), position, start",
        "is_chunk, position, start",
        "indexing/test_index.py",
    ),
    "a sort that is not stable": (
        "moe/plan.py",
        "rank += tl.gather(earlier, expert % BINS, 0)",
        "rank = tl.gather(totals - earlier, expert % BINS, 0) - 1 - rank",
        "test_properties.py",
    ),
}


def check_places():
    """Fail at once, not minutes into the run, if the source or a test has moved."""
    for file, right, _, tests in BUGS.values():
        assert (ROOT / KERNELS / file).read_text().count(right) == 1, f"{file} lost {right!r}"
        path, _, function = tests.partition("::")
        assert f"def {function}" in (ROOT / "tests" / path).read_text(), f"{tests} is gone"


def is_caught(file, right, wrong, tests):
    with tempfile.TemporaryDirectory() as folder:
        copy = Path(folder) / "copy"
        shutil.copytree(ROOT, copy, ignore=shutil.ignore_patterns(".*", "build", "__pycache__"))
        path = copy / KERNELS / file
        path.write_text(path.read_text().replace(right, wrong))
        done = run_python(
            "-m", "pytest", "-qx", f"tests/{tests}", cwd=copy, env={"LOCAL_KERNELS": ""}
        )
    failures = [line for line in done.stdout.splitlines() if line.startswith("FAILED")]
    print("   ", *failures or ["MISSED"])
    return bool(failures)


if __name__ == "__main__":
    check_places()
    healthy = run_python("-m", "pytest", "-qx", *{f"tests/{bug[-1]}" for bug in BUGS.values()})
    assert healthy.returncode == 0, f"the tests fail with no bug planted:\n{healthy.stdout}"
    missed = []
    for name, bug in BUGS.items():
        print(name)
        if not is_caught(*bug):
            missed.append(name)
    assert not missed, f"the tests missed {missed}"
