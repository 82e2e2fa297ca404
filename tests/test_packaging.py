import ast
import inspect
import subprocess
import sys

from .helpers import ROOT, run_python


def test_build_toml_passes_the_real_parser():
    from kernels._rust import Build

    assert Build.open(ROOT) is not None


def test_source_keeps_the_hubs_rules():
    package = ROOT / "torch-ext" / "bitsieve"
    assert not (package / "_ops.py").exists()
    for path in package.rglob("*.py"):
        allowed = {"torch", *sys.stdlib_module_names}
        if path.relative_to(package).parts[0] in ("_triton", "_runtime"):
            allowed.add("triton")
        for node in ast.walk(ast.parse(path.read_text(), feature_version=(3, 9))):
            if isinstance(node, ast.Import):
                assert {alias.name.split(".")[0] for alias in node.names} <= allowed, path
            elif isinstance(node, ast.ImportFrom) and node.level == 0:
                assert node.module.split(".")[0] in allowed, path


def test_each_function_has_a_twin_with_its_signature(bitsieve):
    for package, twins in ((bitsieve, bitsieve.reference), (bitsieve.moe, bitsieve.reference.moe)):
        assert {*package.__all__} - {"layers", "reference"} == {*twins.__all__}
        for name in {*twins.__all__} - {"moe"}:
            ours, twin = getattr(package, name), getattr(twins, name)
            assert inspect.signature(ours) == inspect.signature(twin), name


def test_wheel_runs_outside_the_checkout_beside_a_loaded_copy(tmp_path):
    # Builds the wheel from the source distribution, so that both are tested.
    build = [sys.executable, "-m", "build", "--no-isolation", "--outdir", tmp_path, ROOT]
    subprocess.run(build, check=True, capture_output=True)
    (wheel,) = tmp_path.glob("*.whl")
    site = tmp_path / "site"
    install = [sys.executable, "-m", "pip", "install", "--no-deps", "--no-index", "--target", site]
    subprocess.run([*install, wheel], check=True, capture_output=True)
    script = """
import bitsieve, kernels, torch
x = torch.arange(5000.0, device="cuda" if torch.cuda.is_available() else "cpu")
for copy in (bitsieve, kernels.get_kernel("bitsieve/bitsieve", version=1)):
    select = torch.compile(copy.masked_select, fullgraph=True, backend="aot_eager")
    print(select(x, x > 4997).tolist())
"""
    done = run_python("-c", script, cwd=site)
    assert done.stdout.splitlines() == ["[4998.0, 4999.0]"] * 2, done.stderr
