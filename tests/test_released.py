"""What was written against the last release, or stored by it, still works.

The code of commit 7205041 wrote the data files in tests/released, on a CPU with torch 2.11:

    mkdir ../release && git archive 7205041 | tar -x -C ../release
    TRITON_INTERPRET=1 python -m tests.released.write ../release

record.json         its public names, signatures, operators' schemas and examples' flags
words.safetensors   a mask, and its words from `pack_bits`
demo.safetensors    from the demo's `--save`, with the model's outputs cut down first
NAME.pt2.gz         from `torch.export.save`, without stack traces, then gzipped
NAME.safetensors    inputs for that program, and the release's results

The code of commit bcfb04f wrote those in tests/released/bcfb04f, the last of these on an H100:

    TRITON_INTERPRET=1 python -m tests.released.write_bcfb04f ../release programs
    python -m tests.released.write_bcfb04f ../release cpu-program
    python -m tests.released.write_bcfb04f ../release cpu
    python -m tests.released.write_bcfb04f ../release cuda

objects_DEVICE.pt   from `torch.save`: selections, an `Index` and a plan, with their sources

The commit that added `Edges` wrote graphs_FORM.pt, which hold one and an `Index` from offsets:

    TRITON_INTERPRET=1 python -m tests.released.graphs kernels
    python -m tests.released.graphs reference

They stand for users' files: never write them again with newer code to make a test pass.
"""

import inspect
import json
from operator import attrgetter

import pytest
import torch
from safetensors.torch import load_file

from .helpers import DEVICE, ROOT, assert_same, run_python
from .released import graphs, programs, surface
from .released.objects import check_objects

FOLDER = ROOT / "tests" / "released"
RECORD = json.loads((FOLDER / "record.json").read_text())
LATEST = json.loads((FOLDER / "bcfb04f" / "record.json").read_text())
EITHER_RECORD = pytest.mark.parametrize("record", [RECORD, LATEST], ids=["7205041", "bcfb04f"])

# One worker imports the second copy of the package, and loads the programs.
pytestmark = [pytest.mark.framework, pytest.mark.xdist_group("released")]


@pytest.fixture(scope="session")
def pip_package(tmp_path_factory):
    return surface.import_as_pip_installs(ROOT, tmp_path_factory.mktemp("site"))


@pytest.fixture(scope="module")
def loaded(pip_package):
    return {name: programs.load(name) for name in programs.NAMES}


def assert_accepts(function, released):
    """Whatever call fitted the `released` signature binds to the same parameters and defaults."""
    old = inspect.signature(eval(f"lambda {released[1:-1]}: None")).parameters
    new = inspect.signature(function).parameters
    for position, (name, was) in enumerate(old.items()):
        assert name in new
        assert new[name].kind in (was.kind, was.POSITIONAL_OR_KEYWORD), name
        assert was.kind > was.POSITIONAL_OR_KEYWORD or [*new].index(name) == position, name
        assert was.default is was.empty or repr(new[name].default) == repr(was.default), name
    for added in (new[name] for name in new.keys() - old.keys()):
        is_variadic = added.kind in (added.VAR_POSITIONAL, added.VAR_KEYWORD)
        assert is_variadic or added.default is not added.empty, added.name


@EITHER_RECORD
def test_names_stay_public(bitsieve, record):
    assert record["names"].keys() <= dict(surface.public_names(bitsieve)).keys()


@pytest.mark.parametrize(
    ("name", "signature"),
    sorted({item for record in (RECORD, LATEST) for item in record["names"].items() if item[1]}),
)
def test_signatures_accept_the_same_calls(bitsieve, name, signature):
    assert_accepts(attrgetter(name)(bitsieve), signature)


def test_a_plan_unpacks_into_the_same_fields(impl):
    assert f"({', '.join(impl.moe.Plan._fields)})" == RECORD["names"]["moe.Plan"]


@EITHER_RECORD
def test_examples_keep_their_flags(record):
    for script, flags in record["flags"].items():
        assert {*flags} <= {*surface.flags(ROOT / script)}


def test_stored_words(impl):
    stored = load_file(FOLDER / "words.safetensors", device=DEVICE)
    mask, words = stored["mask"], stored["words"]
    assert_same(impl.unpack_bits(words, mask.shape[-1]), mask)
    assert_same(impl.pack_bits(mask), words)


def test_the_demo_loads_its_saved_file():
    saved = FOLDER / "demo.safetensors"
    done = run_python("examples/demo.py", "--load", saved, env={"HF_HUB_OFFLINE": "1"})
    assert done.returncode == 0, done.stderr
    assert {*RECORD["demo"]} <= {*done.stdout.splitlines()}


@EITHER_RECORD
def test_schemas_accept_the_same_calls(pip_package, record):
    for old in map(torch._C.parse_schema, record["schemas"]):
        new = torch._C._get_schema(old.name, "")
        assert new.is_backward_compatible_with(old), f"{old} became {new}"


def test_the_programs_name_every_released_operator(loaded):
    named = set().union(*map(surface.operators, loaded.values()))
    assert named == {schema.partition("(")[0] for schema in LATEST["schemas"]}


@pytest.mark.parametrize("name", programs.NAMES)
def test_exported_programs_give_the_stored_results(loaded, name):
    programs.check(loaded[name], name, DEVICE)


@pytest.mark.parametrize("saved_on", ["cpu", "cuda"])
def test_saved_objects_open_on_this_device(pip_package, saved_on):
    check_objects(pip_package, saved_on, DEVICE)


@pytest.mark.parametrize("form", graphs.FORMS)
def test_saved_graphs_open_on_this_device(pip_package, form):
    graphs.check(pip_package, form, DEVICE)


WITHOUT_KERNELS = """
import pathlib, sys
from tests.released import graphs, objects, programs, surface
package = surface.import_as_pip_installs(pathlib.Path.cwd(), pathlib.Path(sys.argv[1]))
for saved_on in ("cpu", "cuda"):
    objects.check_objects(package, saved_on, "cpu")
for form in graphs.FORMS:
    graphs.check(package, form, "cpu")
programs.check(programs.load(name := "bcfb04f/cpu_experts"), name, "cpu")
"""


def test_saved_files_open_on_a_cpu_outside_the_interpreter(tmp_path):
    done = run_python("-c", WITHOUT_KERNELS, tmp_path, interpret=False)
    assert done.returncode == 0, done.stderr
