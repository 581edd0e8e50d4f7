"""Running an executable again and again on private copies of what it writes, to time and to check it."""

from __future__ import annotations

import collections
import statistics
import time
from collections.abc import Callable
from contextlib import ExitStack
from dataclasses import dataclass, field

import numpy as np

from sdflow.runtime.calling.arrays import Array, DeviceArray, HostArray
from sdflow.runtime.calling.call import Call
from sdflow.runtime.calling.signature import layout_of
from sdflow.runtime.calling.staging import Staging
from sdflow.runtime.gpu.commands import Word
from sdflow.runtime.gpu.emulated import emulated_stream
from sdflow.runtime.gpu.executables import Emulated, OnDevice
from sdflow.runtime.gpu.queue import Direction, Launch, Stream, VendorCall
from sdflow.runtime.gpu.transfers import download

_TIMED_LAUNCHES = 3  # of each kernel in a run; a loop's others are taken to be like them
_LEAST_RUNS, _MOST_RUNS, _ENOUGH_SECONDS = 3, 200, 0.05


@dataclass
class Work:
    """The launches of one kernel, or the calls of one routine, in a run. `launch` is the first."""

    launch: Launch | None = None
    count: int = 0
    readings: list[Callable[[], float]] = field(default_factory=list)

    @property
    def seconds(self) -> float:
        return self.count * statistics.fmean(reading() for reading in self.readings)


@dataclass(frozen=True)
class Measurement:
    """On a device, `seconds` is the sum over `work`."""

    seconds: float
    work: dict[str, Work]


class Bench:
    """The caller's arrays are only read. What it allocates lasts as long as `stack`."""

    def __init__(self, call: Call, stack: ExitStack) -> None:
        if call.ordering:
            stack.enter_context(call.ordering.context())
        staging = Staging(call.stream, stack)
        self._symbols, self._signature = call.binding.symbols, call.signature
        self._executable = call.executable
        self._stream: Stream | None = call.stream
        self._given = call.placed_arguments(staging)
        if isinstance(call.executable, Emulated):
            self._executable, self._stream = call.executable.inner, emulated_stream()
        self._staging = Staging(self._stream, stack)
        self._arrays = {name: self._private(name, array) for name, array in self._given.items()}
        for tensor in self._signature.outputs:
            if not tensor.resizable:
                on_device = self._executable.wants_on_device(tensor.name)
                self._arrays[tensor.name] = self._staging.empty(
                    tensor.dtype, *layout_of(tensor, self._symbols), on_device
                )

    @property
    def bytes(self) -> int:
        """Of the arguments and results."""
        return sum(array.size * array.dtype.itemsize for array in self._arrays.values())

    def outputs(self) -> dict[str, HostArray]:
        """What one run writes."""
        with ExitStack() as stack:
            self._reset()
            arrays = self._arrays | self._executable.run(self._arrays, self._symbols, self._stream, stack)
            return {name: self._on_host(arrays[name]) for name in self._signature.written}

    def measure(self) -> Measurement:
        """The median of several runs, after one to warm up."""
        self._timed_run()
        runs: list[Measurement] = []
        deadline = time.perf_counter() + _ENOUGH_SECONDS
        while len(runs) < _LEAST_RUNS or (len(runs) < _MOST_RUNS and time.perf_counter() < deadline):
            runs.append(self._timed_run())
        return sorted(runs, key=lambda run: run.seconds)[len(runs) // 2]

    def _timed_run(self) -> Measurement:
        self._reset()
        with ExitStack() as stack:
            queue = _TimingStream(self._stream) if isinstance(self._executable, OnDevice) and self._stream else None
            start = time.perf_counter()
            self._executable.run(self._arrays, self._symbols, queue or self._stream, stack)
            if queue and not all(name.startswith("copy") for name in queue.work):
                return Measurement(sum(work.seconds for work in queue.work.values()), dict(queue.work))
            return Measurement(time.perf_counter() - start, {})

    def _private(self, name: str, array: Array) -> Array:
        on_device = self._executable.wants_on_device(name)
        if name in self._signature.written:
            return self._staging.empty(array.dtype, array.shape, array.strides, on_device)
        return self._staging.argument(array, on_device, written=False)

    def _reset(self) -> None:
        for name, array in self._given.items():
            if name in self._signature.written:
                self._staging.assign(self._arrays[name], array)

    def _on_host(self, array: Array) -> HostArray:
        return download(self._staging.queue, array) if isinstance(array, DeviceArray) else np.array(array)


class _TimingStream(Stream):
    def __init__(self, stream: Stream) -> None:
        super().__init__()
        self._stream = stream
        self.work: dict[str, Work] = collections.defaultdict(Work)

    def allocate(self, size: int) -> int:
        return self._stream.allocate(size)

    def release(self, address: int) -> None:
        self._stream.release(address)

    def fill(self, address: int, size: int) -> None:
        self._stream.fill(address, size)

    def copy(self, to: int, source: int, size: int, direction: Direction) -> None:
        name = f"copy {direction.name.lower().replace('_', ' ')} of {size:,} bytes"
        self._time(name, lambda: self._stream.copy(to, source, size, direction))

    def launch(self, launch: Launch, *arguments: Word) -> None:
        name = launch.code.kernels[launch.kernel].name
        self.work[name].launch = self.work[name].launch or launch
        self._time(name, lambda: self._stream.launch(launch, *arguments))

    def invoke(self, call: VendorCall, *addresses: int) -> None:
        self._time(str(call), lambda: self._stream.invoke(call, *addresses))

    def _time(self, name: str, enqueue: Callable[[], object]) -> None:
        work = self.work[name]
        work.count += 1
        if work.count <= _TIMED_LAUNCHES:
            work.readings.append(self._stream.timed(enqueue))
        else:
            enqueue()
