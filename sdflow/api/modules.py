"""Importing a user's file by its path."""

from __future__ import annotations

import importlib.util
import sys
from pathlib import Path
from types import ModuleType


def import_file(path: Path) -> ModuleType:
    """Run a file as a module that can import its neighbours. They are read again each time."""
    spec = importlib.util.spec_from_file_location(f"sdflow_opened_{path.stem}", path)
    assert spec is not None and spec.loader is not None
    module = sys.modules[spec.name] = importlib.util.module_from_spec(spec)
    folder, known = path.absolute().parent, set(sys.modules)
    sys.path.insert(0, str(folder))
    try:
        spec.loader.exec_module(module)
    finally:
        sys.path.remove(str(folder))
        for name in set(sys.modules) - known:
            top = name.partition(".")[0]
            if top != "sdflow" and ((folder / f"{top}.py").exists() or (folder / top / "__init__.py").exists()):
                del sys.modules[name]
    return module
