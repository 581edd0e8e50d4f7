"""The two ways to the CUDA driver. Importing this fails, with advice, where the cuda extra is missing.

PyCUDA serves contexts and arrays. It can use no stream but its own, tells no kernel's handle, and has neither graphs
nor stream-ordered memory. Those go through NVIDIA's bindings, in the same context.
"""

from __future__ import annotations

import ctypes
import functools
from typing import Any

from sdflow.errors import MissingDependency, SdflowError
from sdflow.runtime.gpu.commands import DRIVER_FUNCTIONS

try:
    import pycuda.driver as pycuda
    from cuda.bindings import driver
except ImportError as error:
    _advice = "install NVIDIA's driver" if "libcuda" in str(error) else "pip install '.[cuda]' in sdflow's folder"
    raise MissingDependency(f"The cuda target is not available ({error}): {_advice}.") from None

__all__ = ["checked", "driver", "driver_error", "driver_functions", "pycuda"]


def checked(result: tuple[Any, ...]) -> Any:
    """The value of a call of the bindings."""
    if result[0]:
        raise driver_error(result[0])
    return result[-1]


def driver_error(status: Any) -> Exception:
    if status == driver.CUresult.CUDA_ERROR_OUT_OF_MEMORY:
        return MemoryError("The GPU is out of memory.")
    return SdflowError(f"The CUDA driver reports {status.name}: {driver.cuGetErrorString(status)[1].decode()}.")


@functools.cache
def driver_functions() -> ctypes.Array[ctypes.c_void_p]:
    """`sdflow::Driver`."""
    library = ctypes.CDLL("libcuda.so.1")
    addresses = [ctypes.cast(library[name], ctypes.c_void_p) for name in DRIVER_FUNCTIONS]
    return (ctypes.c_void_p * len(addresses))(*addresses)
