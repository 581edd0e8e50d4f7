"""A graph ready to run: what all targets share, the interpreter, and generated code on the host."""

from __future__ import annotations

from abc import ABC, abstractmethod
from collections.abc import Mapping
from contextlib import ExitStack
from typing import Any

from sdflow.codegen.abi import Module
from sdflow.ir import Graph
from sdflow.runtime.calling.arrays import Array, DeviceArray, address_of, host_view
from sdflow.runtime.calling.signature import Signature, layout_of
from sdflow.runtime.gpu.queue import Stream
from sdflow.runtime.table import Entry, Server, release_block


class Executable(ABC):
    needs_gpu = False

    def __init__(self, signature: Signature) -> None:
        self.signature = signature

    def wants_on_device(self, name: str) -> bool:
        return False

    @abstractmethod
    def run(
        self, arrays: Mapping[str, Array], symbols: Mapping[str, int], stream: Stream | None, stack: ExitStack
    ) -> dict[str, Array]:
        """Runs on arguments and results that are in place. Returns the resizable results, good while `stack` is."""


class Interpreted(Executable):
    def __init__(self, signature: Signature, graph: Graph) -> None:
        super().__init__(signature)
        self.graph = graph

    def run(
        self, arrays: Mapping[str, Any], symbols: Mapping[str, int], stream: Stream | None, stack: ExitStack
    ) -> dict[str, Array]:
        from sdflow.runtime.interpreter import interpret

        results = interpret(
            self.graph, {tensor.name: arrays[tensor.name] for tensor in self.signature.inputs}, dict(symbols)
        )
        for name, result in results.items():
            if name in arrays and result is not arrays[name]:
                arrays[name][...] = result
        return {name: result for name, result in results.items() if name not in arrays}


class Generated(Executable):
    """Generated code, built and loaded."""

    def __init__(self, signature: Signature, module: Module) -> None:
        super().__init__(signature)
        self.module = module

    @abstractmethod
    def server(self, stream: Stream | None) -> Server: ...

    def run(
        self, arrays: Mapping[str, Array], symbols: Mapping[str, int], stream: Stream | None, stack: ExitStack
    ) -> dict[str, Array]:
        module = self.module
        slots = [address_of(arrays[name]) if name in arrays else 0 for name in module.tensors]
        addresses, left = self.server(stream).run(slots, [symbols.get(name, 0) for name in module.symbols])
        sizes, resized = {**symbols, **dict(zip(module.symbols, left, strict=True))}, dict[str, Array]()
        for name in module.resizable:
            tensor, address = self.signature.tensors[name], addresses[module.tensors.index(name)]
            on_device = self.wants_on_device(name)
            if address:
                stack.callback(stream.release if stream and on_device else release_block, address)
            make = DeviceArray if on_device else host_view
            resized[name] = make(address, tensor.dtype, *layout_of(tensor, sizes))
        return resized


class OnHost(Generated):
    def __init__(self, signature: Signature, module: Module) -> None:
        super().__init__(signature, module)
        self._server = Server(Entry.load(module))

    def server(self, stream: Stream | None) -> Server:
        return self._server
