"""How much memory there is to plan with, and giving back what is kept between calls."""

from __future__ import annotations

import contextlib
import ctypes
import os
import sys
from collections.abc import Callable, Iterator
from contextvars import ContextVar
from typing import TYPE_CHECKING

from sdflow.errors import MissingDependency
from sdflow.runtime import table

if TYPE_CHECKING:
    from sdflow.runtime.gpu.driver import Gpu

_planned_gpu: ContextVar[Callable[[], Gpu] | None] = ContextVar("planned_gpu", default=None)


def release_memory() -> None:
    """Frees the host and GPU memory that sdflow keeps for later calls. It waits for the GPUs in use."""
    if library := table.library.if_ready():
        library.sdflow_empty_pool(ctypes.c_void_p(table.POOL))
    if streams := sys.modules.get("sdflow.runtime.gpu.streams"):
        streams.release_memory()


@contextlib.contextmanager
def planning_for(gpu: Callable[[], Gpu] | None) -> Iterator[None]:
    """Say whose memory `spare_bytes` means. The GPU is only asked for if it matters."""
    token = _planned_gpu.set(gpu)
    try:
        yield
    finally:
        _planned_gpu.reset(token)


def spare_bytes() -> int:
    """How much a program may plan to keep: half the free memory. It is a power of two, so that it seldom changes."""
    free = _free_on_host()
    if gpu := _planned_gpu.get():
        with contextlib.suppress(MissingDependency):  # its source can be read without a GPU
            free = gpu().free_bytes()
    return 1 << max(free.bit_length() - 2, 0)


def _free_on_host() -> int:
    """The file cache does not count as free, though it is given up on demand."""
    return max(os.sysconf("SC_AVPHYS_PAGES"), os.sysconf("SC_PHYS_PAGES") // 4) * os.sysconf("SC_PAGE_SIZE")
