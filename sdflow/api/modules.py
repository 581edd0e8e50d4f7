"""Importing a user's file by its path, and reporting what their code raises."""

from __future__ import annotations

import contextlib
import importlib.util
import sys
import traceback
from collections.abc import Iterator
from importlib.machinery import SourceFileLoader
from pathlib import Path
from types import CodeType, ModuleType

from sdflow.errors import Location, ProgramRaised, SdflowError
from sdflow.frontend.arrays.values import Failure


class _FromSource(SourceFileLoader):
    """Cached bytecode would hide an edit that keeps the file's size and comes within the same second."""

    def get_code(self, fullname: str) -> CodeType:
        return self.source_to_code(self.get_data(self.path), self.path)


def import_file(path: Path) -> ModuleType:
    """Run a file as a module that can import its neighbours and its package. They are read again each time."""
    folder = root = path.absolute().parent
    while (root / "__init__.py").exists() and root.name.isidentifier():
        root = root.parent
    package = folder.relative_to(root).parts
    name = ".".join([*package, f"sdflow_opened_{path.stem}"])
    spec = importlib.util.spec_from_file_location(name, path, loader=_FromSource(name, str(path)))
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


@contextlib.contextmanager
def users_errors(importing: bool = False) -> Iterator[None]:
    """An exception from the user's Python, with their last line in place of the traceback."""
    try:
        yield
    except SdflowError:
        raise
    except SyntaxError as error:
        place = Location(Path(error.filename or "").name, error.lineno or 0, text=error.text or "")
        raise ProgramRaised(f"SyntaxError: {error.msg}", place) from error
    except (Exception, SystemExit) as error:
        if isinstance(error.__context__, Failure):  # what NumPy would raise, found while tracing; it has its line
            raise ProgramRaised(f"{type(error).__name__}: {error}") from error
        ours = (str(Path(__file__).parents[1]), sys.prefix, sys.base_prefix, "<")
        frames = [frame for frame in traceback.extract_tb(error.__traceback__) if not frame.filename.startswith(ours)]
        if not (frames or importing):
            raise
        last = frames[-1] if frames else None
        location = last and Location(Path(last.filename).name, last.lineno or 0, text=last.line or "")
        raise ProgramRaised(f"{type(error).__name__}: {error}", location) from error
