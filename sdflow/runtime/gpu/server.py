"""Serving the table of `runtime.h` from a queue."""

from __future__ import annotations

import struct
from collections.abc import Sequence
from types import TracebackType

from sdflow.codegen.abi import External, Module
from sdflow.runtime.calling.arrays import Array
from sdflow.runtime.gpu.queue import Code, Launch, Queue
from sdflow.runtime.gpu.routines.launcher import run_on_device
from sdflow.runtime.table import Direction, Server, exception_of

_FAULT = struct.Struct("3q")


def raise_fault(queue: Queue, module: Module, address: int) -> None:
    """Waits for the queue, and raises what a kernel has reported. A CUDA graph has no way to raise."""
    if address and not queue.is_capturing():
        number, *values = _FAULT.unpack(queue.download(address, _FAULT.size))
        if number:
            raise exception_of(module.failures[number - 1], values)


class DeviceServer(Server):
    """Serves one call. As a context, it releases what the call still holds."""

    def __init__(self, module: Module, code: Code, queue: Queue) -> None:
        super().__init__(module)
        self.code, self.queue = code, queue
        self.fault = self._tickets = self._tickets_bytes = 0
        self._held: dict[int, None] = {}

    def __enter__(self) -> DeviceServer:
        return self

    def __exit__(self, kind: object, error: object, traceback: TracebackType | None) -> None:
        for address in list(self._held):
            self.release(address)

    def allocate(self, size: int) -> int:
        return self._hold(self.queue.allocate(size))

    def release(self, address: int) -> None:
        del self._held[address]
        self.queue.release(address)

    def zeroed(self, size: int) -> int:
        if size > self._tickets_bytes or not self._tickets:
            self._tickets, self._tickets_bytes = self._hold(self.queue.zeroed(max(size, 1))), size
        return self._tickets

    def device_fault(self) -> int:
        self.fault = self.fault or self._hold(self.queue.zeroed(_FAULT.size))
        return self.fault

    def copy(self, to: int, source: int, size: int, direction: Direction) -> None:
        self.queue.copy(to, source, size, direction)
        if direction == Direction.TO_HOST:
            self.check()

    def launch(self, kernel: int, blocks: int, shared_bytes: int, arguments: bytes) -> None:
        self.queue.launch(Launch(self.code, kernel, blocks, shared_bytes), arguments)

    def call(self, external: External, operands: Sequence[Array]) -> None:
        # What a failed kernel left must reach neither the world outside nor the host's code.
        if external.node.HAS_EFFECTS:
            self.check()
        run_on_device(self.queue, external, operands, self.device_fault)
        if not all(operand.on_device for operand in external.operands[: len(external.node.data_ports)]):
            self.check()

    def check(self) -> None:
        raise_fault(self.queue, self.module, self.fault)

    def _hold(self, address: int) -> int:
        self._held[address] = None
        return address
