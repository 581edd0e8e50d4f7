"""Sharing the OpenMP runtime with the rest of the process."""

from __future__ import annotations

import contextlib
import ctypes
import functools
import importlib.util
import os
import sys
import threading
from pathlib import Path

_GNU = "libgomp.1.dylib" if sys.platform == "darwin" else "libgomp.so.1"
_PAUSE_HARD = 2
# GNU's threads spin 300,000 times before they sleep, which takes the cores from libraries and other processes for
# milliseconds. This many outlast the Python between two calls, and take a few times as long as waking the threads.
_SPINS = 10_000

_loading = threading.Lock()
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


def load(path: Path) -> ctypes.CDLL:
    """Loads generated code. The first that uses threads loads the runtime too, which reads its settings just then."""
    if runtime := for_apple_clang():  # code from Apple's compiler names no runtime, and takes the one that is loaded
        ctypes.CDLL(str(runtime), os.RTLD_GLOBAL)
    with _loading:
        settings = {} if gnu_runtime() else _settings()
        os.environ.update(settings)
        try:
            return ctypes.CDLL(str(path))
        finally:
            for name in settings:
                del os.environ[name]


def gnu_runtime() -> ctypes.CDLL | None:
    """If it is loaded."""
    try:
        return ctypes.CDLL(_GNU, os.RTLD_NOLOAD)
    except OSError:
        return None


def _settings() -> dict[str, str]:
    """Those that the user has left open."""
    settings = {} if "OMP_WAIT_POLICY" in os.environ else {"GOMP_SPINCOUNT": str(_SPINS)}
    if (quota := cpu_quota()) < cores():
        settings["OMP_NUM_THREADS"] = str(quota)
    return {name: value for name, value in settings.items() if name not in os.environ}


def cores() -> int:
    """Under $OMP_PROC_BIND, GNU OpenMP ties this thread to one core as it loads, and remembers how many there were."""
    if not hasattr(os, "sched_getaffinity"):
        return os.cpu_count() or 1
    runtime = gnu_runtime()
    return int(runtime.omp_get_num_procs()) if runtime else len(os.sched_getaffinity(0))


def cpu_quota() -> int:
    """How many cores' worth of time a container may use, rounded up. It may see many more."""
    with contextlib.suppress(OSError, ValueError):
        quota, period = map(int, Path("/sys/fs/cgroup/cpu.max").read_text().split())
        return -(-quota // period)
    return sys.maxsize


def note_user(library: ctypes.CDLL) -> None:
    """Remembers the runtime that a library links, if it is GNU's. LLVM's looks after itself at a fork."""
    if hasattr(library, "omp_pause_resource_all") and not hasattr(library, "__kmpc_fork_call"):
        _users.setdefault(ctypes.cast(library.omp_pause_resource_all, ctypes.c_void_p).value, library)


def _stop_threads() -> None:
    """A child would wait for ever for its parent's threads, even if another library started them."""
    if runtime := gnu_runtime():
        note_user(runtime)
    for library in list(_users.values()):
        library.omp_pause_resource_all(_PAUSE_HARD)


os.register_at_fork(before=_stop_threads)
os.register_at_fork(before=_loading.acquire, after_in_parent=_loading.release, after_in_child=_loading.release)
