"""What this machine has of the things that the targets need."""

from __future__ import annotations

import importlib.util
import subprocess
import sys
from collections.abc import Callable
from dataclasses import dataclass
from importlib import metadata

from sdflow.errors import SdflowError
from sdflow.runtime.build import cache, nvrtc, toolchain
from sdflow.runtime.calling.shortcuts import native
from sdflow.runtime.cpu.host import host_device

_AFTER_TORCH = "import torch; from sdflow.runtime import doctor; print(doctor._nvrtc_in_use())"


@dataclass(frozen=True)
class Finding:
    """`detail` says what was found, or else what to do."""

    subject: str
    works: bool
    detail: str

    def __str__(self) -> str:
        return f"{'ok' if self.works else 'NO':<3} {self.subject:<13} {self.detail}"


def report() -> list[Finding]:
    """Tries each thing for real, so it may take a few seconds. It never raises."""
    return [_finding(subject, check) for subject, check in _CHECKS.items()]


def _finding(subject: str, check: Callable[[], str]) -> Finding:
    try:
        return Finding(subject, True, check())
    except (SdflowError, OSError, MemoryError) as error:
        return Finding(subject, False, " ".join(str(error).splitlines()[:2]))


def _processor() -> str:
    device = host_device()
    return f"{device.cpu_threads} threads, {8 * device.vector_bytes}-bit vectors"


def _compiler() -> str:
    toolchain.load('#include "runtime.h"')
    return toolchain.compiler().version()


def _openmp() -> str:
    if not toolchain.compiler().has_openmp():
        raise SdflowError("Programs run on one thread: install libomp, or use g++.")
    return "programs use all threads"


def _extension() -> str:
    if problem := native.problem():
        raise SdflowError(f"Calls cost some microseconds more: {problem}")
    return "through the native extension"


def _cache() -> str:
    cache.check_folder()
    return f"{cache.folder()}, {cache.size() >> 20} of {cache.limit() >> 20} MB"


def _nvrtc() -> str:
    """torch loads an NVRTC of its own, which then serves sdflow too."""
    found = [_nvrtc_in_use()]
    if "torch" not in sys.modules and importlib.util.find_spec("torch"):
        tried = subprocess.run([sys.executable, "-c", _AFTER_TORCH], capture_output=True, text=True)
        if tried.returncode:
            raise SdflowError("After `import torch`: " + tried.stderr.strip().rpartition("\n")[2])
        found.append(tried.stdout.strip().rpartition("\n")[2])
    return ", but after `import torch` ".join(dict.fromkeys(found))


def _nvrtc_in_use() -> str:
    nvrtc.compile_cuda('#include "kernel.h"\n', 80)
    return f"version {nvrtc.version()}"


def _gpu() -> str:
    from sdflow.runtime.gpu.driver import Gpu

    device = Gpu.current().device
    return f"{device.name}, sm_{''.join(map(str, device.compute_capability))}, {device.multiprocessors} multiprocessors"


def _vendor(name: str) -> str:
    from sdflow.runtime.gpu.routines.vendor import library_path

    return library_path(name)


def _extra(name: str, *distributions: str) -> Callable[[], str]:
    def versions() -> str:
        try:
            return ", ".join(f"{distribution} {metadata.version(distribution)}" for distribution in distributions)
        except metadata.PackageNotFoundError as error:
            raise SdflowError(f"{error.name} is not installed: pip install '.[{name}]' in sdflow's folder") from None

    return versions


_CHECKS: dict[str, Callable[[], str]] = {
    "processor": _processor,
    "C++ compiler": _compiler,
    "OpenMP": _openmp,
    "fast calls": _extension,
    "cache": _cache,
    "NVRTC": _nvrtc,
    "GPU": _gpu,
    "cuBLAS": lambda: _vendor("cuBLAS"),
    "cuFFT": lambda: _vendor("cuFFT"),
    "cuSOLVER": lambda: _vendor("cuSOLVER"),
    "editor": _extra("gui", "PySide6-Essentials", "Pygments"),
    "MPI": _extra("mpi", "mpi4py"),
}

NEEDS = {
    "cpu": ("C++ compiler",),
    "cuda": ("C++ compiler", "NVRTC", "GPU"),
    "emulator": ("C++ compiler",),
    "interpreter": (),
}
"""The subjects without which each target cannot run."""
