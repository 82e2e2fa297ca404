import inspect
import re

import pytest

from benchmarks import figures, plots

from .helpers import ROOT, python_in
from .released.surface import public_names
from .scripts import output_of

MANUAL = sorted((ROOT / "docs").rglob("*.md"))
PAGES = [*(ROOT / f"{name}.md" for name in ("README", "CHANGELOG", "CONTRIBUTING")), *MANUAL]


@pytest.mark.parametrize("page", list(filter(python_in, PAGES)), ids=lambda page: page.name)
def test_python_blocks_run(page, tmp_path, pip_site):
    script = tmp_path / "blocks.py"  # Triton reads a kernel's source from its file
    script.write_text(python_in(page) + "print('the end')")
    assert output_of(script, site=pip_site).endswith("the end\n")


def test_every_public_name_has_a_docstring_that_names_each_argument(bitsieve):
    for name, value in public_names(bitsieve):
        if isinstance(value, (bool, int)):  # the settings of a layer
            continue
        assert inspect.getdoc(value), name
        if not callable(value) or name == "layers.Experts":  # `kernelize` never constructs it.
            continue
        text = inspect.getdoc(value) + (inspect.getdoc(value.__init__) if name == "Switch" else "")
        for argument in inspect.signature(value).parameters.keys() - {"self", "cls"}:
            assert re.search(rf"\b{argument}\b", text), (name, argument)


def test_every_function_has_a_worked_example(bitsieve):
    code = "".join(map(python_in, MANUAL))
    names = {*bitsieve.__all__, *bitsieve.moe.__all__} - {"moe", "layers", "reference", "Plan"}
    assert not [name for name in names if not re.search(rf"\.{name}\b", code)]


def anchors(page):
    headings = re.findall(r"^#+ (.*)", page.read_text(), re.MULTILINE)
    return {re.sub(r"[^\w -]", "", heading).replace(" ", "-").lower() for heading in headings}


@pytest.mark.parametrize("page", PAGES, ids=lambda page: str(page.relative_to(ROOT)))
def test_links_lead_somewhere(page):
    for path, anchor in re.findall(r"\]\((?!https:)(?=[^)])([^)#]*)#?([^)]*)", page.read_text()):
        target = page.parent / path if path else page
        assert target.exists() and (not anchor or anchor in anchors(target)), (path, anchor)


def test_the_tables_are_those_of_the_published_run(tmp_path):
    run = figures.load(figures.PUBLISHED)
    for path, text in figures.pages(run).items():
        assert path.read_text() == text, "run make figures"
    for draw in plots.ALL:
        draw(run, tmp_path / "plot.png")
        assert (tmp_path / "plot.png").stat().st_size > 10_000
