"""Sharing the OpenMP runtime with the rest of the process."""

from __future__ import annotations

import contextlib
import ctypes
import functools
import importlib.util
import os
import sys
from pathlib import Path

_GNU = "libgomp.1.dylib" if sys.platform == "darwin" else "libgomp.so.1"
_PAUSE_HARD = 2

_users: dict[int | None, ctypes.CDLL] = {}


@functools.cache
def for_apple_clang() -> Path | None:
    """LLVM's runtime, which macOS lacks. A second copy of it aborts the process, so PyTorch's own comes first."""
    if sys.platform != "darwin":
        return None
    torch = importlib.util.find_spec("torch")
    prefixes = [*((torch and torch.submodule_search_locations) or ()), sys.prefix, sys.base_prefix]
    folders = [f"{prefix}/lib" for prefix in (*prefixes, "/opt/homebrew/opt/libomp", "/usr/local/opt/libomp")]
    paths = (Path(folder, "libomp.dylib") for folder in (*folders, "/opt/local/lib/libomp"))
    return next((path for path in paths if path.exists()), None)


def provide() -> None:
    """Code from Apple's compiler names no runtime, and takes the one that is loaded."""
    if path := for_apple_clang():
        ctypes.CDLL(str(path), os.RTLD_GLOBAL)


def note_user(library: ctypes.CDLL) -> None:
    """Remembers the runtime that a library links, if it is GNU's. LLVM's looks after itself at a fork."""
    if hasattr(library, "omp_pause_resource_all") and not hasattr(library, "__kmpc_fork_call"):
        _users.setdefault(ctypes.cast(library.omp_pause_resource_all, ctypes.c_void_p).value, library)


def _stop_threads() -> None:
    """A child would wait for ever for its parent's threads, even if another library started them."""
    with contextlib.suppress(OSError):
        note_user(ctypes.CDLL(_GNU, os.RTLD_NOLOAD))
    for library in list(_users.values()):
        library.omp_pause_resource_all(_PAUSE_HARD)


os.register_at_fork(before=_stop_threads)
