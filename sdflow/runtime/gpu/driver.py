"""The GPUs in use: each with its context, properties, memory pool and loaded kernels."""

from __future__ import annotations

import contextlib
import dataclasses
import functools
import os
import threading
import weakref
from collections.abc import Iterator
from typing import Any

from sdflow.codegen.abi import Kernel
from sdflow.errors import MissingDependency, SdflowError
from sdflow.ir import Device
from sdflow.runtime.build import nvrtc
from sdflow.runtime.cpu.host import host_device
from sdflow.runtime.gpu.bindings import checked, driver, pycuda
from sdflow.runtime.gpu.cubins import cubin_of
from sdflow.runtime.gpu.queue import Code
from sdflow.runtime.mpi.launcher import local_rank

_PORTABLE_CLUSTER = 8
_NO_CONTEXT_SWITCH = contextlib.nullcontext()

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
            f"NVIDIA's driver is for CUDA {driven}, but NVRTC for CUDA {needed}: update it, or use the cuda12 extra."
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


class Gpu:
    """One context on one device."""

    def __init__(self, context: Any) -> None:
        self.context, self.handle = context, context.handle
        self._functions: weakref.WeakKeyDictionary[Code, list[int]] = weakref.WeakKeyDictionary()
        with self.pushed():
            self.ordinal = int(checked(driver.cuCtxGetDevice()))
            self.pycuda_device = context.get_device()
            self.device = self._properties()
            self.pool = self._new_pool()
            self.side_stream = checked(driver.cuStreamCreate(driver.CUstream_flags.CU_STREAM_NON_BLOCKING))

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

    def free_bytes(self) -> int:
        """Pools hold memory that they give up on demand, so at least a quarter counts as free."""
        with self.pushed():
            free, whole = pycuda.mem_get_info()
        return int(max(free, whole // 4))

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

    def active(self) -> contextlib.AbstractContextManager[object]:
        """Makes the context current for the driver, unless it is."""
        return _NO_CONTEXT_SWITCH if int(driver.cuCtxGetCurrent()[1] or 0) == self.handle else self.pushed()

    def functions(self, code: Code) -> list[int]:
        """The handles of the kernels, which PyCUDA's modules would not tell.

        A module is never unloaded, since queued kernels and the caller's graphs may still need it.
        """
        if code not in self._functions:
            binary = cubin_of(code.source, self.device).binary
            with _lock, self.active():
                if code not in self._functions:
                    module = checked(driver.cuModuleLoadData(binary))
                    self._functions[code] = [self._function(module, kernel) for kernel in code.kernels]
        return self._functions[code]

    def _function(self, module: Any, kernel: Kernel) -> int:
        """It may use all the shared memory that the device has."""
        names = driver.CUfunction_attribute
        function = checked(driver.cuModuleGetFunction(module, kernel.name.encode()))
        static = checked(driver.cuFuncGetAttribute(names.CU_FUNC_ATTRIBUTE_SHARED_SIZE_BYTES, function))
        room = self.device.shared_bytes_per_block - static
        checked(driver.cuFuncSetAttribute(function, names.CU_FUNC_ATTRIBUTE_MAX_DYNAMIC_SHARED_SIZE_BYTES, room))
        if kernel.cluster > _PORTABLE_CLUSTER:
            checked(driver.cuFuncSetAttribute(function, names.CU_FUNC_ATTRIBUTE_NON_PORTABLE_CLUSTER_SIZE_ALLOWED, 1))
        return int(function)

    def trim_pool(self) -> None:
        if self.pool is not None:
            checked(driver.cuMemPoolTrimTo(self.pool, 0))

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
