"""The GPUs in use: each with its context, properties, memory pool and arrays."""

from __future__ import annotations

import contextlib
import dataclasses
import functools
import os
import threading
import weakref
from collections.abc import Callable, Iterator
from typing import Any

from sdflow.errors import MissingDependency, SdflowError
from sdflow.ir import Device
from sdflow.ir.dtypes import DType
from sdflow.runtime.build import nvrtc
from sdflow.runtime.cpu.host import host_device
from sdflow.runtime.gpu.bindings import checked, driver, pycuda
from sdflow.runtime.gpu.cubins import cubin_of
from sdflow.runtime.gpu.modules import LoadedModule
from sdflow.runtime.gpu.queue import Code
from sdflow.runtime.gpu.streams import CudaStream
from sdflow.runtime.mpi.launcher import local_rank

_PER_THREAD_STREAM = 2
_STREAMS_WITH_SCRATCH = 64

_lock = threading.RLock()
_gpus: dict[int, Gpu] = {}
_primary: dict[int, Gpu] = {}
_process = os.getpid()


@functools.cache
def _start() -> None:
    try:
        pycuda.init()
    except pycuda.Error as error:
        raise MissingDependency(f'No GPU can be used ({error}): check the driver, or use target="cpu".') from None
    driven, needed = checked(driver.cuDriverGetVersion()) // 1000, int(nvrtc.version().partition(".")[0])
    if driven < needed:
        raise MissingDependency(
            f"NVIDIA's driver is for CUDA {driven}, but NVRTC for CUDA {needed}: update the driver."
        )


def _refuse_after_fork() -> None:
    if os.getpid() != _process:
        raise SdflowError("CUDA cannot be used after a fork.", remedy='Start processes with the method "spawn".')


def device_of(address: int) -> int:
    """The ordinal of the GPU that memory is on. An empty array has no address, and counts as on the current one."""
    _start()
    if not address:
        return Gpu.current().ordinal
    return int(
        checked(driver.cuPointerGetAttribute(driver.CUpointer_attribute.CU_POINTER_ATTRIBUTE_DEVICE_ORDINAL, address))
    )


def release_memory() -> None:
    """Gives the scratch memory of every GPU in use back to the driver."""
    for gpu in list(_gpus.values()):
        gpu.release_memory()


class Gpu:
    """One context on one device."""

    def __init__(self, context: Any) -> None:
        self.context, self.handle = context, context.handle
        self._streams: dict[object, CudaStream] = {}
        self._modules: weakref.WeakKeyDictionary[Code, LoadedModule] = weakref.WeakKeyDictionary()
        with self.pushed():
            self.ordinal = int(checked(driver.cuCtxGetDevice()))
            self.pycuda_device = context.get_device()
            self.device = self._properties()
            self.pool = self._new_pool()

    @staticmethod
    def primary(ordinal: int) -> Gpu:
        """On the context that torch, CuPy and JAX use."""
        _refuse_after_fork()
        with _lock:
            if ordinal not in _primary:
                _start()
                _primary[ordinal] = Gpu._on(pycuda.Device(ordinal).retain_primary_context())
            return _primary[ordinal]

    @staticmethod
    def of_pycuda() -> Gpu | None:
        """On the context that the caller has made current through PyCUDA, if any."""
        context = pycuda.Context.get_current()
        return Gpu._on(context) if context else None

    @staticmethod
    def current() -> Gpu:
        """For host arrays: the device that this thread is working with, or else its MPI rank's, or the first."""
        _start()
        status, device = driver.cuCtxGetDevice()
        return Gpu.of_pycuda() or Gpu.primary(local_rank() % pycuda.Device.count() if status else int(device))

    @staticmethod
    def _on(context: Any) -> Gpu:
        with _lock:
            if context.handle not in _gpus:
                _gpus[context.handle] = Gpu(context)
            return _gpus[context.handle]

    @contextlib.contextmanager
    def pushed(self) -> Iterator[None]:
        """Makes the context current for the driver and for PyCUDA, whose stack must be empty when a thread ends."""
        _refuse_after_fork()
        self.context.push()
        try:
            yield
        except pycuda.MemoryError:
            raise MemoryError("The GPU is out of memory.") from None
        finally:
            pycuda.Context.pop()

    def stream(self, handle: int) -> CudaStream:
        key = (handle, threading.get_ident()) if handle == _PER_THREAD_STREAM else handle
        with _lock:
            if key not in self._streams:
                self._streams[key] = CudaStream(self, handle)
            return self._streams[key]

    def module(self, code: Code) -> LoadedModule:
        if code not in self._modules:
            self._modules[code] = LoadedModule(self, cubin_of(code.source, self.device).binary)
        return self._modules[code]

    def new_array(self, shape: tuple[int, ...], dtype: DType, order: str, stream: int) -> Any:
        """A PyCUDA array. Pooled memory is freed in the order of the default stream, so others get their own."""
        from pycuda.gpuarray import GPUArray

        with self.pushed():
            return GPUArray(shape, dtype, functools.partial(_ArrayMemory, self.stream(0), not stream), order=order)

    def release_memory(self) -> None:
        with self.pushed():
            for stream in list(self._streams.values()):
                stream.abandon_scratch()
            checked(driver.cuCtxSynchronize())
            if self.pool is not None:
                checked(driver.cuMemPoolTrimTo(self.pool, 0))

    def limit_scratch(self) -> None:
        """Streams end without notice, so the scratch of all is dropped when very many have some."""
        if sum(1 for stream in list(self._streams.values()) if stream.arena) >= _STREAMS_WITH_SCRATCH:
            self.release_memory()

    def attribute(self, name: str) -> int:
        attribute = getattr(driver.CUdevice_attribute, f"CU_DEVICE_ATTRIBUTE_{name}")
        return int(checked(driver.cuDeviceGetAttribute(attribute, self.ordinal)))

    def _properties(self) -> Device:
        return dataclasses.replace(
            host_device(),
            name=self.pycuda_device.name(),
            compute_capability=tuple(self.pycuda_device.compute_capability()),
            multiprocessors=self.attribute("MULTIPROCESSOR_COUNT"),
            threads_per_block=self.attribute("MAX_THREADS_PER_BLOCK"),
            threads_per_multiprocessor=self.attribute("MAX_THREADS_PER_MULTIPROCESSOR"),
            registers_per_multiprocessor=self.attribute("MAX_REGISTERS_PER_MULTIPROCESSOR"),
            shared_bytes_per_block=self.attribute("MAX_SHARED_MEMORY_PER_BLOCK_OPTIN"),
            shared_bytes_per_multiprocessor=self.attribute("MAX_SHARED_MEMORY_PER_MULTIPROCESSOR"),
            gpu_cache_bytes=self.attribute("L2_CACHE_SIZE"),
        )

    def _new_pool(self) -> Any:
        """Stream-ordered memory, of which an eighth of the device is kept for the next call."""
        if not self.attribute("MEMORY_POOLS_SUPPORTED"):
            return None
        properties = driver.CUmemPoolProps()
        properties.allocType = driver.CUmemAllocationType.CU_MEM_ALLOCATION_TYPE_PINNED
        properties.location.type = driver.CUmemLocationType.CU_MEM_LOCATION_TYPE_DEVICE
        properties.location.id = self.ordinal
        pool = checked(driver.cuMemPoolCreate(properties))
        threshold = driver.CUmemPool_attribute.CU_MEMPOOL_ATTR_RELEASE_THRESHOLD
        checked(
            driver.cuMemPoolSetAttribute(pool, threshold, driver.cuuint64_t(self.pycuda_device.total_memory() // 8))
        )
        return pool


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
