"""The CUDA driver, through PyCUDA: contexts, modules, launches and arrays.

PyCUDA can use no stream but its own, and has neither graphs nor stream-ordered memory. Those go through
NVIDIA's bindings, in the same context.
"""

from __future__ import annotations

import contextlib
import ctypes
import dataclasses
import functools
import os
import threading
import weakref
from collections.abc import Callable, Iterator, Sequence
from typing import Any

from sdflow.codegen.abi import Kernel
from sdflow.errors import MissingDependency, SdflowError
from sdflow.ir import Device
from sdflow.ir.dtypes import DType
from sdflow.runtime import nvrtc
from sdflow.runtime.gpu.cubins import cubin_of
from sdflow.runtime.gpu.queue import Code, Gemm, Launch, Stream
from sdflow.runtime.host import host_device
from sdflow.runtime.mpi.launcher import local_rank
from sdflow.runtime.shortcuts import native
from sdflow.runtime.table import Direction

try:
    import pycuda.driver as pycuda
    from cuda.bindings import driver
except ImportError as error:
    _advice = "install NVIDIA's driver" if "libcuda" in str(error) else "pip install 'sdflow[cuda]'"
    raise MissingDependency(f"The cuda target is not available ({error}): {_advice}.") from None

_PER_THREAD_STREAM = 2
_PORTABLE_CLUSTER = 8
_SMALL_UPLOAD_BYTES = 64 << 10
_STREAMS_WITH_SCRATCH = 64
_BUFFER_POINTER, _BUFFER_SIZE, _END = 1, 2, 0  # the CU_LAUNCH_PARAM_ constants
_NO_CONTEXT_SWITCH = contextlib.nullcontext()
_DELAY = Code(
    'extern "C" __global__ void delay() { for (long long start = clock64(); clock64() - start < 200000;); }',
    [Kernel("delay", 1)],
)

_lock = threading.RLock()
_gpus: dict[int, Gpu] = {}
_primary: dict[int, Gpu] = {}
_process = os.getpid()
_loaded_modules: list[object] = []
_captured_uploads: dict[bytes, bytes] = {}


def checked(result: tuple[Any, ...]) -> Any:
    """The value of a call of the bindings."""
    status = result[0]
    if not status:
        return result[-1]
    if status == driver.CUresult.CUDA_ERROR_OUT_OF_MEMORY:
        raise MemoryError("The GPU is out of memory.")
    raise SdflowError(f"The CUDA driver reports {status.name}: {driver.cuGetErrorString(status)[1].decode()}.")


@functools.cache
def _address_of(function: str) -> int:
    return int(ctypes.cast(ctypes.CDLL("libcuda.so.1")[function], ctypes.c_void_p).value or 0)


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
        self._modules: weakref.WeakKeyDictionary[Code, _Module] = weakref.WeakKeyDictionary()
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

    def module(self, code: Code) -> _Module:
        if code not in self._modules:
            self._modules[code] = _Module(self, cubin_of(code.source, self.device).binary)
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

    @functools.cached_property
    def blas(self) -> Any:
        from sdflow.runtime.gpu.cublas import Blas

        return Blas()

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


class _Module:
    """A cubin in a context. It is never unloaded, since queued kernels and the caller's graphs may still need it."""

    def __init__(self, gpu: Gpu, binary: bytes) -> None:
        self._gpu, self._binary = gpu, binary
        self._functions: dict[tuple[str, bool], Any] = {}

    @functools.cached_property
    def _in_pycuda(self) -> Any:
        with self._gpu.pushed():
            module = pycuda.module_from_buffer(self._binary)
        _loaded_modules.append(module)
        return module

    @functools.cached_property
    def _in_driver(self) -> Any:
        return checked(driver.cuModuleLoadData(self._binary))

    def function(self, name: str, cluster: int, for_pycuda: bool) -> Any:
        """It may use all the shared memory that the device has. PyCUDA cannot allow it a large cluster."""
        if (name, for_pycuda) not in self._functions:
            self._functions[name, for_pycuda] = self._of_pycuda(name) if for_pycuda else self._of_driver(name, cluster)
        return self._functions[name, for_pycuda]

    def _of_pycuda(self, name: str) -> Any:
        function = self._in_pycuda.get_function(name)
        room = self._gpu.device.shared_bytes_per_block - function.shared_size_bytes
        function.set_attribute(pycuda.function_attribute.MAX_DYNAMIC_SHARED_SIZE_BYTES, room)
        return function

    def _of_driver(self, name: str, cluster: int) -> Any:
        names = driver.CUfunction_attribute
        function = checked(driver.cuModuleGetFunction(self._in_driver, name.encode()))
        static = checked(driver.cuFuncGetAttribute(names.CU_FUNC_ATTRIBUTE_SHARED_SIZE_BYTES, function))
        room = self._gpu.device.shared_bytes_per_block - static
        checked(driver.cuFuncSetAttribute(function, names.CU_FUNC_ATTRIBUTE_MAX_DYNAMIC_SHARED_SIZE_BYTES, room))
        if cluster > _PORTABLE_CLUSTER:
            checked(driver.cuFuncSetAttribute(function, names.CU_FUNC_ATTRIBUTE_NON_PORTABLE_CLUSTER_SIZE_ALLOWED, 1))
        return function


class CudaStream(Stream):
    """A stream of the caller's, by its handle."""

    def __init__(self, gpu: Gpu, handle: int) -> None:
        super().__init__()
        self.gpu, self.handle, self.raw = gpu, handle, driver.CUstream(handle)
        self._context: int = gpu.handle

    def is_active(self) -> bool:
        return int(driver.cuCtxGetCurrent()[1] or 0) == self._context

    def activity_test(self) -> Callable[[], bool]:
        """`is_active`, for asking very often."""
        return native.context_test(_address_of("cuCtxGetCurrent"), self._context) or self.is_active

    def active(self) -> contextlib.AbstractContextManager[object]:
        return _NO_CONTEXT_SWITCH if self.is_active() else self.gpu.pushed()

    def allocate(self, size: int) -> int:
        with contextlib.suppress(MemoryError):
            return self._allocate(size)
        try:
            if not self.is_capturing():
                self.gpu.release_memory()
            return self._allocate(size)
        except MemoryError:
            raise MemoryError(f"The GPU has no room for {size:,} more bytes.") from None

    def _allocate(self, size: int) -> int:
        if self.gpu.pool is None:
            return int(checked(driver.cuMemAlloc(size)))
        return int(checked(driver.cuMemAllocFromPoolAsync(size, self.gpu.pool, self.raw)))

    def release(self, address: int) -> None:
        checked(driver.cuMemFree(address) if self.gpu.pool is None else driver.cuMemFreeAsync(address, self.raw))

    def zeroed(self, size: int) -> int:
        address = self.allocate(size)
        checked(driver.cuMemsetD8Async(address, 0, size, self.raw))
        return address

    def reserve(self, arena_bytes: int, zeros_bytes: int) -> None:
        if not self.arena:
            self.gpu.limit_scratch()
        super().reserve(arena_bytes, zeros_bytes)

    def abandon_scratch(self) -> None:
        """Frees the scratch without naming the stream, which may have been destroyed. One in use is left alone."""
        if not self.arena or not self.lock.acquire(blocking=False):
            return
        try:
            checked(driver.cuCtxSynchronize())
            for address in self.take_scratch():
                checked(driver.cuMemFree(address))
        finally:
            self.lock.release()

    def copy(self, to: int, source: int, size: int, direction: Direction) -> None:
        if direction == Direction.ON_DEVICE:
            checked(driver.cuMemcpyDtoDAsync(to, source, size, self.raw))
        elif direction == Direction.TO_DEVICE and (size <= _SMALL_UPLOAD_BYTES or self.is_capturing()):
            self.upload(to, ctypes.string_at(source, size))
        elif self.is_capturing():
            raise SdflowError(
                "This call reads the GPU's data on the host, so it cannot be captured in a CUDA graph.",
                remedy="Pass device arrays, and keep branches and sizes independent of their contents.",
            )
        else:
            function = driver.cuMemcpyDtoHAsync if direction == Direction.TO_HOST else driver.cuMemcpyHtoDAsync
            checked(function(to, source, size, self.raw))
            self.synchronize()

    def upload(self, to: int, data: bytes) -> None:
        """The driver takes pageable memory at once, but a graph reads it at each of its launches."""
        if self.is_capturing():
            data = _captured_uploads.setdefault(data, data)
        checked(driver.cuMemcpyHtoDAsync(to, data, len(data), self.raw))

    def launcher(self, launch: Launch, arguments: ctypes.Array[ctypes.c_char]) -> Callable[[], object]:
        kernel = launch.code.kernels[launch.kernel]
        by_pycuda = not self.handle and kernel.cluster <= _PORTABLE_CLUSTER
        function = self.gpu.module(launch.code).function(kernel.name, kernel.cluster, by_pycuda)
        if by_pycuda:  # what its prepared calls end in, for arguments that are packed already
            shape = (launch.blocks,), (kernel.threads,)
            return functools.partial(function._launch_kernel, *shape, arguments, launch.shared_bytes, None)
        size = ctypes.c_size_t(len(arguments))
        extra = (ctypes.c_void_p * 5)(
            _BUFFER_POINTER, ctypes.addressof(arguments), _BUFFER_SIZE, ctypes.addressof(size), _END
        )
        parameters = function, launch.blocks, 1, 1, kernel.threads, 1, 1, launch.shared_bytes, self.raw, 0

        address = ctypes.addressof(extra) if len(arguments) else 0

        def run(keep: object = (arguments, size, extra)) -> None:
            checked(driver.cuLaunchKernel(*parameters, address))

        return run

    def relocating(
        self, launch: Launch, arguments: bytes, pointers: Sequence[tuple[int, int, int]]
    ) -> Callable[[Sequence[int]], object]:
        kernel = launch.code.kernels[launch.kernel]
        function = self.gpu.module(launch.code).function(kernel.name, kernel.cluster, for_pycuda=False)
        call = _address_of("cuLaunchKernel"), int(function), self.handle
        fields = (*call, launch.blocks, kernel.threads, launch.shared_bytes)
        quick = native.launcher(fields, arguments, pointers, lambda status: checked((driver.CUresult(status),)))
        return quick or super().relocating(launch, arguments, pointers)

    def gemm(self, gemm: Gemm, a: int, b: int, c: int, workspace: int) -> None:
        self.gpu.blas.gemm(self.handle, gemm, a, b, c, workspace)

    def is_capturing(self) -> bool:
        return bool(self.handle and checked(driver.cuStreamIsCapturing(self.raw)))

    def synchronize(self) -> None:
        checked(driver.cuStreamSynchronize(self.raw))

    def wait_for(self, other: CudaStream) -> None:
        """Puts later work after all that `other` has now."""
        with self.lock:
            checked(driver.cuEventRecord(self._event, other.raw))
            checked(driver.cuStreamWaitEvent(self.raw, self._event, 0))

    @functools.cached_property
    def _event(self) -> Any:
        return checked(driver.cuEventCreate(driver.CUevent_flags.CU_EVENT_DISABLE_TIMING))

    def timed(self, enqueue: Callable[[], object]) -> Callable[[], float]:
        """The device is kept busy while the host queues the work, so that the host's time does not count."""
        start, stop = (checked(driver.cuEventCreate(0)) for _ in range(2))

        def seconds() -> float:
            checked(driver.cuEventSynchronize(stop))
            return float(checked(driver.cuEventElapsedTime(start, stop))) / 1000

        for event in (start, stop):
            weakref.finalize(seconds, driver.cuEventDestroy, event).atexit = False
        self.launch(Launch(_DELAY, 0, 1, 0), b"")
        checked(driver.cuEventRecord(start, self.raw))
        enqueue()
        checked(driver.cuEventRecord(stop, self.raw))
        return seconds

    def graph(self, enqueue: Callable[[Stream], None]) -> Callable[[], object]:
        with contextlib.ExitStack() as stack:
            private = checked(driver.cuStreamCreate(driver.CUstream_flags.CU_STREAM_NON_BLOCKING))
            stack.callback(driver.cuStreamDestroy, private)
            checked(driver.cuStreamBeginCapture(private, driver.CUstreamCaptureMode.CU_STREAM_CAPTURE_MODE_RELAXED))
            try:
                enqueue(CudaStream(self.gpu, int(private)))
            finally:
                ending = driver.cuStreamEndCapture(private)
            stack.callback(driver.cuGraphDestroy, checked(ending))
            executable = checked(driver.cuGraphInstantiate(ending[1], 0))

        def launch() -> None:
            checked(driver.cuGraphLaunch(executable, self.raw))

        weakref.finalize(launch, driver.cuGraphExecDestroy, executable).atexit = False
        return launch
