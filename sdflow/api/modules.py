"""Importing a user's file by its path."""

from __future__ import annotations

import importlib.util
import sys
from pathlib import Path
from types import ModuleType


def import_file(path: Path) -> ModuleType:
    """Run a file as a module that can import its neighbours and its package. They are read again each time."""
    folder = root = path.absolute().parent
    while (root / "__init__.py").exists() and root.name.isidentifier():
        root = root.parent
    package = folder.relative_to(root).parts
    spec = importlib.util.spec_from_file_location(".".join([*package, f"sdflow_opened_{path.stem}"]), path)
    assert spec is not None and spec.loader is not None
    module = sys.modules[spec.name] = importlib.util.module_from_spec(spec)
    # The working folder serves packages without an __init__.py, as it does for `python -m`.
    own, usual_path, known = {folder, root, Path.cwd()}, list(sys.path), set(sys.modules)
    sys.path[:] = [str(root), *usual_path, str(folder), str(Path.cwd())]
    try:
        spec.loader.exec_module(module)
    finally:
        sys.path[:] = usual_path
        for name in set(sys.modules) - known:
            if not name.startswith("sdflow.") and _is_from(name, own):
                del sys.modules[name]
    return module


def _is_from(name: str, folders: set[Path]) -> bool:
    """Whether one of the folders holds the module under its dotted name."""
    places = (folder.joinpath(*name.split(".")) for folder in folders)
    return any(place.with_suffix(".py").exists() or (place / "__init__.py").exists() for place in places)
