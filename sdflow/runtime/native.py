"""Building `native.cpp`, the extension module behind repeated calls. It is built once, beside the first program."""

from __future__ import annotations

import importlib.machinery
import importlib.util
import os
import sys
import sysconfig
import threading
from pathlib import Path
from types import ModuleType

import numpy as np

from sdflow.errors import SdflowError
from sdflow.runtime import cache, toolchain
from sdflow.runtime.table import POOL

_NAME = "sdflow_native"


class _Build:
    """One attempt at the module. `problem` says why there is none."""

    def __init__(self) -> None:
        self.module: ModuleType | None = None
        self.problem = ""
        self.thread = threading.Thread(target=self._load, name="sdflow-native")
        self.thread.start()

    def _load(self) -> None:
        try:
            loader = importlib.machinery.ExtensionFileLoader(_NAME, str(_library()))
            module = importlib.util.module_from_spec(importlib.machinery.ModuleSpec(_NAME, loader, origin=loader.path))
            module.use_pool(POOL)
            self.module = module
        except (SdflowError, ImportError, OSError) as error:
            self.problem = str(error).partition("\n")[0]


_builds: list[_Build] = []
os.register_at_fork(after_in_child=lambda: _builds.clear() if _builds and not _builds[0].module else None)


def start() -> None:
    """Begins to build or load the module in the background."""
    if not _builds:
        _builds.append(_Build())


def module() -> ModuleType | None:
    """The module, once its build has ended; None where it cannot be built, and calls go through ctypes."""
    start()
    _builds[0].thread.join()
    return _builds[0].module


def problem() -> str:
    """Why there is no module, or nothing."""
    return "" if module() else _builds[0].problem


def _library() -> Path:
    headers = Path(sysconfig.get_path("include"))
    if not (headers / "Python.h").exists():
        raise SdflowError("Python's headers are not installed (`apt install python3-dev`).")
    if sysconfig.get_config_var("Py_GIL_DISABLED"):
        raise SdflowError("This Python has no GIL, which the extension relies on.")
    source = Path(__file__).with_suffix(".cpp").read_text(encoding="utf-8")
    build = cache.digest(sys.version, sys.abiflags, np.__version__)
    flags = ["-O1", "-nostdinc++", f"-I{headers}", f"-I{np.get_include()}", f"-DSDFLOW_BUILD={build}"]
    return toolchain.build(source, flags + (["-undefined", "dynamic_lookup"] if sys.platform == "darwin" else []))
