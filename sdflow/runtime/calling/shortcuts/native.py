"""The extension module of `native.cpp`. It is built once, beside the first program."""

from __future__ import annotations

import importlib.machinery
import importlib.util
import sys
import sysconfig
from collections.abc import Callable
from pathlib import Path
from types import ModuleType
from typing import Any

import numpy as np

from sdflow.errors import SdflowError
from sdflow.runtime import table
from sdflow.runtime.build import toolchain
from sdflow.runtime.build.support import Background, source_and_flags
from sdflow.runtime.calling.shortcuts.values import READERS

_NAME = "sdflow_native"


def _load() -> ModuleType | str:
    """The module, or else why there is none."""
    headers = Path(sysconfig.get_path("include"))
    if not (headers / "Python.h").exists():
        return "Python's headers are not installed (`apt install python3-dev`)."
    if sysconfig.get_config_var("Py_GIL_DISABLED"):
        return "This Python has no GIL, which the extension relies on."
    source, flags = source_and_flags(Path(__file__).with_suffix(".cpp"), sys.version, sys.abiflags, np.__version__)
    try:
        path = str(toolchain.build(source, [*flags, "-nostdinc++", f"-I{headers}", f"-I{np.get_include()}"]))
        loader = importlib.machinery.ExtensionFileLoader(_NAME, path)
        loaded = importlib.util.module_from_spec(importlib.machinery.ModuleSpec(_NAME, loader, origin=path))
        loaded.connect(table.POOL, table.address_of_function(table.library().sdflow_run), READERS)
    except (SdflowError, ImportError, OSError) as error:
        return str(error).partition("\n")[0]
    return loaded


_build = Background(_load)


def start() -> None:
    """Begins to build or load the module, and what it calls, in the background."""
    table.library.start()
    _build.start()


def module() -> ModuleType | None:
    """The module, once its build has ended; None where it cannot be built, and every call is made in full."""
    return None if isinstance(built := _build(), str) else built


def problem() -> str:
    """Why there is no module, or nothing."""
    return built if isinstance(built := _build(), str) else ""


def in_pool(action: Callable[[], Any]) -> Any:
    """Calls it, with NumPy's new arrays from the pool if the module is there yet. Fresh pages take long to touch."""
    ready = _build.if_ready()
    return ready.in_pool(action) if isinstance(ready, ModuleType) else action()
