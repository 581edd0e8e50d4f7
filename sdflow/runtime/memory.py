"""Giving back the memory that is kept between calls."""

from __future__ import annotations

import ctypes
import os
import sys

from sdflow.runtime import table


def release_memory() -> None:
    """Frees the host and GPU memory that sdflow keeps for later calls. It waits for the GPUs in use."""
    if library := table.library.if_ready():
        library.sdflow_empty_pool(ctypes.c_void_p(table.POOL))
    if streams := sys.modules.get("sdflow.runtime.gpu.streams"):
        streams.release_memory()


def spare_bytes() -> int:
    """How much a program may plan to keep: half the free memory. It is a power of two, so that it seldom changes."""
    pages = max(
        os.sysconf("SC_AVPHYS_PAGES"), os.sysconf("SC_PHYS_PAGES") // 4
    )  # the file cache does not count as free
    return 1 << ((pages * os.sysconf("SC_PAGE_SIZE")).bit_length() - 2)
