"""What the Hub's builder checks, runs and publishes, as near as can be done without Nix."""

import importlib.metadata
import inspect
import re
import shutil

import jinja2
import pytest
from packaging.requirements import Requirement

from .helpers import DEVICE, ON_GPU, ROOT, run_python

PACKAGE = ROOT / "torch-ext" / "bitsieve"


def with_their_needs(names):
    found, waiting = {}, [*names]
    while waiting:
        if (name := waiting.pop()) not in found:
            found[name] = distribution = importlib.metadata.distribution(name)
            needs = map(Requirement, distribution.requires or ())
            waiting += (need.name for need in needs if not need.marker or need.marker.evaluate())
    return found


def site_with_only(names, site, without=()):
    """Link these packages and what they need into a folder, which then stands for a new machine."""
    site.mkdir()
    for name, distribution in with_their_needs(names).items():
        tops = {file.parts[0] for file in distribution.files} - {"..", "__pycache__"}
        for top in () if name in without else tops:
            if not (site / top).exists():
                (site / top).symlink_to(distribution.locate_file(top))
    return site


@pytest.mark.parametrize("has_triton", [True, False], ids=["kernels", "references"])
def test_the_hubs_runner_passes(tmp_path, has_triton):
    """Its tree has build.toml and the Python files of torch-ext/ and tests/, and no more."""
    tree = tmp_path / "source"
    for file in (*(ROOT / "tests").rglob("*.py"), *PACKAGE.rglob("*.py"), ROOT / "build.toml"):
        (copy := tree / file.relative_to(ROOT)).parent.mkdir(parents=True, exist_ok=True)
        shutil.copy(file, copy)
    assert run_python("scripts/build_variants.py", "--into", tmp_path).returncode == 0

    # Nix's torch brings NumPy, as the interpreter needs. pip's does not, and a GPU needs none.
    names = "torch", "kernels", "pytest", *(["numpy"] if has_triton and not ON_GPU else [])
    site = site_with_only(names, tmp_path / "site", without=() if has_triton else ("triton",))
    variant = tmp_path / "build" / f"torch-{DEVICE}"
    env = {"PYTHONPATH": f"{variant}:{site}", "LOCAL_KERNELS": f"bitsieve/bitsieve={tmp_path}"}
    env |= {} if has_triton else {"CUDA_VISIBLE_DEVICES": ""}
    command = "-S", "-m", "pytest", tree / "tests", "-m", "kernels_ci", "-p", "no:cacheprovider"
    done = run_python(*command, cwd=tmp_path, env=env, interpret=False)
    assert done.returncode == 0, done.stdout + done.stderr
    assert int(re.search(r"(\d+) passed", done.stdout)[1]) > 100


NEW_NAMESPACES = """
import kernels, torch
before = {*torch._C._dispatch_get_all_op_names()}
bitsieve = kernels.get_kernel("bitsieve/bitsieve", version=1)
new = {*torch._C._dispatch_get_all_op_names()} - before
print(*{name.partition("::")[0] + "::" for name in new})
print(bitsieve._ops.add_op_namespace_prefix(""))
"""


def test_every_operator_is_in_the_builds_own_namespace():
    """The builder checks this only of decorators, and so would not see an `Operator(...)`."""
    done = run_python("-c", NEW_NAMESPACES)
    assert done.returncode == 0, done.stderr
    registered, own = done.stdout.splitlines()
    assert registered == own


def test_the_card_lists_each_name_as_what_it_is(bitsieve):
    """The builder's `functions` are all of `__all__` but `layers`."""
    template = jinja2.Template((ROOT / "CARD.md").read_text(), trim_blocks=True)
    functions = [name for name in bitsieve.__all__ if name != "layers"]
    context = {"functions": functions, "layers": bitsieve.layers.__all__, "version": 1}
    card = template.render(repo_id="bitsieve/bitsieve", **context)
    listed = dict(re.findall(r"^\| (\w[\w ]*) \| (`.*) \|$", card, re.MULTILINE))
    kinds = {
        "Functions": inspect.isroutine,
        "Classes": inspect.isclass,
        "Modules": inspect.ismodule,
    }
    for kind, is_of_kind in kinds.items():
        names = {name for name in functions if is_of_kind(getattr(bitsieve, name))}
        assert {*re.findall(r"`(\w+)`", listed[kind])} == names, kind
    assert listed["Layers"] == "`layers.Experts`"


@pytest.mark.gpu
def test_the_hubs_short_benchmark_runs_on_a_local_build():
    (command,) = importlib.metadata.entry_points(group="console_scripts", name="kernels")
    start = f"from {command.module} import {command.attr}; {command.attr}()"
    arguments = "benchmark", ".", "--iterations=1", "--warmup=1"
    done = run_python("-c", start, *arguments, interpret=False)
    assert done.returncode == 0, done.stderr
    assert "masked_select" in done.stdout + done.stderr
