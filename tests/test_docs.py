"""The manual's examples run: each page's ```python blocks in order, in one namespace, in an empty folder."""

import re
import sys
import types
from pathlib import Path

import pytest

ROOT = Path(__file__).parents[1]
PAGES = [ROOT / "README.md", *sorted(ROOT.glob("docs/*.md"))]
BLOCK = re.compile(r"^( *)```python\n(.*?)^\1```$", re.DOTALL | re.MULTILINE)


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
