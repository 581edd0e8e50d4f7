"""The visual editor. Qt is imported only when a window opens."""

from __future__ import annotations

import importlib.util
import os
from typing import TYPE_CHECKING

from sdflow.errors import MissingDependency

if TYPE_CHECKING:
    from sdflow.ir import Graph

__all__ = ["edit", "main"]


def main(path: str | os.PathLike[str] | None = None) -> int:
    """Open the editor on a graph file, on `module.py` or `module.py:function`, or on its start screen."""
    _require_qt()
    from sdflow.gui.application import run

    run(None if path is None else os.fspath(path))
    return 0


def edit(graph: Graph | str | os.PathLike[str] | None = None) -> Graph:
    """Open the editor on a copy of a graph, or on a file, and return the graph that it shows when it is closed."""
    _require_qt()
    from sdflow.gui.application import run

    return run(os.fspath(graph) if isinstance(graph, os.PathLike) else graph)


def _require_qt() -> None:
    if not all(map(importlib.util.find_spec, ("PySide6", "pygments"))):
        raise MissingDependency(
            "The editor needs PySide6 and Pygments.", remedy="pip install '.[gui]' in sdflow's folder"
        )
    try:
        importlib.import_module("PySide6.QtWidgets")
    except ImportError as error:
        remedy = "On Debian: apt install libegl1 libgl1 libxkbcommon0 libdbus-1-3 libfontconfig1 libglib2.0-0."
        raise MissingDependency(f"Qt does not load: {error}", remedy=remedy) from None
