import ast
import importlib.metadata
import inspect
import subprocess
import sys

import pytest

from . import plant_bugs
from .calls import CALLS
from .helpers import ROOT, python_in, run_python

PACKAGE = ROOT / "torch-ext" / "bitsieve"


def imports(folder=""):
    """Yield (file, dotted name) for each import. The package's own names begin with a dot."""
    for path in (PACKAGE / folder).rglob("*.py"):
        file = path.relative_to(PACKAGE)
        for node in ast.walk(ast.parse(path.read_text(), feature_version=(3, 9))):
            if not isinstance(node, (ast.Import, ast.ImportFrom)):
                continue
            level, module = getattr(node, "level", 0), getattr(node, "module", None)
            start = [*(["", *file.parts[:-level]] if level else []), *([module] if module else [])]
            yield from ((file.as_posix(), ".".join([*start, alias.name])) for alias in node.names)


def test_build_toml_passes_the_real_parser():
    from kernels._rust import Build

    assert Build.open(ROOT) is not None


def test_loading_a_local_build_writes_nothing_into_it(tmp_path):
    """Another process may be hashing it, and fails on a temporary file that vanishes."""
    assert run_python(ROOT / "scripts" / "build_variants.py", "--into", tmp_path).returncode == 0
    before = {path: path.stat().st_mtime_ns for path in tmp_path.rglob("*")}
    env = {"LOCAL_KERNELS": f"bitsieve/bitsieve={tmp_path}", "PYTHONDONTWRITEBYTECODE": ""}
    load = "import kernels; kernels.get_kernel('bitsieve/bitsieve', version=1)"
    done = run_python("-c", load, env=env)
    assert done.returncode == 0, done.stderr
    assert {path: path.stat().st_mtime_ns for path in tmp_path.rglob("*")} == before


def test_source_keeps_the_hubs_rules():
    assert not (PACKAGE / "_ops.py").exists()
    for file, name in imports():
        assert name.split(".")[0] in {"", "torch", "triton", *sys.stdlib_module_names}, file


def test_each_planted_bug_still_has_its_place():
    plant_bugs.check_places()


def test_only_kernels_and_launch_code_import_triton():
    files = {file for file, name in imports() if name.split(".")[0] == "triton"}
    others = {file for file in files if not file.startswith("_triton/")}
    assert others == {"_internals.py", "_runtime/devices.py", "_runtime/launch.py"}


@pytest.mark.parametrize(
    ("folder", "allowed"),
    [
        ("_symbolic", set()),
        ("_checks", {"_formats", "_symbolic"}),
        ("reference", {"_checks", "_formats", "_transformers", "_views"}),
    ],
)
def test_references_import_no_kernels(folder, allowed):
    modules = {folder, "_internals", *allowed}
    for file, name in imports(folder):
        assert not name.startswith(".") or name.split(".")[1] in modules, (file, name)


def test_each_function_has_a_twin_with_its_signature(bitsieve):
    for package, twins in ((bitsieve, bitsieve.reference), (bitsieve.moe, bitsieve.reference.moe)):
        without_twins = {"Switch", "accelerate", "backend", "use_in"}
        without_twins |= {"layers", "reference", "torch_scatter"}
        assert {*package.__all__} - without_twins == {*twins.__all__}
        for name in {*twins.__all__} - {"moe"}:
            ours, twin = getattr(package, name), getattr(twins, name)
            assert inspect.signature(ours) == inspect.signature(twin), name


@pytest.fixture(scope="module")
def site(tmp_path_factory):
    """A folder with the wheel installed in it."""
    dist, site = tmp_path_factory.mktemp("dist"), tmp_path_factory.mktemp("site")
    # Builds the wheel from the source distribution, so that both are tested.
    build = [sys.executable, "-m", "build", "--no-isolation", "--outdir", dist, ROOT]
    subprocess.run(build, check=True, capture_output=True)
    (wheel,) = dist.glob("*.whl")
    install = [sys.executable, "-m", "pip", "install", "--no-deps", "--no-index", "--target", site]
    subprocess.run([*install, wheel], check=True, capture_output=True)
    return site


@pytest.mark.xdist_group("wheel")
def test_wheel_runs_outside_the_checkout_beside_a_loaded_copy(site):
    script = """
import bitsieve, kernels, torch
x = torch.arange(5000.0, device="cuda" if torch.cuda.is_available() else "cpu")
for copy in (bitsieve, kernels.get_kernel("bitsieve/bitsieve", version=1)):
    select = torch.compile(copy.masked_select, fullgraph=True, backend="aot_eager")
    print(select(x, x > 4997).tolist())
"""
    done = run_python("-c", script, cwd=site)
    assert done.stdout.splitlines() == ["[4998.0, 4999.0]"] * 2, done.stderr


@pytest.mark.xdist_group("wheel")
def test_wheel_runs_the_readme(site):
    done = run_python("-c", python_in(ROOT / "README.md"), cwd=site, interpret=False)
    assert done.returncode == 0, done.stderr


@pytest.mark.xdist_group("wheel")
def test_wheel_has_the_packages_version_and_types(bitsieve, site):
    (wheel,) = importlib.metadata.distributions(path=[str(site)])
    assert wheel.version == bitsieve.__version__
    assert f"\nversion = {wheel.version.split('.')[0]}\n" in (ROOT / "build.toml").read_text()
    assert (site / "bitsieve" / "py.typed").exists()


@pytest.mark.xdist_group("wheel")
def test_wheel_needs_triton_only_as_an_extra(site):
    (wheel,) = importlib.metadata.distributions(path=[str(site)])
    assert [need for need in wheel.requires if "extra ==" not in need] == ["torch>=2.11"]
    assert "triton" in wheel.metadata.get_all("Provides-Extra")


WITHOUT_TRITON = """
import sys
sys.modules["triton"] = None  # every import of it now fails

import bitsieve, pytest, torch
from tests.calls import CALLS, operands
from torch.testing import assert_close

x = torch.randn(5, 8, requires_grad=True)
mask, index = x > 0, x.topk(2).indices
assert_close(bitsieve.masked_select(x, mask), x[mask])
assert_close(bitsieve.nonzero(mask), mask.nonzero())
assert_close(bitsieve.Selection(mask[:, 0]).take(x), x[mask[:, 0]])

ours, torchs = bitsieve.gather(x, 1, index), x.gather(1, index)
assert_close(ours, torchs)
assert_close(*(torch.autograd.grad(y.square().sum(), x) for y in (ours, torchs)))

words = bitsieve.pack_bits(torch.tensor([[False, True, True]]))
values, kept = bitsieve.compaction(torch.tensor([[5.0, 6, 7]]), torch.tensor([[2, 0, 1]]), words)
assert (values.tolist(), kept.tolist()) == ([[5, 7, -1]], [[2, 1, -1]])

weights, ids = bitsieve.moe.route(x, 2)
assert_close(ids.long(), index)
plan = bitsieve.moe.plan(ids, 8)
assert_close(bitsieve.moe.combine(bitsieve.moe.dispatch(x, plan), plan, weights), x)
eyes = torch.eye(8).repeat(8, 1, 1)
flags = {"has_gate": False, "has_bias": False, "is_transposed": False}
experts = torch.nn.Module()
vars(experts).update(flags, up_proj=eyes, down_proj=eyes, act_fn=torch.relu)
assert_close(bitsieve.moe.experts_forward(experts, x, ids, weights), x.relu())

# Fake tensors never reach a launcher, so with no GPU, CPU tensors are sent the kernels' way.
bitsieve._runtime.devices.INTERPRETED = not torch.cuda.is_available()
for name, call in CALLS.items():
    for rows in (9, 5000):
        with pytest.raises(ImportError, match="GPU tensors need Triton.*pip install triton"):
            call(bitsieve, *operands(rows))
    print(name)
"""


@pytest.mark.xdist_group("wheel")
def test_without_triton_references_run_and_gpu_tensors_ask_for_it(site):
    done = run_python("-c", WITHOUT_TRITON, cwd=site, env={"PYTHONPATH": str(ROOT)})
    assert done.returncode == 0, done.stderr
    assert done.stdout.splitlines() == [*CALLS]
