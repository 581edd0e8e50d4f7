"""A graph ready to run: what all targets share, the interpreter, and generated code on the host."""

from __future__ import annotations

from abc import ABC, abstractmethod
from collections.abc import Mapping, Sequence
from contextlib import ExitStack
from typing import TYPE_CHECKING, Any, TypeAlias

import numpy as np

from sdflow.codegen.abi import Module
from sdflow.ir import Graph, Storage
from sdflow.runtime.calling.arrays import Array, DeviceArray, HostArray, address_of, host_view
from sdflow.runtime.calling.signature import Signature, layout_of
from sdflow.runtime.gpu.queue import Stream
from sdflow.runtime.table import Entry, Server, release_block

if TYPE_CHECKING:
    from sdflow.runtime.gpu.replay import Replay

Slots: TypeAlias = Sequence[int | HostArray]
"""For each tensor of a module, its address; or, for a number passed by value, a 0-d array of its own."""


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

    def __init__(self, signature: Signature, module: Module, entry: Entry) -> None:
        super().__init__(signature)
        self.module, self.entry = module, entry

    @abstractmethod
    def run_slots(self, stream: Stream | None, slots: Slots, symbols: tuple[int, ...]) -> Replay | None:
        """Runs a module that has no resizable results. Returns the replay that did it, if one did."""

    def takes_by_value(self, name: str) -> bool:
        """Whether `run_slots` needs a tensor as a 0-d array, and not as an address."""
        return False

    def symbol_slots(self, symbols: Mapping[str, int]) -> tuple[int, ...]:
        return tuple(symbols.get(name, 0) for name in self.module.symbols)

    def _resized(self, addresses: Sequence[int], symbols: Mapping[str, int], left: Sequence[int]) -> dict[str, Any]:
        """The resizable results, from the slots as the entry left them."""
        sizes = {**symbols, **dict(zip(self.module.symbols, left, strict=True))}
        results = {}
        for name in self.module.resizable:
            tensor = self.signature.tensors[name]
            make = DeviceArray if tensor.storage == Storage.GPU_GLOBAL else host_view
            results[name] = make(addresses[self.module.tensors.index(name)], tensor.dtype, *layout_of(tensor, sizes))
        return results

    def _run_entry(
        self, server: Server, arrays: Mapping[str, Array], symbols: Mapping[str, int], stack: ExitStack
    ) -> dict[str, Array]:
        slots = [address_of(arrays[name]) if name in arrays else 0 for name in self.module.tensors]
        addresses, left = self.entry(server, slots, self.symbol_slots(symbols))
        for name, address in zip(self.module.tensors, addresses, strict=True):
            if name in self.module.resizable and self.signature.tensors[name].storage != Storage.GPU_GLOBAL:
                stack.callback(release_block, address)
        return self._resized(addresses, symbols, left)


class OnHost(Generated):
    def __init__(self, signature: Signature, module: Module) -> None:
        super().__init__(signature, module, Entry.load(module))
        self.server = Server(module)

    def run(
        self, arrays: Mapping[str, Array], symbols: Mapping[str, int], stream: Stream | None, stack: ExitStack
    ) -> dict[str, Array]:
        return self._run_entry(self.server, arrays, symbols, stack)

    def run_slots(self, stream: Stream | None, slots: Slots, symbols: tuple[int, ...]) -> None:
        self.entry(self.server, addresses_of(slots), symbols)


def addresses_of(slots: Slots) -> list[int]:
    return [slot.ctypes.data if isinstance(slot, np.ndarray) else slot for slot in slots]
