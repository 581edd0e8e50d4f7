"""The two ways to the CUDA driver. Importing this fails, with advice, where the cuda extra is missing.

PyCUDA serves contexts, modules, launches and arrays. It can use no stream but its own, and has neither graphs nor
stream-ordered memory. Those go through NVIDIA's bindings, in the same context.
"""

from __future__ import annotations

import ctypes
import functools
from typing import Any

from sdflow.errors import MissingDependency, SdflowError

try:
    import pycuda.driver as pycuda
    from cuda.bindings import driver
except ImportError as error:
    _advice = "install NVIDIA's driver" if "libcuda" in str(error) else "pip install 'sdflow[cuda]'"
    raise MissingDependency(f"The cuda target is not available ({error}): {_advice}.") from None

__all__ = ["checked", "driver", "function_address", "pycuda"]


def checked(result: tuple[Any, ...]) -> Any:
    """The value of a call of the bindings."""
    status = result[0]
    if not status:
        return result[-1]
    if status == driver.CUresult.CUDA_ERROR_OUT_OF_MEMORY:
        raise MemoryError("The GPU is out of memory.")
    raise SdflowError(f"The CUDA driver reports {status.name}: {driver.cuGetErrorString(status)[1].decode()}.")


@functools.cache
def function_address(function: str) -> int:
    return int(ctypes.cast(ctypes.CDLL("libcuda.so.1")[function], ctypes.c_void_p).value or 0)
