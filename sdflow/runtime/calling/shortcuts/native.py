"""Shortcuts run by `native.cpp`. That extension module is built once, beside the first program."""

from __future__ import annotations

import ctypes
import importlib.machinery
import importlib.util
import math
import os
import struct
import sys
import sysconfig
from collections.abc import Callable, Sequence
from pathlib import Path
from types import ModuleType
from typing import Any

import numpy as np

from sdflow.errors import SdflowError
from sdflow.runtime.build import cache, toolchain
from sdflow.runtime.build.processes import in_background
from sdflow.runtime.calling.arrays import span
from sdflow.runtime.calling.shortcuts.shortcut import NEW, Shortcut, Slot
from sdflow.runtime.executables import OnHost
from sdflow.runtime.table import POOL, table_for

_NAME = "sdflow_native"


class _Build:
    """One attempt at the module. `problem` says why there is none."""

    def __init__(self) -> None:
        self.module: ModuleType | None = None
        self.problem = ""
        self.done = in_background(self._load)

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
    _builds[0].done.result()
    return _builds[0].module


def in_pool(action: Callable[[], Any]) -> Any:
    """Calls it, with NumPy's new arrays from the pool if the module is there yet. Fresh pages take long to touch."""
    ready = _builds[0].module if _builds else None
    return ready.in_pool(action) if ready else action()


def problem() -> str:
    """Why there is no module, or nothing."""
    return "" if module() else _builds[0].problem


def _library() -> Path:
    headers = Path(sysconfig.get_path("include"))
    if not (headers / "Python.h").exists():
        raise SdflowError("Python's headers are not installed (`apt install python3-dev`).")
    if sysconfig.get_config_var("Py_GIL_DISABLED"):
        raise SdflowError("This Python has no GIL, which the extension relies on.")
    here = Path(__file__).parent
    source, included = ((here / name).read_text(encoding="utf-8") for name in ("native.cpp", "launch.h"))
    build = cache.digest(sys.version, sys.abiflags, np.__version__, included)
    flags = ["-O1", "-nostdinc++", f"-I{here}", f"-I{headers}", f"-I{np.get_include()}", f"-DSDFLOW_BUILD={build}"]
    return toolchain.build(source, flags + (["-undefined", "dynamic_lookup"] if sys.platform == "darwin" else []))


def key(extension: ModuleType, shortcut: Shortcut, args: tuple[Any, ...], kwargs: dict[str, Any]) -> bytes | None:
    """The key of a call; None if the extension cannot run it."""
    values = (*args, *kwargs.values(), *shortcut.extras)
    arrays = [slot for slot in shortcut.slots if not slot.scalar]
    fits = (
        max(len(values), len(shortcut.slots)) <= extension.MOST_VALUES
        and len(shortcut.symbols) <= extension.MOST_SYMBOLS
        and all(type(values[slot.source]) is np.ndarray for slot in arrays if slot.source != NEW)
        and all(_fills_its_memory(slot) for slot in arrays if slot.source == NEW)
        and all(slot.dtype.names is None for slot in shortcut.slots if slot.scalar)
    )
    return extension.key(args, kwargs) if fits else None


def packed(shortcut: Shortcut, args: tuple[Any, ...], kwargs: dict[str, Any]) -> tuple[Any, ...]:
    """The fields in the order of `native.cpp`, then what must stay alive for its address to mean anything."""
    executable, slots = shortcut.executable, list(shortcut.slots)
    assert isinstance(executable, OnHost)
    only, number = shortcut.finish.only("array"), shortcut.finish.only("scalar")
    if number is not None and slots[number].source == NEW:
        only, slots[number] = number, slots[number]._replace(scalar=True)
    table = table_for(executable.server)
    return (
        ctypes.cast(executable.entry.function, ctypes.c_void_p).value,
        ctypes.addressof(table),
        _words(shortcut.symbols),
        shortcut.free,
        shortcut.pins,
        tuple(
            (source, dtype, _words(shape), _words(strides), *flags) for source, dtype, shape, strides, *flags in slots
        ),
        shortcut.extras,
        *shortcut.watched,
        executable.entry.fail,
        shortcut.finish if only is None else only,
        (table, *kwargs, *map(type, (*args, *kwargs.values()))),
    )


def launcher(
    launch: Sequence[int], arguments: bytes, pointers: Sequence[tuple[int, int, int]], fail: Callable[[int], object]
) -> Callable[[Sequence[int]], object] | None:
    """A function of the regions' addresses that launches a kernel; None if the extension cannot.

    `launch` is cuLaunchKernel's address, the function, the stream, blocks, threads and shared bytes.
    Each pointer is a word of the arguments, its region and its offset there.
    """
    extension = module()
    if not extension or len(arguments) > extension.MOST_ARGUMENT_BYTES:
        return None
    relocations = _words([number for pointer in pointers for number in pointer])
    bound: Callable[[Sequence[int]], object] = extension.launcher((_words(launch), arguments, relocations, fail))
    return bound


def context_test(get_current: int, context: int) -> Callable[[], bool] | None:
    """A function that tells whether a context is current, given cuCtxGetCurrent's address."""
    extension = module()
    return extension.context_test((_words([get_current, context]),)) if extension else None


def _fills_its_memory(slot: Slot) -> bool:
    """NumPy allocates for the shape, whatever the strides."""
    return span(slot.shape, slot.strides, slot.dtype.itemsize) == (0, math.prod(slot.shape) * slot.dtype.itemsize)


def _words(numbers: Sequence[int]) -> bytes:
    return struct.pack(f"{len(numbers)}q", *numbers)
