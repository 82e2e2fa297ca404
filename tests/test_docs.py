import re

import pytest

from benchmarks import figures, plots

from .helpers import ROOT, run_python

PAGES = [ROOT / "README.md", ROOT / "CHANGELOG.md", *sorted((ROOT / "docs").rglob("*.md"))]


def python_in(page):
    return "\n".join(re.findall(r"```python\n(.*?)```", page.read_text(), re.DOTALL))


@pytest.mark.parametrize("page", list(filter(python_in, PAGES)), ids=lambda page: page.name)
def test_python_blocks_run(page, tmp_path):
    script = tmp_path / "blocks.py"  # Triton reads a kernel's source from its file
    script.write_text(python_in(page))
    done = run_python(script)
    assert done.returncode == 0, done.stderr


def test_every_function_has_a_worked_example(bitsieve):
    code = "".join(map(python_in, PAGES[1:]))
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
