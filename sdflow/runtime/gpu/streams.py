"""Queueing work on a real GPU: memory, copies, launches and graphs, in the order of a stream."""

from __future__ import annotations

import contextlib
import ctypes
import functools
import weakref
from collections.abc import Callable, Sequence
from typing import TYPE_CHECKING, Any

from sdflow.codegen.abi import Kernel
from sdflow.errors import SdflowError
from sdflow.runtime.calling.shortcuts import native
from sdflow.runtime.gpu.bindings import checked, driver, function_address
from sdflow.runtime.gpu.modules import PORTABLE_CLUSTER
from sdflow.runtime.gpu.queue import Code, Launch, Stream, VendorCall
from sdflow.runtime.table import Direction

if TYPE_CHECKING:
    from sdflow.runtime.gpu.driver import Gpu

_SMALL_UPLOAD_BYTES = 64 << 10
_BUFFER_POINTER, _BUFFER_SIZE, _END = 1, 2, 0  # the CU_LAUNCH_PARAM_ constants
_NO_CONTEXT_SWITCH = contextlib.nullcontext()
_DELAY = Code(
    'extern "C" __global__ void delay() { for (long long start = clock64(); clock64() - start < 200000;); }',
    [Kernel("delay", 1)],
)

_captured_uploads: dict[bytes, bytes] = {}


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
        return native.context_test(function_address("cuCtxGetCurrent"), self._context) or self.is_active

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
        by_pycuda = not self.handle and kernel.cluster <= PORTABLE_CLUSTER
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
        call = function_address("cuLaunchKernel"), int(function), self.handle
        fields = (*call, launch.blocks, kernel.threads, launch.shared_bytes)
        quick = native.launcher(fields, arguments, pointers, lambda status: checked((driver.CUresult(status),)))
        return quick or super().relocating(launch, arguments, pointers)

    def invoke(self, call: VendorCall, *addresses: int) -> None:
        call.enqueue(self._context, self.handle, *addresses)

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
