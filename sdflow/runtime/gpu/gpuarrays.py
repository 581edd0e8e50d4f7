"""New arrays of PyCUDA's."""

from __future__ import annotations

import contextlib
import functools
import weakref
from collections.abc import Callable
from typing import Any

from pycuda.gpuarray import GPUArray

from sdflow.errors import SdflowError
from sdflow.ir.dtypes import DType
from sdflow.runtime.gpu.bindings import checked, driver, pycuda
from sdflow.runtime.gpu.driver import Gpu
from sdflow.runtime.gpu.streams import CudaStream, stream_on


def new_array(gpu: Gpu, shape: tuple[int, ...], dtype: DType, order: str, stream: int) -> Any:
    """Pooled memory is freed in the order of the default stream, so other streams get their own."""
    with gpu.pushed():
        return GPUArray(shape, dtype, functools.partial(_ArrayMemory, stream_on(gpu, 0), not stream), order=order)


class _ArrayMemory(pycuda.PointerHolderBase):  # type: ignore[misc]
    """PyCUDA's own pool ends the process when an array is freed outside its context, and `mem_alloc` leaks then."""

    def __init__(self, stream: CudaStream, pooled: bool, size: int) -> None:
        super().__init__()
        with stream.active():
            self._address = stream.allocate(size) if pooled else int(checked(driver.cuMemAlloc(size)))
        free = stream.release if pooled else driver.cuMemFree
        weakref.finalize(self, self._release, stream, free, self._address).atexit = False

    def get_pointer(self) -> int:
        return self._address

    @staticmethod
    def _release(stream: CudaStream, free: Callable[[int], object], address: int) -> None:
        with contextlib.suppress(SdflowError, pycuda.Error), stream.active():
            free(address)
