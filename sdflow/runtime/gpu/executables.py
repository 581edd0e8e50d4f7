"""Generated CUDA ready to run, on a GPU or on the emulator."""

from __future__ import annotations

from collections.abc import Callable, Mapping, Sequence
from contextlib import ExitStack
from typing import Any

from sdflow.codegen.abi import Module
from sdflow.ir import Device, Storage
from sdflow.runtime.build.processes import in_background
from sdflow.runtime.calling.arrays import Array, DeviceArray
from sdflow.runtime.calling.signature import Signature, layout_of
from sdflow.runtime.calling.staging import Staging
from sdflow.runtime.executables import Executable, Generated, Slots, addresses_of
from sdflow.runtime.gpu.cubins import cubin_of
from sdflow.runtime.gpu.emulated import emulated, emulated_stream
from sdflow.runtime.gpu.queue import Code, Queue, Stream
from sdflow.runtime.gpu.recording import record
from sdflow.runtime.gpu.replay import Replay
from sdflow.runtime.gpu.server import DeviceServer
from sdflow.runtime.gpu.transfers import download
from sdflow.runtime.table import Entry

_MOST_REPLAYS = 256


class OnDevice(Generated):
    """Its first call with given sizes runs the host code. Where that never looks at data, later ones replay it."""

    needs_gpu = True

    def __init__(self, signature: Signature, module: Module, build_kernels: Callable[[Code], object]) -> None:
        self.code = Code(module.device_source, module.kernels)
        entry = in_background(lambda: Entry.load(module))
        if module.kernels:
            build_kernels(self.code)
        super().__init__(signature, module, entry.result())
        self._numbers = [slot for slot, name in enumerate(module.tensors) if self.takes_by_value(name)]
        on_device = sum(map(self.wants_on_device, module.tensors))
        self._is_recordable = not module.resizable and on_device + len(self._numbers) == len(module.tensors)
        self._is_recordable &= not any(external.node.HAS_EFFECTS for external in module.externals)
        self._replays: dict[object, Replay | None] = {}

    @classmethod
    def for_gpu(cls, signature: Signature, module: Module, device: Device) -> OnDevice:
        return cls(signature, module, lambda code: cubin_of(code.source, device))

    def wants_on_device(self, name: str) -> bool:
        return self.signature.tensors[name].storage == Storage.GPU_GLOBAL

    def takes_by_value(self, name: str) -> bool:
        return not (self.wants_on_device(name) or self.signature.tensors[name].ndim or name in self.signature.written)

    def run(
        self, arrays: Mapping[str, Array], symbols: Mapping[str, int], stream: Stream | None, stack: ExitStack
    ) -> dict[str, Array]:
        assert stream is not None
        if self._is_recordable:
            ordered = [arrays[name] for name in self.module.tensors]
            slots = [array.address if isinstance(array, DeviceArray) else array for array in ordered]
            self.run_slots(stream, slots, self.symbol_slots(symbols))
            return {}
        return self.serve(arrays, symbols, stream, stack)

    def serve(
        self, arrays: Mapping[str, Array], symbols: Mapping[str, int], queue: Queue, stack: ExitStack
    ) -> dict[str, Array]:
        """As `run`, but always through the host code."""
        server = stack.enter_context(DeviceServer(self.module, self.code, queue))
        results = self._run_entry(server, arrays, symbols, stack)
        server.check()
        return results

    def run_slots(self, stream: Stream | None, slots: Sequence[Any], symbols: tuple[int, ...]) -> Replay | None:
        assert stream is not None
        key = (stream, symbols, *[slots[slot].tobytes() for slot in self._numbers])
        replay = self._replays.get(key) or self._recorded(key, stream, slots, symbols)
        if replay:
            replay(slots)
            return replay
        with DeviceServer(self.module, self.code, stream) as server:
            self.entry(server, addresses_of(slots), symbols)
            server.check()
        return None

    def _recorded(self, key: object, stream: Stream, slots: Slots, symbols: tuple[int, ...]) -> Replay | None:
        """Sizes and numbers that come only once are not worth a recording."""
        if not self._is_recordable:
            return None
        if key not in self._replays:
            if len(self._replays) >= _MOST_REPLAYS:
                self._replays = {}
            self._replays[key] = None
            return None
        numbers = [None if isinstance(slot, int) else slot.ctypes.data for slot in slots]
        recording = record(self.entry, self.code, numbers, symbols)
        if recording is None:
            self._is_recordable = False
            return None
        replay = self._replays[key] = Replay(self.module, recording, stream)
        return replay


class Emulated(Executable):
    """To its caller it runs on the host. Inside, it copies to and from the emulator's memory as to a GPU's."""

    def __init__(self, signature: Signature, module: Module) -> None:
        super().__init__(signature)
        self.inner = OnDevice(signature, module, emulated)

    def run(
        self, arrays: Mapping[str, Array], symbols: Mapping[str, int], stream: Stream | None, stack: ExitStack
    ) -> dict[str, Array]:
        stream = emulated_stream()
        staging, placed = Staging(stream, stack), {}
        for name, array in arrays.items():
            if name in self.signature.arguments or not self.inner.wants_on_device(name):
                placed[name] = staging.argument(array, self.inner.wants_on_device(name), name in self.signature.written)
            else:
                placed[name] = staging.result(array, layout_of(self.signature.tensors[name], symbols)[1], True)
        resized = self.inner.run(placed, symbols, stream, stack)
        staging.finish()
        return {name: download(stream, x) if isinstance(x, DeviceArray) else x for name, x in resized.items()}
