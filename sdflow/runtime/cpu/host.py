"""The properties of this machine's processor, for plans."""

from __future__ import annotations

import contextlib
import functools
import os
from pathlib import Path

from sdflow.errors import SdflowError
from sdflow.ir import Device
from sdflow.runtime.build.toolchain import processor
from sdflow.runtime.cpu.openmp import cores, cpu_quota

_VECTOR_BYTES = {"avx512bw": 64, "avx2": 32}
_WIDTHS = ("16", "32", "64")


def host_device() -> Device:
    """This processor, beside the default GPU. $SDFLOW_VECTOR_BYTES forces a vector width."""
    return _device(os.environ.get("OMP_NUM_THREADS", ""), os.environ.get("SDFLOW_VECTOR_BYTES", ""))


@functools.cache
def _device(threads: str, width: str) -> Device:
    if width and width not in _WIDTHS:
        raise SdflowError(f"SDFLOW_VECTOR_BYTES is {width!r}.", remedy=f"Set it to one of {', '.join(_WIDTHS)}.")
    features = processor().split()
    outermost = threads.partition(",")[0].strip()
    caches = _data_caches()
    return Device(
        cpu_threads=(int(outermost) if outermost.isdecimal() else 0) or min(cores(), cpu_quota()),
        vector_bytes=int(width or next((size for name, size in _VECTOR_BYTES.items() if name in features), 16)),
        cpu_l1_bytes=caches.get(1, Device.cpu_l1_bytes),
        cpu_l2_bytes=caches.get(2, Device.cpu_l2_bytes),
    )


def _data_caches() -> dict[int, int]:
    """Bytes by level, where Linux tells them."""
    sizes = {}
    for folder in sorted(Path("/sys/devices/system/cpu/cpu0/cache").glob("index*")):
        with contextlib.suppress(OSError, ValueError):
            kind, level, size = ((folder / name).read_text().strip() for name in ("type", "level", "size"))
            if kind != "Instruction":
                sizes[int(level)] = int(size.removesuffix("K")) << 10
    return sizes
