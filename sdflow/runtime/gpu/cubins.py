"""CUDA source compiled for a device, through the cache."""

from __future__ import annotations

import functools
import pickle
from pathlib import Path

from sdflow.ir import Device
from sdflow.runtime.build import cache, nvrtc, toolchain


def source_file(source: str) -> Path:
    """The file that a cubin's line information refers to, so that profilers can show it."""
    return cache.text_file(f"{cache.digest(source)}.cu", source)


def cubin_of(source: str, device: Device) -> nvrtc.Cubin:
    major, minor = device.compute_capability
    return _cubin(source, 10 * major + minor)


@functools.lru_cache(maxsize=64)
def _cubin(source: str, architecture: int) -> nvrtc.Cubin:
    name = f"{cache.digest(source, architecture, nvrtc.version(), toolchain.headers_digest(), cache.version())}.cubin"
    if stored := cache.read(name):
        cubin: nvrtc.Cubin = pickle.loads(stored)
    else:
        cubin = nvrtc.compile_cuda(source, architecture, str(source_file(source)))
        cache.write(name, pickle.dumps(cubin))
    return cubin
