"""The manual's links hold, and each page's ```python blocks run: in order, in one namespace, in an empty folder."""

import re
import sys
import types
from pathlib import Path

import pytest

ROOT = Path(__file__).parents[1]
PAGES = [ROOT / "README.md", *sorted(ROOT.glob("docs/*.md"))]
BLOCK = re.compile(r"^( *)```python\n(.*?)^\1```$", re.DOTALL | re.MULTILINE)
FENCED = re.compile(r"^ *```.*?^ *```$", re.DOTALL | re.MULTILINE)
HEADING = re.compile(r"^#+ (.*)$", re.MULTILINE)
CODE = re.compile(r"`[^`]*`")
LINK = re.compile(r"\]\(([^)]*)\)")
SOURCE_PATH = re.compile(r"`((?:sdflow|gui|transformations|samples|benchmarks|tests)/[\w./]*)`")
RUN_MODULE = re.compile(r"python -m ((?:sdflow|samples|benchmarks|tests|docs)\.[\w.]+)")


def script_of(page):
    """The page with all but its Python blanked, so that tracebacks give the page's own line numbers."""
    text = page.read_text(encoding="utf-8")
    lines = [""] * (text.count("\n") + 1)
    for block in BLOCK.finditer(text):
        first = text.count("\n", 0, block.start(2))
        for number, line in enumerate(block[2].splitlines(), first):
            lines[number] = line.removeprefix(block[1])
    return "\n".join(lines)


@pytest.mark.parametrize("page", [page for page in PAGES if script_of(page).strip()], ids=lambda page: page.name)
def test_examples_run(page, tmp_path, monkeypatch):
    script, folder = tmp_path / f"{page.stem}.py", tmp_path / "empty"
    script.write_text(script_of(page), encoding="utf-8")  # programs are traced from their source
    folder.mkdir()
    monkeypatch.chdir(folder)
    module = types.ModuleType("manual")
    module.__file__ = str(script)
    monkeypatch.setitem(sys.modules, module.__name__, module)
    exec(compile(script.read_bytes(), str(script), "exec"), vars(module))  # noqa: S102


def prose_of(page):
    return FENCED.sub("", page.read_text(encoding="utf-8"))


def anchors_of(page):
    """The names that GitHub gives the headings."""
    return {re.sub(r"[^\w -]", "", heading.lower()).replace(" ", "-") for heading in HEADING.findall(prose_of(page))}


def is_broken(link, page):
    path, _, anchor = link.partition("#")
    target = page.parent / path if path else page
    return not target.exists() or bool(anchor and anchor not in anchors_of(target))


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_links_lead_somewhere(page):
    links = LINK.findall(CODE.sub("", prose_of(page)))
    assert [link for link in links if "://" not in link and is_broken(link, page)] == []


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_the_source_files_that_are_named_exist(page):
    paths = SOURCE_PATH.findall(prose_of(page))
    modules = [module.replace(".", "/") for module in RUN_MODULE.findall(page.read_text(encoding="utf-8"))]
    paths += [module + ("/__main__.py" if (ROOT / module).is_dir() else ".py") for module in modules]
    assert [path for path in paths if not (ROOT / path).exists()] == []


def test_the_readme_leads_to_every_page():
    linked = {ROOT / link.partition("#")[0] for link in LINK.findall(prose_of(PAGES[0]))}
    assert set(PAGES[1:]) <= linked
