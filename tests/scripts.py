"""Runs the examples and the docs' code, each in a fork of one process that has made the imports."""

import contextlib
import io
import multiprocessing
import runpy
import sys
from concurrent.futures import ProcessPoolExecutor

from .helpers import ON_GPU, ROOT, run_python

_LOADED = multiprocessing.get_context("forkserver")
_LOADED.set_forkserver_preload(
    [
        __name__,
        "kernels",
        "torch._inductor.compile_fx",
        "torch_geometric",
        "transformers.models.auto.modeling_auto",
        "transformers.modeling_utils",
    ]
)


def output_of(script, *arguments, site=""):
    """Return what the script prints, or fail with its error. It can also import from `site`."""
    if ON_GPU:  # Those imports start CUDA, which a fork cannot use.
        done = run_python(script, *arguments, paths=[site])
        assert done.returncode == 0, done.stderr
        return done.stdout
    with ProcessPoolExecutor(1, _LOADED) as fork:
        return fork.submit(_run, [str(ROOT / script), *map(str, arguments)], str(site)).result()


def _run(command, site):
    from .interpreter import spare_every_launch

    spare_every_launch()
    sys.argv, sys.path = command, [site, *sys.path]
    with contextlib.redirect_stdout(io.StringIO()) as printed:
        runpy.run_path(command[0], run_name="__main__")
    return printed.getvalue()
