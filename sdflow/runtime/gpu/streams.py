"""Queueing work on a real GPU: memory, copies, launches and graphs, in the order of a stream."""

from __future__ import annotations

import collections
import contextlib
import ctypes
import functools
import struct
import threading
import weakref
from collections.abc import Callable, Iterator, Sequence
from typing import Any

from sdflow.codegen.abi import Kernel
from sdflow.errors import SdflowError
from sdflow.runtime.gpu.bindings import checked, driver, driver_error, driver_functions
from sdflow.runtime.gpu.commands import Command, Commands, Word
from sdflow.runtime.gpu.driver import Gpu
from sdflow.runtime.gpu.graphs import graph_of
from sdflow.runtime.gpu.queue import CallList, Code, Direction, Launch, NativeStream, Stream, VendorCall, library
from sdflow.runtime.gpu.routines.vendor import library_error

_SMALL_UPLOAD_BYTES = 64 << 10
_MOST_KEPT_BYTES = 256 << 20
_STREAMS_WITH_SCRATCH = 64
_HALTED = struct.pack("q", -1)  # as kernel.h reads it
_DELAY = Code(
    'extern "C" __global__ void delay() { for (long long start = clock64(); clock64() - start < 200000;); }',
    [Kernel("delay", 1)],
)

_streams: dict[tuple[Gpu, int], CudaStream] = {}
_captured_uploads: dict[bytes, bytes] = {}


def stream_on(gpu: Gpu, handle: int) -> CudaStream:
    return _streams.get((gpu, handle)) or _streams.setdefault((gpu, handle), CudaStream(gpu, handle))


def release_memory(only: Gpu | None = None) -> None:
    """Gives what the streams keep back to the driver."""
    streams = [stream for stream in list(_streams.values()) if only in (None, stream.gpu)]
    for gpu in {stream.gpu for stream in streams}:
        with gpu.active():
            checked(driver.cuCtxSynchronize())
            for stream in streams:
                if stream.gpu is gpu:
                    stream.drop_scratch()
            gpu.trim_pool()


class CudaStream(Stream):
    """A stream of the caller's, by its handle."""

    def __init__(self, gpu: Gpu, handle: int) -> None:
        super().__init__()
        self.gpu, self.handle, self.raw = gpu, handle, driver.CUstream(handle)
        self.native = NativeStream(ctypes.addressof(driver_functions()), gpu.handle, handle, _MOST_KEPT_BYTES)
        self._lock = threading.Lock()
        self._has_scratch = False
        self._held: collections.deque[tuple[Any, object]] = collections.deque()
        self._shareable: list[tuple[int, int]] = []

    def active(self) -> contextlib.AbstractContextManager[object]:
        return self.gpu.active()

    # ---- Memory ----

    def allocate(self, size: int) -> int:
        if not self._has_scratch and not self.is_capturing():
            self._limit_scratch()
        with contextlib.suppress(MemoryError):
            return self._allocate(size)
        try:
            if not self.is_capturing():
                release_memory(self.gpu)
            return self._allocate(size)
        except MemoryError:
            raise MemoryError(f"The GPU has no room for {size:,} more bytes.") from None

    def _allocate(self, size: int) -> int:
        if self.gpu.pool is None:
            return int(checked(driver.cuMemAlloc(size)))
        return int(checked(driver.cuMemAllocFromPoolAsync(size, self.gpu.pool, self.raw)))

    def release(self, address: int) -> None:
        checked(driver.cuMemFree(address) if self.gpu.pool is None else driver.cuMemFreeAsync(address, self.raw))

    def _limit_scratch(self) -> None:
        """Streams end without notice, so the scratch of all is dropped when very many have some."""
        if sum(stream._has_scratch for stream in list(_streams.values())) >= _STREAMS_WITH_SCRATCH:
            release_memory()
        self._has_scratch = True

    def drop_scratch(self) -> None:
        self._has_scratch = False
        library().sdflow_free_workspaces(ctypes.byref(self.native))
        self._drop_finished()
        with self._lock:
            while self._shareable:
                checked(driver.cuMemFree(self._shareable.pop()[1]))

    def is_shareable(self, address: int) -> bool:
        attribute = driver.CUpointer_attribute.CU_POINTER_ATTRIBUTE_IS_LEGACY_CUDA_IPC_CAPABLE
        return bool(checked(driver.cuPointerGetAttribute(attribute, address)))

    @contextlib.contextmanager
    def shareable(self, size: int) -> Iterator[int]:
        """Such memory is slow to allocate and to map, so it is kept."""
        with self._lock:
            if block := min((block for block in self._shareable if block[0] >= size), default=None):
                self._shareable.remove(block)
        size = 1 << max(size - 1, 0).bit_length()
        block = block or (size, int(checked(driver.cuMemAlloc(size))))
        try:
            yield block[1]
        finally:
            self._shareable.append(block)

    def hold(self, arrays: object) -> None:
        """Keeps arrays alive until the work so far is done, and a later call notices that."""
        if not self.is_capturing():
            self._drop_finished()
            event = checked(driver.cuEventCreate(driver.CUevent_flags.CU_EVENT_DISABLE_TIMING))
            checked(driver.cuEventRecord(event, self.raw))
            self._held.append((event, arrays))

    def _drop_finished(self) -> None:
        finished = []  # an array's end may come back to the stream, so it comes after the lock
        with self._lock:
            while self._held and not driver.cuEventQuery(self._held[0][0])[0]:
                finished.append(self._held.popleft())
        for event, _ in finished:
            driver.cuEventDestroy(event)

    def fill(self, address: int, size: int) -> None:
        checked(driver.cuMemsetD8Async(address, 0, size, self.raw))

    def copy(self, to: int, source: int, size: int, direction: Direction) -> None:
        if direction == Direction.ON_DEVICE:
            checked(driver.cuMemcpyDtoDAsync(to, source, size, self.raw))
        elif direction == Direction.TO_DEVICE and (size <= _SMALL_UPLOAD_BYTES or self.is_capturing()):
            self._upload(to, ctypes.string_at(source, size))
        elif self.is_capturing():
            raise SdflowError(
                "This call reads the GPU's data on the host, so it cannot be captured in a CUDA graph.",
                remedy="Pass device arrays, and keep branches and sizes independent of their contents.",
            )
        else:
            function = driver.cuMemcpyDtoHAsync if direction == Direction.TO_HOST else driver.cuMemcpyHtoDAsync
            checked(function(to, source, size, self.raw))
            self.synchronize()

    def _upload(self, to: int, data: bytes) -> None:
        """The driver takes pageable memory at once, but a graph reads it at each of its launches."""
        if self.is_capturing():
            data = _captured_uploads.setdefault(data, data)
        checked(driver.cuMemcpyHtoDAsync(to, data, len(data), self.raw))

    # ---- Kernels and libraries ----

    def function(self, code: Code, kernel: int) -> int:
        return self.gpu.functions(code)[kernel]

    def write_call(self, commands: Commands, call: VendorCall, addresses: Sequence[int]) -> None:
        call.enqueue(self.gpu.handle, CallList(commands, self.handle), *addresses)

    def launch(self, launch: Launch, *arguments: Word) -> None:
        self.write_launch(commands := Commands(), launch, arguments)
        self._issue(commands)

    def invoke(self, call: VendorCall, *addresses: int) -> None:
        self.write_call(commands := Commands(), call, addresses)
        self._issue(commands)

    def _issue(self, commands: Commands) -> None:
        data, count, function = bytes(commands.data), ctypes.c_int64(commands.count), ctypes.c_int64()
        if data and (status := library().sdflow_issue(ctypes.byref(self.native), data, count, ctypes.byref(function))):
            raise self.error(status, function.value)

    def error(self, status: int, function: int) -> Exception:
        return library_error(function, status) if function else driver_error(driver.CUresult(status))

    def graph(self, commands: Iterator[Command]) -> int:
        return graph_of(commands, self.gpu.handle)

    # ---- Order and time ----

    def is_capturing(self) -> bool:
        """Whether work goes into the caller's CUDA graph instead of being run."""
        return bool(self.handle and checked(driver.cuStreamIsCapturing(self.raw)))

    def synchronize(self) -> None:
        checked(driver.cuStreamSynchronize(self.raw))

    def halt(self, fault: int) -> None:
        """A copy on a stream of its own passes the kernels, however many multiprocessors they hold."""
        checked(driver.cuMemcpyHtoDAsync(fault, _HALTED, len(_HALTED), self.gpu.side_stream))
        checked(driver.cuStreamSynchronize(self.gpu.side_stream))

    def wait_for(self, other: CudaStream) -> None:
        """Puts later work after all that `other` has now."""
        with self._lock:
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
        self.launch(Launch(_DELAY, 0, 1, 0))
        checked(driver.cuEventRecord(start, self.raw))
        enqueue()
        checked(driver.cuEventRecord(stop, self.raw))
        return seconds
