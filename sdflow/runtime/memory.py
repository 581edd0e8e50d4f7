"""Giving back the memory that is kept between calls."""

from __future__ import annotations

import ctypes
import sys

from sdflow.runtime import table


def release_memory() -> None:
    """Frees the host and GPU memory that sdflow keeps for later calls. It waits for the GPUs in use."""
    if library := table.library.if_ready():
        library.sdflow_empty_pool(ctypes.c_void_p(table.POOL))
    if streams := sys.modules.get("sdflow.runtime.gpu.streams"):
        streams.release_memory()
