"""`python -m bitsieve`, on a machine that works and on ones that do not."""

import importlib
import runpy

import pytest
import torch

from .helpers import ON_GPU, RUNS_KERNELS, run_python

FAMILIES = 8


def report(site, prelude="", **options):
    script = f"{prelude}\nimport runpy; runpy.run_module('bitsieve', run_name='__main__')"
    return run_python(*(("-c", script) if prelude else ("-m", "bitsieve")), cwd=site, **options)


@pytest.mark.framework
def test_it_names_the_versions_and_checks_each_family(bitsieve, pip_site):
    import triton

    done = report(pip_site)
    assert done.returncode == 0, done.stdout + done.stderr
    lines = {" ".join(line.split()) for line in done.stdout.splitlines()}
    for name, package in {"bitsieve": bitsieve, "torch": torch, "Triton": triton}.items():
        assert f"{name} {package.__version__}" in lines
    assert (torch.cuda.get_device_name() if ON_GPU else "none") in done.stdout
    assert f"fast launch {'on' if ON_GPU else 'off, in the interpreter'}" in lines
    assert done.stdout.count("matches its reference") == FAMILIES


@pytest.mark.kernels_ci
def test_a_build_from_the_hub_reports_as_its_card_says(bitsieve, capsys):
    with pytest.raises(SystemExit, match="0"):
        runpy.run_module(bitsieve.__name__, run_name="__main__")
    checked = FAMILIES if RUNS_KERNELS else 0
    assert capsys.readouterr().out.count("matches its reference") == checked


def test_a_wrong_result_fails_and_the_other_families_still_run(bitsieve, monkeypatch, capsys):
    gather = bitsieve.gather
    monkeypatch.setattr(bitsieve, "gather", lambda *arguments: gather(*arguments) + 1)
    assert not importlib.import_module("._report", bitsieve.__name__).report()
    printed = capsys.readouterr().out
    (failure,) = (line for line in printed.splitlines() if "FAILED" in line)
    assert failure.startswith("gather ")
    assert printed.count("matches its reference") == FAMILIES - 1


def test_with_no_gpu_it_claims_no_check(pip_site):
    done = report(pip_site, interpret=False, env={"CUDA_VISIBLE_DEVICES": ""})
    assert done.returncode == 0, done.stderr
    assert "no kernel can be checked" in done.stdout and "matches" not in done.stdout


def test_with_no_triton_it_says_how_to_install_it(pip_site):
    done = report(pip_site, "import sys; sys.modules['triton'] = None")
    assert (done.returncode, done.stderr) == (int(ON_GPU), "")
    assert "pip install triton" in done.stdout and "matches" not in done.stdout


@pytest.mark.gpu
def test_with_no_compiler_it_says_so_once(pip_site, tmp_path, monkeypatch):
    monkeypatch.delenv("CC", raising=False)
    done = report(pip_site, env={"PATH": "", "TRITON_CACHE_DIR": str(tmp_path)})
    assert done.returncode == 1 and "Traceback" not in done.stderr
    assert done.stdout.count("It needs a C compiler") == 1
