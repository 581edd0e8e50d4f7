"""Generated CUDA ready to run, on a GPU or on the emulator."""

from __future__ import annotations

from collections.abc import Callable, Mapping
from contextlib import ExitStack

from sdflow.codegen.abi import Module
from sdflow.ir import Device, Storage
from sdflow.runtime.build.processes import in_background
from sdflow.runtime.calling.arrays import Array, DeviceArray
from sdflow.runtime.calling.signature import Signature, layout_of
from sdflow.runtime.calling.staging import Staging
from sdflow.runtime.executables import Executable, Generated
from sdflow.runtime.gpu.cubins import cubin_of
from sdflow.runtime.gpu.emulated import emulated, emulated_stream
from sdflow.runtime.gpu.queue import Code, Stream, library
from sdflow.runtime.gpu.server import DeviceServer
from sdflow.runtime.gpu.transfers import download
from sdflow.runtime.table import Entry, Server

_MOST_SERVERS = 256


class OnDevice(Generated):
    needs_gpu = True

    def __init__(self, signature: Signature, module: Module, build_kernels: Callable[[Code], object]) -> None:
        super().__init__(signature, module)
        library.start()
        self._code = Code(module.device_source, module.kernels)
        entry = in_background(lambda: Entry.load(module))
        if module.kernels:
            build_kernels(self._code)
        self._entry = entry.result()
        self._servers: dict[Stream, DeviceServer] = {}

    @classmethod
    def for_gpu(cls, signature: Signature, module: Module, device: Device) -> OnDevice:
        return cls(signature, module, lambda code: cubin_of(code.source, device))

    def wants_on_device(self, name: str) -> bool:
        return self.signature.tensors[name].storage == Storage.GPU_GLOBAL

    def server(self, stream: Stream | None) -> Server:
        assert stream is not None
        if (server := self._servers.get(stream)) is None:
            if len(self._servers) >= _MOST_SERVERS:
                self._servers.clear()
            server = self._servers[stream] = DeviceServer(self._entry, self._code, stream)
        return server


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
