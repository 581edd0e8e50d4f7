"""Giving back the memory that is kept between calls."""

from __future__ import annotations

import ctypes
import sys

from sdflow.runtime.build import toolchain
from sdflow.runtime.table import POOL

# Other threads may be using the pool, so it is emptied by the same atomic operations.
_EMPTY_POOL = """#include "runtime.h"
SDFLOW_EXPORT void empty_pool(sdflow_pool* pool) {
    for (void*& slot : pool->blocks) sdflow::heap::release(nullptr, sdflow::heap::take(pool, slot));
}
"""


def release_memory() -> None:
    """Frees the host and GPU memory that sdflow keeps for later calls. It waits for the GPUs in use."""
    toolchain.load(_EMPTY_POOL).empty_pool(ctypes.c_void_p(POOL))
    if driver := sys.modules.get("sdflow.runtime.gpu.driver"):
        driver.release_memory()
